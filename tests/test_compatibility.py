"""Every cell of the table in docs/compatibility.md, on a user's model and PyG's KarateClub."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from torch_geometric.datasets import KarateClub
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.loader import DataLoader, NeighborLoader
from torch_geometric.nn import HeteroConv, to_hetero

from pyg_ctxdiff.transforms import KNNAffinityGraph
from tests.user_models import LAYERS, Classifier, public_modules

pytestmark = pytest.mark.filterwarnings("ignore:No label reaches", "ignore:.*fork")
ROOT = Path(__file__).parents[1]
_PAGE = (ROOT / "docs" / "compatibility.md").read_text(encoding="utf-8").replace("`", "")
_COLUMNS, _, *_ROWS = (row.split(" | ") for row in re.findall(r"^\| (.*) \|$", _PAGE, re.MULTILINE))


def cells(column):
    table = [(row[0], row[_COLUMNS.index(column)]) for row in _ROWS]
    return pytest.mark.parametrize(("name", "cell"), table)


def karate():
    """With features in general position, since ties would make neighbours ambiguous."""
    with torch.device("cpu"):
        data = KarateClub()[0]
        data.x = data.x + torch.randn(34, 34, generator=torch.Generator().manual_seed(0))
    return data


@pytest.fixture
def data(device):
    return karate().to(device)


def assert_trains(model, batches, device, autocast=False):
    def loss():
        with torch.random.fork_rng(), torch.autocast(device.type, torch.bfloat16, autocast):
            return sum(cross_entropy(model(b.x, b.edge_index), b.y) for b in batches)

    batches = [batch.to(device) for batch in batches]
    optimizer, before = torch.optim.Adam(model.parameters(), lr=3e-3), loss().item()
    for _ in range(3):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    assert model.embed.weight.grad.any()
    assert loss() < before


def test_the_table_is_whole():
    assert [row[0] for row in _ROWS] == list(LAYERS)
    assert set(LAYERS) == public_modules()
    assert {len(row) for row in _ROWS} == {len(_COLUMNS)} == {8}


@pytest.fixture(scope="module")
def from_workers():
    """Graphs that our transform builds inside the workers."""
    with torch.device("cpu"):
        dataset = KarateClub(KNNAffinityGraph(4))[[0, 0]]
        dataset._data.x = karate().x
        return list(DataLoader(dataset, num_workers=2, timeout=120))


@pytest.mark.slow
@cells("Workers")
def test_loader_workers(name, cell, from_workers, device):
    assert cell == "yes"
    assert_trains(Classifier(name), from_workers, device)


@cells("NeighborLoader")
def test_neighbor_loader(name, cell, device):
    model = Classifier(name)
    if cell == "no edges":
        assert "edge_index" not in inspect.signature(model.layer.forward).parameters
        return
    pytest.importorskip("torch_sparse")

    def batches(kind):
        with torch.device("cpu"):
            return list(NeighborLoader(karate(), [3, 2], batch_size=17, subgraph_type=kind))

    if cell == "undirected":
        with pytest.raises(ValueError, match="undirected"):
            assert_trains(model, batches("directional"), device)
    kind = {"yes": "directional", "undirected": "bidirectional"}[cell]
    assert_trains(model, batches(kind), device)


@cells("Autocast")
def test_autocast(name, cell, data, device):
    assert cell == "yes"
    assert_trains(Classifier(name), [data], device, autocast=True)


def assert_compiles(name, data, **options):
    model = Classifier(name).eval()
    torch.compiler.reset()
    results = [run(data.x, data.edge_index) for run in (torch.compile(model, **options), model)]
    assert_close(*results, atol=1e-4, rtol=1e-3)
    grads = [torch.autograd.grad(out.square().mean(), model.embed.weight) for out in results]
    assert_close(*grads, atol=1e-4, rtol=1e-3)


@cells("Compile")
@pytest.mark.slow
def test_compile(name, cell, data):
    whole = {"whole": True, "in parts": False}[cell]
    assert_compiles(name, data, fullgraph=whole, backend="aot_eager")


@pytest.mark.parametrize("name", [row[0] for row in _ROWS if "whole" in row])
@pytest.mark.slow
@pytest.mark.skipif(not shutil.which(os.environ.get("CXX", "g++")), reason="needs a C++ compiler")
def test_inductor(name, data):
    scalar = {"cpp.vec_isa_ok": False}  # Vectorised C++ takes far longer to build.
    assert_compiles(name, data, fullgraph=True, backend="inductor", options=scalar)


@cells("Explainer")
def test_explainer(name, cell, data):
    model, on_edges = Classifier(name), {"edges": True, "features": False, "no": None}[cell]
    if cell == "no":
        outputs, weight = [], torch.ones(data.num_edges, requires_grad=True)
        model.layer.register_forward_hook(lambda layer, inputs, out: outputs.append(out))
        model(data.x, data.edge_index)
        if name == "ContextLabelPropagation":
            model.layer(data, edge_weight=weight)
        assert outputs
        assert not any(out.requires_grad for out in outputs)
        return
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    masks = "attributes", "object" if on_edges else None
    explainer = Explainer(model, GNNExplainer(epochs=2), "model", config, *masks)
    explanation = explainer(data.x, data.edge_index)
    assert explanation.node_mask.any()
    if on_edges:
        assert explanation.edge_mask.any()
    else:
        expected = model.eval()(data.x, data.edge_index)
        set_masks(model, torch.zeros(data.num_edges), data.edge_index, apply_sigmoid=False)
        assert_close(model(data.x, data.edge_index), expected)


def test_an_edge_mask_without_edges_is_refused(data):
    x, tmd, step = data.x[:, :3], LAYERS["TMDLayer"][0](), LAYERS["LevelSetStep"][0]()
    set_masks(torch.nn.ModuleList([tmd, step]), torch.ones(data.num_edges), data.edge_index)
    with pytest.raises(ValueError, match="'explain' to False"):
        tmd(x)
    with pytest.raises(ValueError, match="'explain' to False"):
        step(x[:, 0], x, grid_shape=(2, 17))


class Relation(torch.nn.Module):
    def __init__(self, layer, call):
        super().__init__()
        self.layer, self.call = layer, call

    def forward(self, x, edge_index, edge_attr):
        return self.call(self.layer, x, edge_index, edge_attr)


def _labels(x):
    return (x[:, 0] > 0).long().where(x[:, 1] > 0, -1)


# How to call a layer under `to_hetero`, unless it is as `layer(x, edge_index)`.
HETERO_CALLS = {
    "KNNAffinity": lambda layer, x, e, attr: layer(x),
    "GraphDivergence": lambda layer, x, e, attr: layer(attr, e, num_nodes=34),
    "ConsistentDiffusivity": lambda layer, x, e, attr: layer(x, e, attr[:, 0], attr[:, 1]),
    "TMDLayer": lambda layer, x, e, attr: layer(x, x, e),
    "EdgeNormalizedConv": lambda layer, x, e, attr: layer(x, e, attr),
    "EdgeLabelUpdate": lambda layer, x, e, attr: layer(x, e, attr),
    "LevelSetStep": lambda layer, x, e, attr: layer(x[:, 0], x, e),
    "ContextLabelPropagation": lambda layer, x, e, attr: layer(_labels(x), e),
    "PointCloudTransformer": lambda layer, x, e, attr: layer(x),
    "FewShotEGNN": lambda layer, x, e, attr: layer(x, _labels(x)),
    "ChanVese": lambda layer, x, e, attr: layer(x.t()[None, :, None]),
    "DeepActiveContour": lambda layer, x, e, attr: layer(x.t()[None, :, None]),
    "ScribbleSegmentation": lambda layer, x, e, attr: layer(
        x.t()[None, :, None], _labels(x)[None, None] + 1
    ),
}
WITHIN = [("member", "trains", "member"), ("member", "meets", "member")]
BETWEEN = [("member", "joins", "club"), ("club", "has", "member")]


@cells("to_hetero")
def test_to_hetero(name, cell, data):
    call = HETERO_CALLS.get(name, lambda layer, x, e, attr: layer(x, e))
    model = Relation(LAYERS[name][0](), call)
    x = {"member": data.x[:, :3], "club": data.x[:, 3:6]}
    chosen = data.edge_index.sum(0) % 3 == 0  # Two undirected graphs, of unequal sizes.
    edges = data.edge_index[:, chosen], data.edge_index[:, ~chosen]
    attrs = [torch.rand(34, 2)[e].mean(0) for e in edges]

    def run(relations):
        types = list(dict.fromkeys(source for source, _, _ in relations))
        hetero = to_hetero(model, (types, relations)).eval()
        keyed = (dict(zip(relations, values, strict=True)) for values in (edges, attrs))
        return hetero.layer, hetero(x, *keyed)

    if cell == "no":
        call(model.layer, x["member"], edges[0], attrs[0])  # The call itself is sound.
        with pytest.raises(TypeError, match=f"{name} returns values on edges"):
            run(WITHIN)
    elif cell == "per type":
        copies, out = run(BETWEEN)
        assert_close(out, {key: call(copies[key], x[key], None, None) for key in x})
    else:
        assert cell in ("yes", "across types")
        copies, out = run(WITHIN)
        parts = zip(copies.values(), edges, attrs, strict=True)
        assert_close(out["member"], sum(call(layer, x["member"], e, a) for layer, e, a in parts))
        if cell == "across types":
            copies, out = run(BETWEEN)
            joins = next(iter(copies.values()))
            assert_close(out["club"], joins((x["member"], x["club"]), edges[0]))
        else:
            with pytest.raises(
                TypeError, match=r"two types of nodes|'(y|sources)' must be one tensor"
            ):
                run(BETWEEN)


def test_hetero_conv_refuses_a_divergence_across_types():
    with pytest.raises(TypeError, match="two types of nodes"):
        HeteroConv({relation: LAYERS["GraphDivergence"][0]() for relation in BETWEEN})


_LOAD = """
import sys, torch
from tests.user_models import Classifier
inputs, saved = torch.load(sys.argv[1], weights_only=False)
results = {}
for name, (whole, state) in saved.items():
    fresh = Classifier(name).eval()
    fresh.load_state_dict(state)
    results[name] = [model(*inputs).detach() for model in (whole, fresh)]
torch.save(results, sys.argv[1])
"""


@pytest.fixture(scope="module")
def reloaded(tmp_path_factory):
    """Each model's output here, and those of its pickle and its state_dict in a new process."""
    path, data = tmp_path_factory.mktemp("saved") / "models.pt", karate()
    with torch.device("cpu"):
        models = {name: Classifier(name).eval() for name in LAYERS}
        inputs = data.x, data.edge_index
        torch.save((inputs, {name: (m, m.state_dict()) for name, m in models.items()}), path)
        subprocess.run([sys.executable, "-c", _LOAD, path], cwd=ROOT, check=True, timeout=300)
        return {name: (models[name](*inputs), outs) for name, outs in torch.load(path).items()}


@pytest.mark.slow
@cells("Save and load")
def test_save_and_load_in_a_new_process(name, cell, reloaded):
    expected, results = reloaded[name]
    assert cell == "yes"
    assert_close(results, [expected, expected])
