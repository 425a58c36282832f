"""The public primitives, against dense matrices, on the kernels and under torch.func."""

import copy
from functools import partial

import pytest
import torch
from torch.nn.functional import leaky_relu
from torch.testing import assert_close

from pyg_ctxdiff import nn, ops
from pyg_ctxdiff.graph import prepare
from tests import graphs
from tests import reference as ref


def softmax(edges, n, score):
    return score.exp() / ref.dense(edges, score.exp(), n).sum(1)[edges[1]]


def differences(edges, n, x, w):
    return (ref.dense(edges, w, n)[:, :, None] * (x[:, None] - x)).sum(1)


def common(edges, n, a, b):
    return ref.on_edges(ref.dense(edges, a, n) @ ref.dense(edges, b, n).T, edges)


def largest(edges, n, values):
    rows = (values[edges[1] == i] for i in range(n))
    return torch.stack(
        [own.amax(0) if len(own) else values.new_zeros(own.shape[1:]) for own in rows]
    )


def layer_max(edges, n, a, b, weight):
    return largest(edges, n, (a[edges[1]] + b[edges[0]]).relu() @ weight.T)


# Whether each input is on the nodes, on the edges, a vector or a matrix; and the equation.
OPS = {
    "neighbor_sum": ("ne", lambda e, n, x, w: ref.dense(e, w, n) @ x),
    "difference_sum": ("ne", differences),
    "edge_dot": ("nn", lambda e, n, a, b: ref.on_edges(a @ b.T, e)),
    "edge_sqdist": ("nn", lambda e, n, a, b: ref.on_edges(ref.sqdist(a, b), e)),
    "edge_softmax": ("e", softmax),
    "edge_sum": ("e", lambda e, n, w: ref.dense(e, w, n).sum(1)),
    "edge_max": ("e", lambda e, n, w: torch.stack([w[e[1] == i].max() for i in range(n)]).detach()),
    "inverse_degree": ("e", lambda e, n, w: 1 / ref.dense(e, w, n).sum(1)),
    "common_neighbor_sum": ("ee", common),
    "neighbor_max": ("n", lambda e, n, x: largest(e, n, x[e[0]])),
    "edge_score": ("nnv", lambda e, n, a, b, v: leaky_relu(a[e[1]] + b[e[0]], 0.2) @ v),
    "neighbor_layer_max": ("nnm", layer_max),
}


def problem(name, channels=19):
    edges = torch.cat([graphs.path(9), torch.randint(9, (2, 25))], dim=1)
    edges = graphs.random_graph(9, 30)[0] if name == "common_neighbor_sum" else edges
    sizes = {"n": (9, channels), "e": (edges.size(1),), "v": (channels,), "m": (21, channels)}
    return edges, [torch.rand(sizes[kind]).double() - 0.5 * (kind != "e") for kind in OPS[name][0]]


def test_all_are_here():
    assert set(OPS) == set(ops.__all__)


@pytest.mark.smoke
@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("transposed", [False, True])
def test_values_and_gradients(name, transposed, backend):
    edges, inputs = problem(name, 150 if transposed else 19)
    graph = prepare(edges.flip(0), 9).transpose() if transposed else prepare(edges, 9)
    inputs = [value.requires_grad_() for value in inputs]
    out, expected = getattr(ops, name)(*inputs, graph), OPS[name][1](edges, 9, *inputs)
    assert_close(out, expected)
    assert out.requires_grad == (name != "edge_max")
    if out.requires_grad:
        grad = torch.randn_like(out)
        assert_close(*(torch.autograd.grad(t, inputs, grad) for t in (out, expected)))


@pytest.mark.parametrize("name", OPS)
def test_tangents(name):
    edges, inputs = problem(name)
    graph, tangents = prepare(edges, 9), tuple(map(torch.randn_like, inputs))
    functions = (lambda *t: getattr(ops, name)(*t, graph)), lambda *t: OPS[name][1](edges, 9, *t)
    assert_close(*(torch.func.jvp(function, tuple(inputs), tangents) for function in functions))


@pytest.mark.parametrize("name", OPS)
def test_what_does_not_fit_the_graph_is_refused(name):
    (edges, inputs), function = problem(name), getattr(ops, name)
    graph = prepare(edges, 9)
    for k, value in enumerate(inputs[:2]):
        for wrong in (value[:-1], value[:0], value.repeat_interleave(2, 0), value.to("meta")):
            with pytest.raises(ValueError, match=r"must have|is on meta"):
                function(*inputs[:k], wrong, *inputs[k + 1 :], graph)
        with pytest.raises(TypeError, match="floating-point"):
            function(*inputs[:k], value.long(), *inputs[k + 1 :], graph)
    with pytest.raises(TypeError, match="prepare"):
        function(*inputs, edges)


def test_rows_of_two_widths_and_one_way_triangles_are_refused():
    graph = prepare(torch.tensor([[0], [1]]), 2)
    for function in (ops.edge_dot, ops.edge_sqdist):
        with pytest.raises(ValueError, match="'b' has"):
            function(torch.ones(2, 40), torch.ones(2, 1), graph)
    with pytest.raises(ValueError, match="undirected"):
        ops.common_neighbor_sum(torch.ones(1), torch.ones(1), graph)


