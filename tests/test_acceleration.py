"""PyG's layers on our kernels give what PyG's own code gives."""

import copy
import gc
import pickle
from functools import partial

import pytest
import torch
import torch_geometric.nn as pyg
from torch.func import functional_call
from torch.nn import BatchNorm1d, LeakyReLU, Linear, ReLU, Sequential
from torch.nn.parameter import is_lazy
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.loader import DataLoader
from torch_geometric.utils import to_torch_csr_tensor

from pyg_ctxdiff import accelerate
from pyg_ctxdiff.acceleration import base, memo, report
from pyg_ctxdiff.kernels import dispatch
from tests.memory import peak_bytes

# Each layer on 5 channels, and what it takes: "w" edge weights, "e" edge features, "p" pairs.
LAYERS = {
    "GCN": (lambda: pyg.GCNConv(5, 4), "w"),
    "GCN, improved": (lambda: pyg.GCNConv(-1, 4, improved=True, bias=False), "w"),
    "GCN, cached": (lambda: pyg.GCNConv(5, 4, cached=True), "w"),
    "GCN, plain": (lambda: pyg.GCNConv(5, 4, normalize=False, aggr="mean"), "w"),
    "SAGE": (lambda: pyg.SAGEConv(5, 4), "p"),
    "SAGE, max": (lambda: pyg.SAGEConv(5, 4, "max", normalize=True, project=True), "p"),
    "Graph": (lambda: pyg.GraphConv(5, 4), "wp"),
    "GIN": (lambda: pyg.GINConv(Linear(5, 4), train_eps=True), "p"),
    "APPNP": (lambda: pyg.APPNP(3, 0.1, dropout=0.3), "w"),
    "SG": (lambda: pyg.SGConv(5, 4, K=2), "w"),
    "GAT": (lambda: pyg.GATConv(5, 4, 3, dropout=0.3, residual=True), "p"),
    "GAT, edges": (lambda: pyg.GATConv(5, 4, 2, concat=False, edge_dim=3), "ep"),
    "GATv2": (lambda: pyg.GATv2Conv(5, 4, 3, dropout=0.3, share_weights=True), "p"),
    "GATv2, edges": (lambda: pyg.GATv2Conv(5, 4, 2, edge_dim=-1, add_self_loops=False), "ep"),
    "Transformer": (lambda: pyg.TransformerConv(5, 4, 3, beta=True, dropout=0.3), "p"),
    "Transformer, edges": (lambda: pyg.TransformerConv(5, 4, 2, dropout=0.3, edge_dim=3), "Ep"),
    "Edge": (lambda: pyg.EdgeConv(Sequential(Linear(10, 4), LeakyReLU(0.2))), "p"),
    "Edge, two layers": (lambda: pyg.EdgeConv(pyg.MLP([10, 19, 4], norm=None)), "p"),
    "Edge, dropout": (lambda: pyg.EdgeConv(pyg.MLP([10, 6, 4], dropout=0.3), "mean"), "p"),
    "Edge, norm": (lambda: pyg.EdgeConv(Sequential(Linear(10, 4), BatchNorm1d(4), ReLU())), "p"),
}
FORMS = [
    (name, form)
    for name, (_, takes) in LAYERS.items()
    for form in ("plain", "EdgeIndex", "with values", "fewer targets", "fewer sources")
    if ("fewer" not in form or "p" in takes) and (form != "with values" or set(takes) & {"w", "e"})
]


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch, device):
    monkeypatch.setattr(base, "LEAST_WORK", 1)
    monkeypatch.setattr(base, "DEVICES", {device.type})


def inputs_for(name, form, dtype=torch.float64):
    """With loops, repeated edges and lone nodes."""
    takes, rand = LAYERS[name][1], partial(torch.randn, dtype=dtype, requires_grad=True)
    sizes = {"fewer targets": (20, 9), "fewer sources": (9, 20)}.get(form, (20, 20))
    edges = torch.stack([torch.randint(size - 1, (70,)) for size in sizes])
    x = tuple(rand(size, 5) for size in sizes) if "fewer" in form else rand(20, 5)
    inputs = [x, EdgeIndex(edges, sparse_size=sizes) if form == "EdgeIndex" else edges]
    if form == "with values" or "E" in takes:
        inputs.append(rand(70).detach().abs().requires_grad_() if "w" in takes else rand(70, 3))
    return inputs


def outcome(layer, inputs, **options):
    torch.manual_seed(1)
    out = layer(*inputs, **options)
    out, *attention = (out[0], *out[1]) if options else (out,)
    leaves = [t for part in inputs for t in (part if isinstance(part, tuple) else [part])]
    leaves = [t for t in (*leaves, *layer.parameters()) if t.requires_grad and not is_lazy(t)]
    grads = torch.autograd.grad(out.float().sin().sum(), leaves, materialize_grads=True)
    return (
        out,
        grads,
        [torch.as_tensor(t.tolist()) for t in attention],
        [v for v in layer.state_dict().values() if not is_lazy(v)],
    )


