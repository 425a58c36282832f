"""The contract that every layer and model keeps."""

import copy
import io
from functools import partial

import numba
import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.nn import MessagePassing, Sequential
from torch_geometric.utils import to_undirected

from pyg_ctxdiff import models, nn
from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.kernels import cpu, portable
from pyg_ctxdiff.nn.diffusion.metric import tangent
from tests import graphs, reference
from tests.contract_cases import CASES, EDGE_INPUTS, NODE_INPUTS
from tests.memory import peak_bytes
from tests.user_models import public_modules

pytestmark = pytest.mark.filterwarnings(
    "ignore:No label reaches", "ignore:.*has one class", "ignore:No known value", "ignore:The tags"
)
NOT_NEGATIVE = ("edge_weight", "diffusivity", "edge_attr", "mu", "lambda1", "lambda2")


def cases(condition=lambda case: True):
    chosen = [case for case in CASES if condition(case)]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case.name)


def sample(n=12, edge_index=None, channels=3):
    """Every input that a case may ask for, in float64, by default on a connected graph."""
    if edge_index is None:
        edge_index = torch.cat([graphs.path(n), graphs.random_graph(n, 2 * n)[0]], dim=1)
        edge_index = to_undirected(edge_index)
        edge_index = edge_index[:, torch.randperm(edge_index.size(1))]
    random = partial(torch.rand, dtype=torch.float64)
    y = torch.zeros(n, channels, dtype=torch.float64)
    y[:4] = torch.eye(channels)[[0, 1, 2, 0]][:n]
    drawn = {
        **{name: 2 * random(n, channels) for name in ("f", "x", "pos", "out", "sources")},
        **{name: random(n) for name in ("mu", "lambda1")},
        "lambda2": random(n, channels),
        "phi": 4 * random(n) - 2,
        "grid_shape": torch.tensor([[3, n // 3] if n % 3 == 0 else [1, n]])[: min(n, 1)],
        "y": y,
        "markers": (y * torch.arange(1, channels + 1)).sum(1).long(),
        "edge_index": edge_index,
        "edge_weight": 0.2 + 0.35 * random(n)[edge_index].sum(0),
        "diffusivity": 0.1 + 0.4 * random(n)[edge_index].sum(0),
        "flux": random(edge_index.size(1), channels),
        "edge_attr": 0.1 + random(edge_index.size(1), 2),
    }
    gaps = (drawn["x"] < 1) & (torch.arange(n) > 1)[:, None]
    return drawn | {"y_soft": drawn["f"].softmax(1), "values": drawn["f"].where(~gaps, torch.nan)}


def run(case, module, **arguments):
    if not case.image:
        return case.run(module, **arguments)
    data = Data(arguments.pop("x"), grid_shape=arguments.pop("grid_shape"))
    return case.run(module, data, **arguments)


def call(case, module, inputs, **extra):
    arguments = {name: inputs[name] for name in case.inputs.split()}
    if "flux" in arguments:
        extra["num_nodes"] = len(inputs["f"])
    out = run(case, module, **arguments, **extra)
    return reference.dense(*out, len(inputs["x"])) if case.output == "graph" else out


def cast(inputs, dtype):
    return {name: t.to(dtype) if t.is_floating_point() else t for name, t in inputs.items()}


def leaves(case, inputs):
    names = [name for name in case.inputs.split() if name not in ("edge_index", case.constants)]
    return {name: inputs[name].requires_grad_() for name in names} if case.differentiable else {}


@cases(lambda case: case.equation)
@pytest.mark.smoke
@pytest.mark.parametrize("fuse", [True, False])
def test_equals_its_equation(case, fuse, backend):
    inputs, module = sample(), case.make(fuse=fuse)
    assert any(isinstance(part, MessagePassing) for part in module.modules())
    variables = list(leaves(case, inputs).values())
    out = call(case, module, inputs)
    equation = partial(case.equation, module) if case.learned else case.equation
    expected = equation(*(inputs[name] for name in case.inputs.split()))
    assert_close(out, expected)
    if variables:
        grad = torch.randn_like(out)
        assert_close(*(torch.autograd.grad(t, variables, grad) for t in (out, expected)))


@cases(lambda case: case.differentiable)
def test_gradcheck(case):
    # A cloud thinned to two points would tie for the outermost one.
    inputs, module = sample(9 if case.inputs == "pos" else 7), case.make(fuse=True)
    variables = leaves(case, inputs)

    def function(*values):
        return call(case, module, inputs | dict(zip(variables, values, strict=True)))

    assert torch.autograd.gradcheck(function, list(variables.values()), nondet_tol=1e-12)


@cases(lambda case: not case.image)
def test_renumbering_only_permutes(case):
    inputs, module = sample(), case.make(fuse=True)
    nodes, edges = torch.randperm(12), torch.randperm(len(inputs["flux"]))
    moved = {name: inputs[name][nodes] for name in NODE_INPUTS}
    moved |= {name: inputs[name][edges] for name in EDGE_INPUTS}
    moved["edge_index"] = nodes.argsort()[inputs["edge_index"][:, edges]]
    expected = call(case, module, inputs)[edges if case.output == "edge" else nodes]
    expected = expected[:, nodes] if case.output == "graph" else expected
    assert_close(call(case, module, moved), expected)


@cases()
def test_a_graph_is_the_same_in_a_batch(case):
    a, b, module = sample(9), sample(14), case.make(fuse=True).eval()
    b["x"], b["edge_weight"] = 3 * b["x"], b["edge_weight"] / 3
    both = {name: torch.cat([a[name], b[name]]) for name in a if name != "edge_index"}
    both["edge_index"] = torch.cat([a["edge_index"], b["edge_index"] + 9], dim=1)
    extra = {"batch": (torch.arange(23) >= 9).long()} if case.takes_batch else {}
    alone = [call(case, module, inputs) for inputs in (a, b)]
    expected = torch.block_diag(*alone) if case.output == "graph" else torch.cat(alone)
    assert_close(call(case, module, both, **extra), expected)


@cases(lambda case: "edge_weight" in case.inputs and "pos" not in case.inputs)
def test_no_weights_are_ones(case):
    inputs, module = sample(), case.make(fuse=True)
    ones = torch.ones_like(inputs["edge_weight"])
    assert_close(*(call(case, module, inputs | {"edge_weight": w}) for w in (None, ones)))


@cases(lambda case: "edge_index" in case.inputs)
@pytest.mark.parametrize("kind", ["prepared", "int32", "EdgeIndex", "coo", "csr", "csc", "sparse"])
def test_takes_every_adjacency(case, kind):
    module, edges = case.make(fuse=True), graphs.random_graph(12, 40)[0]
    edges = edges[:, (edges[1] * 12 + edges[0]).argsort()]
    inputs = sample(12, edges)
    inputs["edge_weight"] = inputs["edge_weight"] * (0.5 + 0.5 * (edges[0] < edges[1]))
    matrix = reference.dense(edges, inputs["edge_weight"], 12)
    if kind == "sparse":
        adjacency = pytest.importorskip("torch_sparse").SparseTensor.from_dense(matrix)
    elif kind in ("coo", "csr", "csc"):
        adjacency = matrix.to_sparse(layout=getattr(torch, f"sparse_{kind}"))
    else:
        forms = {"prepared": prepare(edges, 12), "int32": edges.int()}
        adjacency = forms.get(kind) if kind in forms else EdgeIndex(edges, sparse_size=(12, 12))
    weight = inputs["edge_weight"] if kind in ("prepared", "int32", "EdgeIndex") else None
    out = call(case, module, inputs | {"edge_index": adjacency, "edge_weight": weight})
    assert_close(out, call(case, module, inputs))


@cases()
@pytest.mark.smoke
@pytest.mark.parametrize("kind", ["empty", "one node", "isolated", "duplicates", "zero weights"])
def test_degenerate_graphs_are_finite(case, kind, backend):
    n = {"empty": 0, "one node": 1}.get(kind, 7)
    inputs = sample(n, graphs.path(4) if n > 1 else torch.empty(2, 0, dtype=torch.long))
    if kind == "duplicates":
        inputs |= {name: torch.ones_like(inputs[name]) for name in ("f", "x", "pos", "out")}
    if kind == "zero weights":
        inputs |= {name: 0 * inputs[name] for name in ("edge_weight", "edge_attr")}
    variables = list(leaves(case, inputs).values())
    out = call(case, case.make(fuse=True), inputs)
    assert len(out) == (len(inputs["flux"]) if case.output == "edge" else n)
    assert out.isfinite().all()
    if variables:
        assert all(grad.isfinite().all() for grad in torch.autograd.grad(out.sum(), variables))


@cases()
@pytest.mark.smoke
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_dtype_follows_the_input(case, dtype, device):
    inputs, module = cast(sample(), dtype), case.make(fuse=True)
    before, exact = copy.deepcopy(inputs), case.make(fuse=True)
    module.float()
    with torch.autocast(device.type, dtype=dtype, enabled=dtype != torch.float32):
        out, again = call(case, module, inputs), call(case, module, inputs)
    expected, rounding = call(case, exact, cast(inputs, torch.float64)), 2 * torch.finfo(dtype).eps
    slack = 2 * rounding * case.learned  # Autocast rounds inside the linear layers.
    assert_close(out, expected.to(dtype), atol=1e-4 + slack, rtol=max(rounding, 1e-4))
    assert torch.equal(out, again)
    assert_close(inputs, before, rtol=0, atol=0, equal_nan=True)


@cases()
def test_device_follows_the_input(case, backend):
    inputs, module = sample(), case.make(fuse=True)
    expected = call(case, module, inputs)
    with torch.device("meta"):  # Where any tensor made without a device would end up.
        out = call(case, module, inputs)
    assert_close(out, expected)


@cases()
def test_bad_input_is_named(case):
    good, module = sample(), case.make(fuse=True)
    for name in case.inputs.split():
        value = good[name]
        if name == "edge_index":
            wrong = [value + 1, value - 1, value.double(), value.T, value.tolist()]
        else:
            takes_nan = name in ("values", "y_soft") or case.name.endswith("tags")
            wrong = [value * (torch.inf if takes_nan else torch.nan), value.tolist()]
            wrong += [value[1:]] if name in EDGE_INPUTS else []
            wrong += [-value] if name in NOT_NEGATIVE else []
        for bad in wrong:
            with pytest.raises((TypeError, ValueError), match=f"'{name}'"):
                call(case, module, good | {name: bad})
    if case.takes_batch:
        for bad in (torch.zeros(11, dtype=torch.long), -torch.ones(12).long(), torch.zeros(12)):
            with pytest.raises((TypeError, ValueError), match="'batch'"):
                call(case, module, good, batch=bad)


@pytest.fixture
def peak(monkeypatch, device):
    """A case's peak memory, forward and backward, in units of one [edges, channels] tensor.

    The graph is complete, so that all else is small beside such a tensor.
    """

    def measure(case, n=64, channels=128, chunks=16):
        module = case.make(fuse=True, **({"channels": channels} if case.learned else {}))
        if case.name == "ConsistentDiffusivity":
            module.max_iter = 3

        def step(inputs):
            variables = list(leaves(case, inputs).values())
            out = call(case, module, inputs)
            if variables:
                torch.autograd.grad(out.sum(), variables)

        step(sample(5, channels=channels))  # Compiling takes memory too.
        inputs = sample(n, (1 - torch.eye(n)).nonzero().T, channels)
        monkeypatch.setattr(portable.edges, "CHUNK", inputs["flux"].numel() // chunks)
        monkeypatch.setattr(tangent, "_BLOCK", inputs["flux"].numel() // chunks)
        return peak_bytes(partial(step, inputs), device) / inputs["flux"].nbytes

    return measure


def keeps_to_nodes(case):
    return "edge_index" in case.inputs and not (case.edge_mlp or "Graph" in case.name)


@cases(lambda case: keeps_to_nodes(case) and "match" not in case.name.lower())
@pytest.mark.filterwarnings("ignore:.*closes the edges")  # So many channels lie far apart.
def test_nothing_has_edges_times_channels(case, backend, peak):
    assert 0 < peak(case) < 1


@cases(lambda case: case.name == "LocalMatchDiffusivity")
@pytest.mark.slow
def test_local_match_has_no_edges_times_channels(case, backend, peak):
    """On a smaller graph, since its work per edge grows as the degree squared."""
    assert 0 < peak(case, n=12, channels=1024, chunks=8) < 1


@cases(lambda case: case.name == "AnisotropicLaplacian")
@pytest.mark.parametrize("library", ["torch", "numpy", "numba"])
def test_a_wasteful_kernel_breaks_the_memory_contract(case, library, backend, peak, monkeypatch):
    allocate = {
        "torch": lambda shape: torch.ones(shape, dtype=torch.float64),
        "numpy": np.ones,
        "numba": numba.njit(lambda shape: np.ones(shape).sum()),
    }[library]

    def waste(kernel, x, w, *rest):
        allocate((len(w), x.size(1)))
        return kernel(x, w, *rest)

    for kernels in (cpu, portable):
        monkeypatch.setattr(kernels, "difference_sum", partial(waste, kernels.difference_sum))
    assert peak(case) > 1


@cases(lambda case: case.static and not case.image)
@pytest.mark.slow
def test_compiles_to_one_graph(case):
    inputs, module = sample(), case.make(fuse=True)
    variables = list(leaves(case, inputs).values())
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    out, expected = call(case, compiled, inputs), call(case, module, inputs)
    assert_close(out, expected)
    if variables:
        assert_close(*(torch.autograd.grad(t.square().sum(), variables) for t in (out, expected)))
    with pytest.raises(ValueError, match="out of range"):
        call(case, compiled, inputs | {"edge_index": inputs["edge_index"] + 1})


@cases(lambda case: case.static and case.image)
@pytest.mark.slow
def test_compiles_to_one_graph_on_stacked_images(case):
    image = torch.rand(2, 3, 5, 6, dtype=torch.float64, requires_grad=True)
    module = case.make(fuse=True)
    torch.compiler.reset()
    out, expected = torch.compile(module, fullgraph=True, backend="aot_eager")(image), module(image)
    assert_close(out, expected)
    assert_close(*(torch.autograd.grad(t.square().sum(), image) for t in (out, expected)))


@cases()
def test_is_an_ordinary_module(case):
    inputs, module = sample(), case.make(fuse=True)
    expected = call(case, module, inputs)
    file = io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    fresh = case.make(fuse=True)
    fresh.load_state_dict(module.state_dict())
    for twin in (fresh, copy.deepcopy(module), torch.load(file, weights_only=False)):
        assert_close(call(case, twin, inputs), expected)
    for parameter in module.parameters():
        parameter.data.fill_(torch.nan)
    module.reset_parameters()
    assert all(parameter.isfinite().all() for parameter in module.parameters())
    if not case.learned:
        assert_close(call(case, module, inputs), expected)


@cases()
def test_works_in_sequential(case):
    inputs, module = sample() | {"mask": None}, case.make(fuse=True)
    names = case.inputs.replace("y edge_index", "y edge_index mask").split()
    names = [name for name in names if not name.startswith(("mu", "lambda", "y_soft"))]
    names = ["data", *names[2:]] if case.image else names
    inputs["data"] = Data(inputs["x"], grid_shape=inputs["grid_shape"])
    model = Sequential(", ".join(names), [(module, f"{', '.join(names)} -> out")])
    values = [inputs[name] for name in names]
    assert_close(model(*values), module(*values))


class AllCases(torch.utils.data.Dataset):
    def __init__(self, inputs):
        self.inputs = inputs

    def __len__(self):
        return len(CASES)

    def __getitem__(self, index):
        return call(CASES[index], CASES[index].make(fuse=True), self.inputs).detach()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_works_in_forked_workers(threaded):
    with torch.device("cpu"):
        dataset = AllCases(sample())
        expected = [dataset[index] for index in range(len(dataset))]
        loader = torch.utils.data.DataLoader(dataset, None, num_workers=2, timeout=120)
        assert_close(list(loader), expected)


@cases(lambda case: case.moves_features)
def test_honours_explainer_masks(case):
    inputs, module = sample(), case.make(fuse=True)
    edges, plain = inputs["edge_index"], call(case, module, inputs)
    elsewhere = (torch.arange(12) != 5)[:, None]
    changed = {name: inputs[name] + elsewhere for name in ("f", "x", "out")}
    set_masks(module, torch.ones_like(edges[0]).double(), edges, apply_sigmoid=False)
    assert_close(call(case, module, inputs), plain)
    set_masks(module, (edges[1] != 5).double(), edges, apply_sigmoid=False)
    masked = call(case, module, inputs)
    assert not torch.allclose(masked[5], plain[5])
    if case.learned:  # They take one step, and normalise before the mask acts.
        assert_close(masked[6], plain[6])
    else:
        assert_close(masked[5], call(case, module, inputs | changed)[5])
    clear_masks(module)
    assert_close(call(case, module, inputs), plain)


@cases(lambda case: case.moves_features or "poisson" in case.name)
def test_message_hooks_see_the_messages(case):
    inputs, module, seen = sample(), case.make(fuse=True), []
    module.register_message_forward_hook(lambda module, args, out: seen.append(out.shape))
    call(case, module, inputs)
    loops = 12 * case.name.startswith("OffsetAttention-")
    assert seen[0] == (len(inputs["flux"]) + loops, 3)


def test_every_public_module_has_a_case():
    covered = {type(case.make(fuse=True)).__name__ for case in CASES}
    assert covered == {*public_modules(), "NeighborMean"}


def _diffused(x, edges):
    return nn.ContextDiffusion()(x, edges) - x, x.std()


# Whatever has a width or a radius by default: from features and edges to a result, and its unit.
WIDTHS = {
    "KNNAffinity": lambda x, e: ((w := nn.KNNAffinity()(x)[1]), w.max()),
    **{
        f"ContextDiffusion-{name}": lambda x, e, name=name: (
            nn.ContextDiffusion(name)(x, e) - x,
            x.std(),
        )
        for name in ("smooth", "local_match")
    },
    "ContextDiffusion": _diffused,
    "ContextDiffusionConv": lambda x, e: (
        nn.ContextDiffusionConv(x.size(1), 2)(x, e, return_diffusivity=True)[1].log(),
        1,
    ),
    "TMDLayer": lambda x, e: (nn.TMDLayer(x.size(1))(x, x, e) - x, x.std()),
    "TMDLayer-pairs": lambda x, e: (nn.TMDLayer(x.size(1))(x) - x, x.std()),
    "PointCloudTransformer": lambda x, e: (
        models.PointCloudTransformer(2, preset="small")
        .eval()
        .annotate(Data(pos=x[:, :3]))
        .attention.log(),
        1,
    ),
}


@pytest.mark.parametrize("name", WIDTHS)
@pytest.mark.parametrize("channels", [3, 256])
def test_no_default_width_depends_on_the_units_or_the_channels(name, channels):
    """The result is the same in any unit, and the layer acts at any width."""
    x, edges = torch.randn(200, channels), nn.KNNAffinity()(torch.rand(200, 2))[0]
    results = []
    for unit in (1, 2.0**-30, 2.0**-7, 2.0**40):
        torch.manual_seed(1)
        results.append(torch.div(*WIDTHS[name](unit * x, edges)))
        assert_close(results[-1], results[0], atol=1e-4, rtol=1e-3)
    assert 0.05 < results[0].abs().mean() < 3