def test_any_shape_and_dtype():
    x, graph = torch.ones(3001, 2, 1, dtype=torch.bfloat16), prepare(graphs.star(3000), 3001)
    out = ops.neighbor_sum(x, torch.ones(6000, dtype=torch.float64), graph)
    assert_close(out[0], torch.full_like(x[0], 3000))  # In bfloat16 the sum would stop at 256.


def test_masked_scores():
    graph = prepare(torch.tensor([[0, 1, 2], [2, 2, 0]]), 3)
    out = ops.edge_softmax(torch.tensor([5, -torch.inf, -torch.inf]), graph)
    assert_close(out, torch.tensor([1.0, 0, 1]))


def test_a_prepared_graph_is_a_snapshot():
    (edges, weight), x = graphs.random_graph(9, 20), torch.rand(9, 2).double()
    matrix = torch.sparse_coo_tensor(edges.flip(0), weight, (9, 9)).coalesce()
    graph, weighted, before = prepare(edges, 9), prepare(matrix, 9), edges.clone()
    edges.zero_()
    matrix.values().zero_()
    assert_close(ops.edge_softmax(weight, graph), softmax(before, 9, weight))
    expected = ref.dense(before, weight, 9) @ x
    assert_close(ops.neighbor_sum(x, weighted.edge_weight, weighted), expected)


def test_a_users_module_may_treat_its_edges_as_any_tensor():
    f, edges, plain = torch.rand(4, 2), graphs.path(4), nn.PlainDiffusivity(1.0)

    class Checking(torch.nn.Module):
        def forward(self, f, edge_index):
            loops = copy.deepcopy(edge_index)
            loops[0] = loops[1]
            assert_close(plain(f, loops), torch.ones(6))
            return plain(torch.cat([f, f]), edge_index)  # More nodes than the graph has.

    layers = (nn.ContextDiffusion(q, num_steps=2) for q in (Checking(), plain))
    assert_close(*(layer(f, edges) for layer in layers))


def test_a_transpose_has_the_weights_of_its_own_graph():
    edges, weight = graphs.path(4), torch.rand(6)
    graph = prepare(torch.sparse_coo_tensor(edges.flip(0), weight, (4, 4)), 4)

    class Turning(torch.nn.Module):
        def forward(self, f, edge_index):
            assert prepare(edge_index, 4).transpose().edge_weight is None
            return torch.ones(6)

    for _ in range(2):
        nn.ContextDiffusion(Turning(), num_steps=1)(torch.rand(4), graph)
        assert_close(graph.transpose().edge_weight, graph.edge_weight)


WITH_HEADS = [name for name in OPS if name not in ("common_neighbor_sum", "neighbor_layer_max")]


def with_heads(name):
    """Each input's heads, and those stacked."""
    edges, inputs = problem(name)
    heads = [[(t * (2 * torch.rand_like(t))).requires_grad_() for t in inputs] for _ in range(3)]
    axes = [int(kind != "v") for kind in OPS[name][0]]
    return edges, heads, [torch.stack(own, axis) for *own, axis in zip(*heads, axes, strict=True)]


@pytest.mark.parametrize("name", WITH_HEADS)
def test_each_head_is_on_its_own(name, backend):
    edges, heads, stacked = with_heads(name)
    out = getattr(ops, name)(*stacked, prepare(edges, 9))
    expected = torch.stack([OPS[name][1](edges, 9, *own) for own in heads], 1)
    assert_close(out, expected)
    if out.requires_grad:
        grad, leaves = torch.randn_like(out), [t for own in heads for t in own]
        assert_close(*(torch.autograd.grad(t, leaves, grad) for t in (out, expected)))


@pytest.mark.parametrize("name", ["neighbor_max", "neighbor_layer_max"])
def test_ties_share_the_gradient_and_lone_nodes_get_zero(name, backend, monkeypatch):
    monkeypatch.setattr("pyg_ctxdiff.kernels.portable.edges.CHUNK", 1)
    edges, inputs = problem(name)
    edges, inputs = edges[:, edges[1] != 4], [(3 * t).round().requires_grad_() for t in inputs]
    out, expected = getattr(ops, name)(*inputs, prepare(edges, 9)), OPS[name][1](edges, 9, *inputs)
    assert_close(out, expected)
    assert_close(*(torch.autograd.grad(t.sum(), inputs) for t in (out, expected)))


@pytest.mark.parametrize("name", ["neighbor_max", "edge_score", "neighbor_layer_max"])
def test_second_derivatives_and_nan(name, backend):
    edges, inputs = problem(name, 2)
    function = partial(getattr(ops, name), graph=prepare(edges, 9))
    assert torch.autograd.gradgradcheck(
        function, [t.requires_grad_() for t in inputs], fast_mode=True
    )
    inputs = [t.detach().index_fill(0, torch.tensor(1), torch.nan) for t in inputs]
    assert_close(function(*inputs), OPS[name][1](edges, 9, *inputs), equal_nan=True)


def test_heads_must_match():
    graph = prepare(graphs.path(3), 3)
    with pytest.raises(ValueError, match="has 2 heads"):
        ops.neighbor_sum(torch.rand(3, 4, 2), torch.rand(4, 2), graph)
    with pytest.raises(ValueError, match=r"'weight' must have shape \[2, 4\]"):
        ops.edge_score(*torch.rand(2, 3, 2, 4), torch.rand(8), graph)
