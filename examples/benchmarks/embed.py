"""Embed two sets that played no part in tuning, for `embeddings.py --sets`.

It needs sentence-transformers, and downloads two models from Hugging Face.
"""

import re
from pathlib import Path

import common
import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModel


def reuters(folder):
    """3,000 random stories that have one topic, among the eight most frequent such topics."""
    lines = (line.split() for line in (folder / "cats.txt").read_text().splitlines())
    files, topics = np.array([line for line in lines if len(line) == 2]).T
    names, counts = np.unique(topics, return_counts=True)
    kept = np.random.default_rng(0).permutation(
        np.flatnonzero(np.isin(topics, names[counts.argsort()[-8:]]))
    )[:3000]
    texts = [
        "query: " + re.sub(r"\s+", " ", (folder / name).read_text("latin-1"))
        for name in files[kept]
    ]
    model = SentenceTransformer("intfloat/e5-small-v2")
    model.max_seq_length = 48
    return model.encode(texts), np.unique(topics[kept], return_inverse=True)[1]


@torch.no_grad()
def clothes(folder):
    """The first 2,500 test images of Fashion-MNIST, through a ResNet-50 at 96 pixels a side."""
    x, y = (part[:2500] for part in common.load(folder, "fashion_mnist_10k"))
    model, parts = AutoModel.from_pretrained("microsoft/resnet-50").eval(), []
    for images in x.view(-1, 1, 28, 28).split(50):
        images = torch.nn.functional.interpolate(images / 255, 96, mode="bilinear")
        parts.append(model(((images - 0.449) / 0.226).expand(-1, 3, -1, -1)).pooler_output)
    return torch.cat(parts).flatten(1).numpy(), y.numpy()


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("reuters", type=Path, help="the unzipped corpus 'reuters' of NLTK's data")
    parser.add_argument("--out", type=Path, help="where to write; by default the data folder")
    args = parser.parse_args()
    for name, (x, y) in {
        "reuters_e5": reuters(args.reuters),
        "fashion_resnet50": clothes(args.data),
    }.items():
        np.savez((args.out or args.data) / f"{name}.npz", x=x, y=y)