@pytest.mark.parametrize(("name", "form"), FORMS)
def test_outputs_gradients_and_state_are_pygs(name, form, backend):
    theirs, inputs = LAYERS[name][0]().double(), inputs_for(name, form)
    ours = accelerate(copy.deepcopy(theirs))
    options = {"return_attention_weights": True} if name[:3] in ("GAT", "Tra") else {}
    assert_close(
        outcome(ours, inputs, **options), outcome(theirs, inputs, **options), atol=1e-6, rtol=1e-5
    )
    assert report(ours) == {"": "accelerated"}
    assert repr(ours) == repr(theirs)


@pytest.mark.parametrize("name", LAYERS)
def test_autocast(name, device):
    theirs, inputs = LAYERS[name][0]().eval(), inputs_for(name, "plain", torch.float32)
    if "cached" not in name:
        theirs(*inputs)  # It sets lazy widths.
    with torch.autocast(device.type, torch.bfloat16):
        found = [outcome(layer, inputs)[0] for layer in (accelerate(copy.deepcopy(theirs)), theirs)]
    assert_close(*found, atol=0.1, rtol=0.05)


@pytest.mark.parametrize("name", ["SAGE", "GAT"])
def test_targets_without_features(name):
    theirs, ((source, _), edges) = (
        LAYERS[name][0]().double().eval(),
        inputs_for(name, "fewer targets"),
    )
    ours = accelerate(copy.deepcopy(theirs))
    for size in (None, (20, 9)):
        assert_close(*(layer((source, None), edges, size=size) for layer in (ours, theirs)))
        assert report(ours) == {"": "accelerated"}


@pytest.fixture
def sorts(monkeypatch):
    module, calls = dispatch.backend(torch.empty(0)), []
    sort = module.sort_edges
    monkeypatch.setattr(module, "sort_edges", lambda *a: (calls.append(1), sort(*a))[1])
    return calls


@pytest.mark.parametrize("kind", [pyg.GCN, pyg.GraphSAGE, pyg.GAT])
def test_a_graph_is_sorted_once_and_a_change_is_noticed(kind, sorts):
    theirs, (x, edges) = kind(5, 4, 3).double(), inputs_for("GCN", "plain")
    ours = accelerate(copy.deepcopy(theirs))
    with torch.inference_mode():
        ours(x, edges)
    ours(x, edges).sum().backward()
    assert len(sorts) == 1
    edges.data[0] = edges[0].roll(1)  # That leaves its version as it was.
    assert_close(ours(x, edges), theirs(x, edges))
    key = id(edges)
    assert key in memo._memos
    del edges
    gc.collect()
    assert key not in memo._memos


@pytest.mark.parametrize("kind", [pyg.GCN, pyg.GAT])
@pytest.mark.parametrize(
    "twin", [lambda m: m, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_an_explainer_finds_the_same_before_and_after(kind, twin):
    theirs, (x, edges) = kind(5, 4, 2).double(), inputs_for("GCN", "plain")
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}

    def explain(model):
        torch.manual_seed(0)
        explainer = Explainer(
            model, GNNExplainer(epochs=3), "model", config, "attributes", "object"
        )
        return explainer(x.detach(), edges).to_dict()

    expected, ours = explain(theirs), twin(accelerate(theirs))
    assert_close(explain(ours), expected)
    ours(x, edges)
    assert set(report(ours).values()) == {"accelerated"}


@pytest.mark.parametrize("first", [True, False])
def test_to_hetero_and_loaders(first):
    relations = [("a", "to", "b"), ("b", "to", "a")]
    (a, b), edges = inputs_for("SAGE", "fewer targets")
    inputs = {"a": a, "b": b}, dict(zip(relations, (edges, edges.flip(0)), strict=True))
    make = partial(pyg.to_hetero, metadata=(["a", "b"], relations))
    model = pyg.GraphSAGE(5, 4, 2).double()
    theirs = make(model)
    ours = make(accelerate(model)) if first else accelerate(make(model))
    ours.load_state_dict(theirs.state_dict())
    assert_close(ours(*inputs), theirs(*inputs))
    assert set(report(ours).values()) == {"accelerated"}

    theirs = pyg.GIN(5, 4, 2).double()
    ours = accelerate(copy.deepcopy(theirs))
    for batch in DataLoader([Data(*inputs_for("GIN", "plain")) for _ in range(6)], 2):
        assert_close(*(model(batch.x, batch.edge_index) for model in (ours, theirs)))


class Doubled(pyg.GraphConv):
    def message(self, x_j, edge_weight):
        return 2 * x_j


def _hooked():
    layer = pyg.GraphConv(5, 4)
    layer.register_message_forward_hook(lambda layer, inputs, out: -out)
    return layer


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Doubled(5, 4), "subclass"),
        (_hooked, "hook"),
        (lambda: pyg.SAGEConv(5, 4, ["mean", "std"]), "aggr="),
        (lambda: pyg.GCNConv(5, 4, flow="target_to_source"), "flow="),
        (lambda: pyg.EdgeConv(Sequential(ReLU(), Linear(10, 4))), "linear layer"),
    ],
)
def test_what_is_left_to_pyg_is_reported(make, reason):
    theirs, inputs = make().double(), inputs_for("GCN", "plain")
    ours = accelerate(copy.deepcopy(theirs))
    assert_close(outcome(ours, inputs), outcome(theirs, inputs))
    assert reason in report(ours)[""]


