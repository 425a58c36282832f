import pytest
import torch
from torch.testing import assert_close
from torch_geometric.explain.algorithm.utils import set_masks

from pyg_ctxdiff.nn import PoissonPropagation
from tests import graphs, reference


def test_one_way_edges_loops_repeats_and_many_columns():
    edges = torch.cat([graphs.path(9), torch.randint(9, (2, 30))], dim=1)
    inputs = b, w = torch.randn(9, 37).double(), torch.rand(edges.size(1)).double()
    b.requires_grad_(), w.requires_grad_()
    out, expected = PoissonPropagation(tol=1e-12)(b, edges, w), reference.poisson(b, edges, w)
    assert_close(out, expected)
    assert_close(*(torch.autograd.grad(t.sin().sum(), inputs) for t in (out, expected)))


def test_an_isolated_node_gets_zero():
    out = PoissonPropagation(leak=1.0)(torch.tensor([3.0, 0, 5]), graphs.path(2))
    assert_close(out, torch.tensor([2.0, 1, 0]))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_gradients_of_any_size(scale):
    b, edges = torch.randn(20).requires_grad_(), graphs.path(20)
    out, grad = PoissonPropagation()(b, edges), torch.randn(20)
    small, plain = (torch.autograd.grad(out, b, g, True)[0] for g in (scale * grad, grad))
    assert_close(small / scale, plain, rtol=1e-2, atol=1e-2)


def test_no_iteration_is_stored():
    def saved(leak):
        sizes, w = [], torch.ones(598, requires_grad=True)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), print):
            PoissonPropagation(leak=leak)(torch.randn(300), graphs.path(300), w)
        return sum(sizes)

    assert saved(1.0) == saved(1e-4) > 0


def test_an_edge_mask_scales_the_weights():
    (edges, w), b = graphs.random_graph(9, 30), torch.randn(9, 2).double()
    layer, mask = PoissonPropagation(tol=1e-12), torch.rand_like(w).requires_grad_()
    set_masks(layer, mask, edges, apply_sigmoid=False)
    out, expected = layer(b, edges, w), reference.poisson(b, edges, w * mask)
    assert_close(out, expected)
    assert_close(*(torch.autograd.grad(t.sin().sum(), mask) for t in (out, expected)))


def test_anchors_and_a_start():
    edges, w = graphs.random_graph(9, 30)
    b, anchor = torch.randn(10, 2).double(), torch.rand(10).double()  # The last node is isolated.
    inputs = b.requires_grad_(), w.requires_grad_(), anchor.requires_grad_()
    dense = reference.dense(edges, w, 10)
    dense = (dense + dense.T) / 2
    expected = torch.linalg.solve((1.01 * dense.sum(1) + anchor).diag() - dense, b)
    out = PoissonPropagation(tol=1e-12)(b, edges, w, anchor=anchor, init=torch.randn(10, 2))
    assert_close(out, expected)
    assert_close(*(torch.autograd.grad(t.sin().sum(), inputs) for t in (out, expected)))
    assert_close(PoissonPropagation(max_iter=1)(b, edges, w, anchor=anchor, init=out), expected)


@pytest.mark.parametrize("strength", [1e2, 1e6, 1e12])
def test_strong_anchors_at_the_ends_of_a_path_give_a_ramp(strength):
    anchor, sources = torch.zeros(2, 50)
    anchor[[0, -1]] = sources[-1] = strength
    out = PoissonPropagation(leak=1e-9)(sources, graphs.path(50), anchor=anchor)
    assert_close(out, torch.linspace(0, 1, 50), atol=1e-3, rtol=0)


def test_a_poor_start_does_no_harm():
    (edges, w), b = graphs.random_graph(30, 120), torch.randn(30, 2)
    out = PoissonPropagation()(b, edges, w.float(), init=1e7 * torch.randn(30, 2))
    assert_close(out, reference.poisson(b.double(), edges, w).float(), atol=1e-2, rtol=0)


def test_bad_anchors_and_starts_are_named():
    layer, b, edges = PoissonPropagation(), torch.ones(3, 2), graphs.path(3)
    with pytest.raises(ValueError, match=r"'anchor' has a negative.* row 1"):
        layer(b, edges, anchor=torch.tensor([0, -1, 0]))
    with pytest.raises(ValueError, match=r"'init' must have shape \[3, 2\]"):
        layer(b, edges, init=torch.ones(3))
