"""Texts whose classes have telling names, and the embeddings of those names."""

import re
import subprocess
from collections import defaultdict

import numpy as np

from sources import download
from sources.texts import E5, MINILM, MPNET, TOPICS, encode

# Debian's sections, in the words of its own list of them.
SECTIONS = {
    "admin": "administration utilities",
    "database": "databases",
    "editors": "editors",
    "electronics": "electronics",
    "fonts": "fonts",
    "games": "games",
    "graphics": "graphics",
    "hamradio": "amateur radio",
    "mail": "mail",
    "math": "mathematics",
    "net": "network",
    "science": "science",
    "sound": "sound",
    "text": "text processing",
    "vcs": "version control systems",
    "video": "video",
    "web": "web software",
}
NAMES = {
    "ag_news_minilm": (MINILM, ["business", "science", "sports", "world"]),
    "fortunes_mpnet": (MPNET, TOPICS.split()),
    "snippets": (
        MINILM,
        [
            "business",
            "computers",
            "culture arts entertainment",
            "education science",
            "engineering",
            "health",
            "politics society",
            "sports",
        ],
    ),
    "trec": (MINILM, ["abbreviation", "description", "entity", "human", "location", "number"]),
}


def packages(folder):
    """The one-line descriptions of Debian's packages, with their sections and 20 commonest tags."""
    index = subprocess.run(["apt-cache", "dumpavail"], capture_output=True, check=True, text=True)
    found = {}
    for entry in index.stdout.replace("\n ", " ").split("\n\n"):
        fields = dict(re.findall(r"^([\w-]+): (.*)", entry, re.M))
        if fields.get("Section") in SECTIONS and "Tag" in fields:
            found[fields["Description"]] = fields["Section"], re.split(r",\s*", fields["Tag"])
    text = np.random.default_rng(0).permutation(sorted(found))[:3000]
    sections, tags = zip(*map(found.get, text), strict=True)
    names, counts = np.unique(np.concatenate(tags), return_counts=True)
    commonest = names[np.argsort(-counts, kind="stable")[:20]]
    np.savez_compressed(
        folder / "packages.npz",
        x=encode(text, MINILM),
        y=[list(SECTIONS).index(section) for section in sections],
        x_names=encode(SECTIONS.values(), MINILM),
        tags=[np.isin(commonest, own) for own in tags],
        text=text,
    )


def nouns(folder):
    """WordNet's definitions of the kinds of 100 nouns, such as of fabric, through two encoders."""
    lines = (download.debian("wordnet-base") / "usr/share/wordnet/data.noun").read_text()
    word, text, kinds = {}, {}, defaultdict(list)
    for key, name, links, gloss in re.findall(
        r"^(\d{8}) .{7} (\S+)(.*?) \| ([^;\n]*)", lines, re.M
    ):
        word[key], text[key] = name.replace("_", " "), gloss.strip()
        for parent in re.findall(r" @i? (\d{8})", links)[:1]:
            kinds[parent].append(key)

    def below(key):
        return [found for kind in kinds[key] for found in (kind, *below(kind))]

    rng, classes, taken = np.random.default_rng(0), {}, set()
    for key in rng.permutation(sorted(word)):
        own = below(key)
        fits = 80 <= len(own) <= 600 and word[key] not in classes and taken.isdisjoint(own)
        if fits and len(classes) < 100:
            classes[word[key]] = [text[kind] for kind in rng.permutation(own)[:120]]
            taken.update(own)
    texts = np.concatenate(list(classes.values()))
    y = np.repeat(np.arange(len(classes)), [len(own) for own in classes.values()])
    for name, encoder, rows in (("minilm", MINILM, y >= 0), ("e5", E5, y < 40)):
        x, x_names = encode(texts[rows], encoder), encode(list(classes), encoder)
        np.savez(folder / f"nouns_{name}.npz", x=x, y=y[rows], x_names=x_names[: y[rows].max() + 1])


def class_names(folder):
    """Those of the sets that other builders wrote, each through its set's encoder."""
    intents = np.load(folder / "banking77_minilm.npz")["class_names"]
    names = NAMES | {"banking77_minilm": (MINILM, [name.replace("_", " ") for name in intents])}
    found = {name: encode(texts, encoder) for name, (encoder, texts) in names.items()}
    np.savez(folder / "class_names.npz", **found)
