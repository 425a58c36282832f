"""What only devices run: whole steps, the runs of hubs, and listed triangles."""

import pickle
from functools import partial

import pytest
import torch
from torch.autograd import gradgradcheck
from torch.testing import assert_close

from pyg_ctxdiff import kernels, nn, ops
from pyg_ctxdiff.exceptions import InputWarning
from pyg_ctxdiff.graph import Graph, prepare
from pyg_ctxdiff.kernels import csr, dispatch, portable
from tests import graphs, reference
from tests.kernels.test_primitives import OPS, problem


@pytest.fixture(params=["portable", "triton"], autouse=True)
def device_back_end(request, device, monkeypatch):
    monkeypatch.setattr(dispatch, "CPU_KERNELS", False)
    if request.param == "triton":
        pytest.importorskip("triton", minversion="3.6")
        if device.type == "cpu" and torch.cuda.is_available():
            pytest.skip("beside a GPU these run with --device cuda")
        monkeypatch.setattr(dispatch, "TRITON_DEVICE", device.type)


def assert_same_gradients(out, expected, inputs):
    grad = torch.randn_like(out)
    assert_close(out, expected)
    assert_close(*(torch.autograd.grad(t, inputs, grad) for t in (out, expected)))


def whole_step(name):
    return nn.ContextDiffusion(name, num_steps=1, **({"sigma": 1.0} if name else {}))


@pytest.mark.parametrize("name", [None, "plain", "smooth"])
@pytest.mark.parametrize("scale", [0.1, 1, 20])
def test_a_whole_step_with_weights_that_differ_by_direction(name, scale):
    edges, f = graphs.random_graph(12, 40)[0], (scale * torch.rand(12, 3).double()).requires_grad_()
    w = torch.rand(edges.size(1)).double()
    out = whole_step(name)(f, edges, w)
    assert out.grad_fn.next_functions[0][0].name() == "WholeStepBackward"
    q = getattr(reference, name)(f, edges, 1.0) if name else 1
    assert_same_gradients(out, f - 0.5 * reference.laplacian(f, edges, w, q), f)


@pytest.mark.parametrize("name", ["plain", "smooth"])
def test_second_derivatives_of_a_whole_step(name):
    layer, edges = whole_step(name), graphs.random_graph(5, 12)[0]
    f = torch.rand(5, 2).double().requires_grad_()
    assert gradgradcheck(lambda f: layer(f, edges), f, fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("name", ["neighbor_sum", "difference_sum", "edge_dot", "edge_sum"])
def test_the_lists_of_hubs_are_cut_into_runs(name, monkeypatch):
    monkeypatch.setattr(csr, "LONGEST_RUN", 4)
    monkeypatch.setattr(portable.edges, "CHUNK", 50)
    edges, lists, inputs = problem(name, 12, 60, 3)
    assert lists.runs.diff().max() == 4
    expected = OPS[name][1](edges, 12, *inputs)
    assert_same_gradients(getattr(kernels, name)(*inputs, *lists), expected, inputs)


@pytest.mark.parametrize("longest", [4, 256])
def test_the_softmax(longest, monkeypatch):
    monkeypatch.setattr(csr, "LONGEST_RUN", longest)
    edges, score = torch.randint(5, (2, 110)), torch.randn(110).double().mul(4).requires_grad_()
    odds = score.exp()
    expected = odds / odds.new_zeros(5).index_add(0, edges[1], odds)[edges[1]]
    assert_same_gradients(ops.edge_softmax(score, prepare(edges, 7)), expected, score)


@pytest.mark.parametrize("listed", [True, False])
def test_triangles_whether_or_not_they_fit_a_list(listed, monkeypatch):
    monkeypatch.setattr(portable.edges, "CHUNK", 64)
    monkeypatch.setattr(portable.two_hop, "_CORNERS_PER_EDGE", 16 * listed)
    edges, _, inputs = problem("common_neighbor_sum", 10, 40, 0)
    out = ops.common_neighbor_sum(*inputs, graph := prepare(edges, 10))
    assert (graph._derived["corners"][0] is not None) == listed
    assert_same_gradients(out, OPS["common_neighbor_sum"][1](edges, 10, *inputs), inputs)


@pytest.mark.parametrize("turned", [False, True])
def test_a_graph_that_was_pickled_without_its_ends(turned):
    edges, x = torch.randint(8, (2, 30)), torch.rand(8, 2)
    graph, old = (
        prepare(edges, 8).transpose() if turned else prepare(edges, 8),
        object.__new__(Graph),
    )
    vars(old).update(vars(graph), _csr=kernels.CSR(*graph._csr[:4]), _derived={})
    source, target = graph.edge_index
    assert_close(
        ops.edge_dot(x, 1 - x, pickle.loads(pickle.dumps(old))),
        (x[target] * (1 - x[source])).sum(1),
    )


@pytest.mark.parametrize("name", [None, "plain", "smooth"])
def test_batched_gradients_of_a_whole_step(name):
    layer, edges = whole_step(name), graphs.random_graph(4, 8)[0]
    step, f = partial(layer, edge_index=edges), torch.rand(4, 1).double()
    assert_close(*(torch.autograd.functional.jacobian(step, f, vectorize=v) for v in (True, False)))


def test_weights_that_change_before_the_backward_pass_are_noticed():
    (edges, w), f = graphs.random_graph(6, 12), torch.rand(6, 2).double().requires_grad_()
    out = nn.ContextDiffusion(num_steps=1, sigma=1.0)(f, edges, w)
    w.mul_(2)
    with pytest.raises(RuntimeError, match="inplace"):
        out.sum().backward()


def test_closed_edges_between_huge_values_pass_no_gradient():
    f = (1e19 * torch.arange(4.0)).requires_grad_()
    with pytest.warns(InputWarning, match="closes"):
        out = nn.ContextDiffusion(num_steps=1, sigma=1.0)(f, graphs.path(4))
    grad = 1e20 * torch.arange(1.0, 5)
    assert_close(torch.autograd.grad(out, f, grad)[0], grad)


def test_an_automatic_sigma_is_that_of_each_graph_alone(monkeypatch):
    monkeypatch.setattr(csr, "LONGEST_RUN", 4)
    layer, edges = nn.PlainDiffusivity("auto"), graphs.path(9)
    f = torch.rand(2, 9).double() * torch.tensor([[1], [50]])
    found = layer(f.flatten(), torch.cat([edges, edges + 9], 1), batch=torch.arange(18) // 9)
    assert_close(found, torch.cat([layer(part, edges) for part in f]))
