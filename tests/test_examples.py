"""Each example runs as a user would run it, and does its job."""

import re
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pytest
import torch

from pyg_ctxdiff.models.label_propagation.readout.network import WEIGHTS

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run an example in an empty folder, and return what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples" / "benchmarks")
    plt.switch_backend("agg")

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        with torch.device("cpu"):
            runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
        plt.close("all")
        return capsys.readouterr().out

    return run


def percentages(text):
    return [float(number) for number in re.findall(r"([\d.]+)%", text)]


def test_label_digits(run):
    ours, theirs = percentages(run("label_digits.py", "--draws", 2))
    assert ours < theirs
    assert plt.imread("digits.png").std() > 0


def test_label_in_rounds(run):
    output = run("label_in_rounds.py", "--rounds", 4, "--draws", 1)
    chosen, random = np.reshape(percentages(output)[:8], (4, 2)).T
    assert (chosen < random).all()
    assert re.search("is number [123] on the list", output)
    assert plt.imread("rounds.png").std() > 0


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))],
    ids=lambda page: page.relative_to(ROOT).as_posix().removeprefix("docs/"),
)
def test_the_docs_run_and_their_links_resolve(page, run, capsys):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", text):
        assert (page.parent / target).exists()
    with torch.device("cpu"):
        snippets = map(textwrap.dedent, re.findall(r"```python\n(.*?)```", text, re.DOTALL))
        exec("\n".join(snippets), {"__name__": "__main__"})
    if shown := "".join(re.findall(r"```text\n(.*?)```", text, re.DOTALL)):
        printed, inexact = capsys.readouterr().out, r"[\d.]+%|-?\d+\.\d+"  # Rounding moves these.
        assert re.sub(inexact, "", printed) == re.sub(inexact, "", shown)
        assert percentages(printed) == pytest.approx(percentages(shown), abs=3)


@pytest.mark.slow
def test_learn_metric(run):
    euclidean, learned, _ = percentages(run("learn_metric.py", "--steps", 40))
    assert learned < euclidean / 2


def test_label_sentences_from_embeddings_and_from_text(run, monkeypatch):
    y = np.arange(600) % 4
    x = np.random.default_rng(0).normal(size=(600, 128)) + 3.5 * np.eye(128)[y]
    np.savez("sentences.npz", x=x, y=y)
    ours, *peers = errors = percentages(run("label_sentences.py", "sentences.npz", "--draws", 1))
    assert ours < min(peers) / 2

    def model(name):
        assert name == "a/model"
        return SimpleNamespace(
            encode=lambda texts: x[[int(t.split(",")[1]) for t in texts]].astype("f")
        )

    monkeypatch.setitem(
        sys.modules, "sentence_transformers", SimpleNamespace(SentenceTransformer=model)
    )
    rows = (f'"Row, {row}",topic {label}' for row, label in enumerate(y))
    Path("sentences.csv").write_text("\n".join(["text,label", *rows]), encoding="utf-8-sig")
    output = run("label_sentences.py", "sentences.csv", "--model", "a/model", "--draws", 1)
    assert percentages(output) == errors


def test_inspect_karate(run):
    assert percentages(run("inspect_karate.py"))[0] >= 94
    assert nx.read_graphml("karate.graphml").nodes["33"]["pred"] == "Officer"


def test_denoise_surface(run):
    rows = re.findall(
        r"(\w+) +(0\.\d+) +(0\.\d+)", run("benchmarks/denoise_surface.py", "--points", 6000)
    )
    at_creases = {name: float(error) for name, _, error in rows}
    assert max(at_creases["Anisotropic"], at_creases["Consistent"]) < at_creases["Isotropic"]


def test_label_from_names(run, monkeypatch):
    rng, y, names = np.random.default_rng(0), np.arange(300) % 3, ["art", "law", "world news"]
    x, vectors = rng.normal(size=(300, 128)) + 5 * np.eye(128)[y], np.eye(3, 128)
    vectors += 0.2 * rng.normal(size=(3, 128))
    encoded = {f"Row {row}": x[row] for row in range(300)} | dict(zip(names, vectors, strict=True))
    encoder = SimpleNamespace(encode=lambda texts, **_: np.array([encoded[t] for t in texts]))
    module = SimpleNamespace(SentenceTransformer=lambda name: encoder)
    monkeypatch.setitem(sys.modules, "sentence_transformers", module)
    Path("rows.txt").write_bytes("".join(f"Row {r}\r\n" for r in range(300)).encode("utf-8-sig"))
    assert len(percentages(run("label_from_names.py", "rows.txt", *names))) == 5
    right = np.array(Path("labels.txt").read_text().splitlines()) == np.array(names)[y]
    assert right.mean() > max(np.mean((x @ vectors.T).argmax(1) == y) + 0.05, 0.95)


