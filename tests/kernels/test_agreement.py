"""What every back end must do alike, beyond its values on ordinary input."""

import pytest
import torch
from torch.testing import assert_close

from pyg_ctxdiff import kernels, ops
from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.graph.derived import with_corners
from pyg_ctxdiff.kernels import csr, dispatch, portable
from pyg_ctxdiff.kernels.protocol import Width
from pyg_ctxdiff.kernels.scheme import Scheme
from tests import graphs
from tests.ops.test_ops import OPS, problem

# Triton's interpreter computes in NumPy, which warns of NaN.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
only_triton = pytest.mark.parametrize("back_end", ["triton"], indirect=True)


@pytest.fixture(params=["native", "portable", "triton"], autouse=True)
def back_end(request, device, monkeypatch):
    monkeypatch.setattr(dispatch, "CPU_KERNELS", request.param == "native")
    if request.param == "triton":
        pytest.importorskip("triton", minversion="3.6")
        if device.type == "cpu" and torch.cuda.is_available():
            pytest.skip("beside a GPU these run with --device cuda")
        monkeypatch.setattr(dispatch, "TRITON_DEVICE", device.type)
    return dispatch.backend(torch.empty(0))


@pytest.fixture(params=[256, 2], ids=["lists", "runs"])
def hubs(request, monkeypatch):
    monkeypatch.setattr(csr, "LONGEST_RUN", request.param)


def assert_same_nans(found, expected, **tolerance):
    assert expected.isnan().any()
    assert_close(found, expected, equal_nan=True, **tolerance)


@pytest.mark.usefixtures("hubs")
@pytest.mark.parametrize("name", [name for name in OPS if name not in ("edge_max", "edge_softmax")])
def test_a_result_can_be_changed_in_place(name):
    edges, inputs = problem(name)
    inputs = [value.requires_grad_() for value in inputs]
    out = getattr(ops, name)(*inputs, prepare(edges, 9)).add_(20).pow_(-0.5)
    expected = (OPS[name][1](edges, 9, *inputs) + 20) ** -0.5
    assert_close(*((t, *torch.autograd.grad(t.sum(), inputs)) for t in (out, expected)))


def test_sorted_edges_share_no_memory_with_the_given_ones():
    edges = graphs.path(4).int().contiguous()
    ends = kernels.sort_edges(edges, 4, True)[3]
    edges.zero_()
    assert torch.equal(ends.long(), graphs.path(4))


@pytest.mark.usefixtures("hubs")
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("place", range(3))
def test_a_softmax_with_nan_or_infinity_is_torchs(bad, place):
    graph = prepare(torch.tensor([[0, 1, 2, 0, 1], [3, 3, 3, 4, 4]]), 5)
    score, grad = torch.rand(5), torch.rand(5)
    score[place] = bad
    out = ops.edge_softmax(score.requires_grad_(), graph)
    expected = torch.cat([part.softmax(0) for part in score.split(3)])
    assert_same_nans(out, expected)
    assert_same_nans(*(torch.autograd.grad(t, score, grad)[0] for t in (out, expected)))


@pytest.mark.usefixtures("hubs")
@pytest.mark.parametrize("place", [0, 17, 39])
@pytest.mark.parametrize("tracked", [False, True])
def test_a_nan_weight_reaches_its_node_alone(place, tracked):
    graph, w = (
        prepare(torch.stack([torch.zeros(80), torch.arange(80) // 40]).long(), 2),
        torch.rand(80),
    )
    w[place] = torch.nan
    w.requires_grad_(tracked)
    assert_same_nans(ops.edge_max(w, graph), w.view(2, 40).amax(1))
    assert_same_nans(ops.inverse_degree(w, graph), 1 / w.view(2, 40).sum(1))


def test_an_infinity_stays_one_in_a_short_list():
    graph = prepare(torch.tensor([[1, 1, 1], [0, 2, 2]]), 3)
    out = ops.difference_sum(torch.tensor([torch.inf, 0, 1]), None, graph)
    assert out.tolist() == [torch.inf, 0, 2]


@only_triton
@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("node", [2, 12], ids=["joined", "isolated"])
def test_nan_spreads_in_a_whole_step_as_on_torch(back_end, smooth, node):
    lists, x = with_corners(prepare(graphs.path(12), 13)), torch.rand(13, 2)
    x[node, 0], grad = torch.nan, torch.rand(13, 2)
    terms = torch.rand(22), torch.rand(13), Width(torch.tensor(-1.0), smooth, False, False)

    def run(module):
        step = module.Step(*terms, lists.rows(), lists.t().rows())
        out, *saved = step.forward(x)
        return torch.stack([out, step.backward(grad, x, *saved)])

    assert_same_nans(run(back_end), run(portable))


@only_triton
@pytest.mark.parametrize("where", ["phi", "field"])
def test_nan_spreads_in_a_contour_as_on_torch(back_end, where):
    inputs = {"phi": torch.rand(2, 1, 7, 7) - 0.5, "field": torch.rand(2, 1, 7, 7)}
    inputs[where][0, 0, 3, 3] = torch.nan
    phi, field = inputs.values()

    def run(module):
        stencil = module.Stencil(torch.ones_like(phi), None, (1, 1), Scheme(0.5, 1, 1e-3, False))
        descended = stencil.descend(phi, field.view(1, -1), torch.ones(2), 1)
        return torch.stack([stencil.step(phi, field), descended])

    assert_same_nans(run(back_end), run(portable), atol=1e-4, rtol=0)


@only_triton
def test_nan_spoils_a_step_of_conjugate_gradients(back_end):
    f, residual = torch.zeros(4, 1), torch.tensor([[1], [torch.nan], [0], [0]])
    rows = prepare(graphs.path(4), 4)._csr.rows()
    descent = back_end.Descent(f, residual, torch.ones(6), torch.ones(4), torch.ones(4), rows)
    descent.advance(torch.zeros(1))
    assert f.isnan().all()
