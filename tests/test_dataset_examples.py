"""The examples on PyG's data sets, as they stand and moved to another set by changing one line."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch_geometric.datasets import TUDataset

from tests import raw_files

EXAMPLES, DATA = Path(__file__).parents[1] / "examples", Path("data")
AMAZON, POLBLOGS = 'Amazon(args.root, "Photo")', "PolBlogs(args.root)"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a copy of an example, away from the others, and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def refuse(url, *_, **__):
        pytest.fail(f"The raw files are not where PyG looks for them, so it asked for {url}")

    monkeypatch.setattr("urllib.request.urlopen", refuse)
    monkeypatch.setattr("torch_geometric.datasets.Planetoid.download", refuse)
    monkeypatch.setattr("torch_geometric.datasets.TUDataset.download", refuse)

    def run(script, *arguments, dataset=None):
        source = (EXAMPLES / script).read_text(encoding="utf-8")
        if dataset:
            source, count = re.subn(r"(?<=dataset = datasets\.).*", dataset, source)
            assert count == 1
        Path(script).write_text(source, encoding="utf-8")
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        with torch.device("cpu"):
            runpy.run_path(script, run_name="__main__")
        return capsys.readouterr().out

    return run


def scores(output):
    """The first percentage of each line, by the line's name."""
    return {name: float(n) for name, n in re.findall(r"(\S.*): \D*?(?:F1 )?([\d.]+)%", output)}


def test_propagate_labels(run):
    raw_files.planetoid(DATA, "Cora")
    found = scores(run("propagate_labels.py"))
    assert len(found) == 6
    assert found["MLP"] < min(found["MLP + CorrectAndSmooth"], found["LabelPropagation"], 70)
    assert min(score for name, score in found.items() if "Context" in name) > 90


@pytest.mark.slow
def test_classify_citations(run):
    raw_files.planetoid(DATA, "Cora")
    found = scores(run("classify_citations.py", "--epochs", 30))
    assert min(found["APPNP"], found["ContextDiffusion"]) > 80  # An MLP alone stays under 70.


@pytest.mark.slow
@pytest.mark.parametrize(("num_classes", "metric"), [(2, "ROC AUC"), (4, "accuracy")])
def test_classify_nodes(run, num_classes, metric):
    raw_files.heterophilous(DATA, "minesweeper", num_classes)
    output = run("classify_nodes.py", "--epochs", 30)
    assert metric in output
    assert (
        min(scores(output)[name] for name in ("ContextDiffusionConv", "OffsetAttentionConv")) > 85
    )


@pytest.mark.slow
@pytest.mark.parametrize("dataset", [AMAZON, POLBLOGS])
@pytest.mark.parametrize(
    ("command", "ours"),
    [
        ("propagate_labels.py", "ContextLabelPropagation"),
        ("classify_citations.py --epochs 30", "ContextDiffusion"),
        ("classify_nodes.py --epochs 30", "ContextDiffusionConv"),
    ],
)
def test_node_examples_move_to_sets_without_a_split_or_features(run, command, ours, dataset):
    (raw_files.amazon if dataset == AMAZON else raw_files.polblogs)(DATA)
    assert scores(run(*command.split(), dataset=dataset))[ours] > 70


@pytest.mark.slow
@pytest.mark.parametrize("command", ["propagate_labels.py", "classify_citations.py --epochs 5"])
def test_citation_examples_move_to_a_set_with_ten_splits(run, command):
    raw_files.heterophilous(DATA, "tolokers", 2)
    dataset = 'HeterophilousGraphDataset(args.root, "Tolokers")'
    assert len(scores(run(*command.split(), dataset=dataset))) >= 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["MUTAG", "IMDB-MULTI"])
def test_classify_graphs_with_and_without_features(run, name):
    raw_files.tu(DATA, name, node_labels=name == "MUTAG")
    dataset = None if name == "MUTAG" else f'TUDataset(args.root, "{name}")'
    found = scores(run("classify_graphs.py", "--epochs", 15, dataset=dataset))
    assert len(found) == 4
    assert min(found.values()) > 85


@pytest.mark.slow
def test_classify_graphs_on_two_processes(run, torchrun):
    raw_files.tu(DATA, "MUTAG", node_labels=True)
    TUDataset(str(DATA), "MUTAG")
    output = torchrun(2, EXAMPLES / "classify_graphs.py", "--epochs", 20)
    assert output.count("%") == 4
    assert min(scores(output).values()) > 85


@pytest.mark.slow
def test_predict_tags(run):
    raw_files.ppi(DATA / "PPI")
    found = scores(run("predict_tags.py", "--known", 0.2))
    assert len(found) == 3
    assert min(found.values()) > 80


@pytest.mark.slow
def test_classify_clouds(run):
    raw_files.meshes(DATA / "GeometricShapes", ["2d_circle", "3d_cone", "3d_cube"])
    found = scores(run("classify_clouds.py", "--steps", 80))  # Batch norms need as many to settle.
    assert len(found) == 3
    assert min(found.values()) > 75


@pytest.mark.slow
def test_classify_clouds_moves_to_modelnet(run):
    names = "bathtub bed chair desk dresser monitor night_stand sofa table toilet"
    raw_files.meshes(DATA / "ModelNet10", names.split())
    dataset = 'ModelNet(f"{args.root}/ModelNet10", "10", train)'
    assert len(scores(run("classify_clouds.py", "--steps", 4, dataset=dataset))) == 3


@pytest.mark.slow
@pytest.mark.parametrize(("dataset", "way"), [(None, 2), (AMAZON, 5)])
def test_learn_few_shot(run, dataset, way):
    raw_files.planetoid(DATA, "Cora")
    raw_files.amazon(DATA)
    output = run("learn_few_shot.py", "--episodes", 16, dataset=dataset)
    assert f"{way}-way" in output
    assert len(scores(output)) == 4
    assert min(scores(output).values()) > 70


def test_learn_few_shot_needs_classes_to_hold_out(run, capsys):
    raw_files.heterophilous(DATA, "tolokers", 2)
    with pytest.raises(SystemExit):
        run("learn_few_shot.py", dataset='HeterophilousGraphDataset(args.root, "Tolokers")')
    assert "needs four classes" in capsys.readouterr().err


@pytest.mark.slow
def test_accelerate_model(run):
    raw_files.heterophilous(DATA, "minesweeper", 2, num_nodes=1000, degree=50)
    output = run("accelerate_model.py", "--epochs", 10)
    theirs, ours = map(float, re.findall(r"test loss ([\d.]+)", output))
    assert ours == pytest.approx(theirs, abs=1e-3)
    assert ours < 0.5
    assert "convs.0: accelerated" in output


@pytest.mark.slow
def test_learn_contours_on_its_blobs(run):
    assert scores(run("learn_contours.py", "--steps", 30))["DeepActiveContour"] > 80


@pytest.mark.slow
def test_learn_contours_on_grey_files_of_two_sizes(run):
    rng = np.random.default_rng(0)
    images, masks = (raw_files.folder(DATA, name) for name in ("images", "masks"))
    for number in range(20):
        mask, (top, left) = np.zeros((24, 24 + number % 2 * 5), "uint8"), rng.integers(12, size=2)
        mask[top : top + 10, left : left + 12] = 1
        image = 100 * mask + rng.integers(100, size=mask.shape, dtype="uint8")
        Image.fromarray(image).save(images / f"{number}.jpg")
        Image.fromarray(255 * mask).save(masks / f"{number}.png")
    found = scores(run("learn_contours.py", "--root", DATA, "--steps", 40))
    assert min(found["U-Net"], found["DeepActiveContour"]) > 80