@pytest.mark.slow
def test_label_sharded(torchrun):
    boundary, error = percentages(torchrun(2, ROOT / "examples" / "label_sharded.py"))
    assert boundary < 30
    assert error < 10


def test_resumed_training_equals_uninterrupted_training(run):
    from recipes.schedule import train

    def weights(checkpoint, fails_at=None):
        def loader(epoch):
            if epoch == fails_at:
                raise InterruptedError
            return torch.randn(3, 5, 4)

        model = torch.nn.Linear(4, 1)
        train(model, loader, lambda x: model(x).square().sum(), epochs=4, checkpoint=checkpoint)
        return model.weight

    torch.manual_seed(1)
    with torch.device("cpu"):
        expected = weights(None)
        torch.manual_seed(1)
        with pytest.raises(InterruptedError):
            weights(Path("model.pt"), fails_at=2)
        assert torch.equal(weights(Path("model.pt")), expected)


@pytest.mark.parametrize("channels", [(), (3,)])
def test_evolve_contour_on_a_file(run, channels):
    image = np.zeros((40, 50, *channels))
    image[10:30, 10:35] = 1
    plt.imsave("box.png", image, cmap="gray")
    assert percentages(run("evolve_contour.py", "box.png")) == [25]


def test_evolve_contour_under_uneven_light(run):
    image = np.full((40, 50), 0.5)
    image[10:30, 10:35] = 1
    plt.imsave("box.png", image * np.linspace(0.25, 1, 50), cmap="gray")
    assert percentages(run("evolve_contour.py", "box.png", "--window", 50)) == [25]


def test_segment_strokes_on_files(run):
    image, layer = np.zeros((40, 50, 3)), np.zeros((40, 50, 4))
    image[10:30, 10:35] = 0.8, 0.5, 0.1
    layer[2, 5:45], layer[20, 15:30] = (0, 0, 1, 1), (1, 0, 0, 1)
    plt.imsave("box.png", image)
    plt.imsave("layer.png", layer)
    assert percentages(run("segment_strokes.py", "--files", "box.png", "layer.png"))[:2] == [75, 25]
    assert plt.imread("strokes.png").std() > 0


@pytest.mark.slow
def test_segment_strokes_on_the_coffee(run):
    assert percentages(run("segment_strokes.py"))[:3] == pytest.approx([54, 19, 27], abs=3)


def test_evolve_contour_on_the_coins(run):
    assert 32 < percentages(run("evolve_contour.py"))[0] < 35
    assert plt.imread("contour.png").std() > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["citations", "clouds", "contours", "few_shot"])
def test_the_benchmarks_find_their_recipes(run, capsys, name):
    with pytest.raises(SystemExit, match="0"):
        run(f"benchmarks/{name}.py", "--help")
    assert "usage" in capsys.readouterr().out


def test_the_contour_scores_by_hand(run):
    from recipes.contours import scores

    found, truth = torch.zeros(2, 1, 12, 12, dtype=torch.bool)
    found[0, :, :6], truth[0, :, :5] = True, True
    assert scores(torch.nn.Identity(), found, truth) == pytest.approx((500 / 6, 100))
    assert scores(torch.nn.Identity(), found, truth.roll(-2, 2) & truth)[1] == 0


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="its workers are forked")
@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="it needs torch 2.9")
def test_training_the_read_out_lowers_its_loss(tmp_path):
    script, out = ROOT / "examples" / "benchmarks" / "train_read_out.py", tmp_path / "weights.npz"
    command = [sys.executable, script, "--draws", "100", "--steps", "60", "--out", out]
    losses = re.findall(r"Worker 0.*, rows ([\d.]+)", subprocess.check_output(command, text=True))
    assert float(losses[-1]) < float(losses[0])
    with np.load(out) as new, np.load(WEIGHTS) as shipped:
        assert {key: new[key].shape for key in new} == {key: shipped[key].shape for key in shipped}