def test_other_input_is_pygs_to_handle(monkeypatch):
    theirs, (x, edges) = pyg.GraphConv(5, 4), inputs_for("GCN", "plain", torch.float32)
    ours, adj_t = accelerate(copy.deepcopy(theirs)), to_torch_csr_tensor(edges, size=20)
    for inputs, reason in (((x, adj_t), "sparse"), ((x.expand(2, -1, -1), edges), "first axis")):
        assert_close(ours(*inputs), theirs(*inputs))
        assert reason in report(ours)[""]
    with pytest.raises((IndexError, RuntimeError)):
        ours(x, edges + 10)
    for name, value, reason in (
        ("LEAST_WORK", 1000, "too small"),
        ("DEVICES", (), "not been measured"),
    ):
        monkeypatch.setattr(base, name, value)
        ours(x, edges)
        assert reason in report(ours)[""]


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "TransformerConv", "EdgeConv"])
def test_nothing_has_edges_times_channels(name, device):
    sizes = [pyg.MLP([8, 128, 128], norm=None)] if name == "EdgeConv" else [4, 128]
    layer, x = accelerate(getattr(pyg, name)(*sizes)), torch.randn(100, 4)
    if device.type != "cpu":
        pytest.skip("other devices work in chunks that are larger than this graph")
    layer(x, torch.randint(100, (2, 9))).sum().backward()
    edges = torch.randint(100, (2, 20_000))
    assert peak_bytes(lambda: layer(x, edges).sum().backward(), device) < 0.5 * 20_000 * 128 * 4


@pytest.mark.slow
@pytest.mark.parametrize("kind", [pyg.GCN, pyg.GAT])
def test_it_still_compiles_and_scripts(kind):
    model, inputs = accelerate(kind(5, 4, 2)), inputs_for("GCN", "plain", torch.float32)
    torch.compiler.reset()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_close(torch.compile(model, backend="aot_eager")(*inputs), model(*inputs))
    if kind is pyg.GCN:  # PyG 2.8 cannot script its own GAT.
        assert_close(torch.jit.script(copy.deepcopy(model))(*inputs), model(*inputs))


def test_gradients_reach_parameters_that_are_lent_for_one_call():
    theirs = LAYERS["GATv2, edges"][0]().double()
    inputs = tuple(inputs_for("GATv2, edges", "with values"))
    theirs(*inputs)
    lent = {name: torch.randn_like(p).requires_grad_() for name, p in theirs.named_parameters()}
    grads = [
        torch.autograd.grad(functional_call(layer, lent, inputs).sin().sum(), [*lent.values()])
        for layer in (accelerate(copy.deepcopy(theirs)), theirs)
    ]
    assert_close(*grads)


def test_edge_conv_keeps_small_differences_under_autocast(device):
    layer, x = pyg.EdgeConv(Linear(6, 8, bias=False)), 100 + torch.rand(20, 3)
    layer.nn.weight.data[:, :3], edges = 0, torch.randint(20, (2, 70))
    exact = layer(x, edges)
    with torch.autocast(device.type, torch.bfloat16):
        assert_close(accelerate(layer)(x, edges).float(), exact, atol=0.01, rtol=0.01)


CHANGES = {
    "Transformer, edges": lambda layer: setattr(layer, "lin_edge", Linear(3, 8).double()),
    "SAGE": lambda layer: layer.aggr_module.register_forward_hook(lambda _, x, out: 2 * out),
    "Edge": lambda layer: setattr(layer.nn[0], "forward", lambda rows: rows[:, 3:7]),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_part_is_left_to_pyg(name):
    layer, inputs = LAYERS[name][0]().double().eval(), inputs_for(name, "plain")
    CHANGES[name](layer)
    expected = layer(*inputs)
    assert_close(accelerate(layer)(*inputs), expected)
    assert report(layer)[""].startswith("left to PyG")
