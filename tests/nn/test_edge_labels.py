import pytest
import torch
from torch.nn import Identity, Linear
from torch.testing import assert_close

from pyg_ctxdiff.graph import complete_graph
from pyg_ctxdiff.nn import EdgeLabelUpdate, EdgeNormalizedConv
from tests import reference_few_shot


def test_the_edge_update_by_hand():
    """Into node 0, s is (¾, ½): so ē₁ = (.6, .4) and ē₂ = (⅓, ⅔)."""
    layer = EdgeLabelUpdate(1, nn=lambda difference: difference)
    x, edges = torch.tensor([[1.0], [3.0], [1.0]]).log(), torch.tensor([[1, 2], [0, 0]])
    same = torch.tensor([0.6 / (0.6 + 1 / 3), 0.4 / (0.4 + 2 / 3)])
    assert_close(layer(x, edges, torch.full((2, 2), 0.5)), torch.stack([same, 1 - same], dim=1))


def test_logits_far_below_zero_still_tell_edges_apart():
    """s is in the ratio 3 : 1, so ē₁ = (¾, ¼), beside ē₂ = (½, ½)."""
    layer = EdgeLabelUpdate(1, nn=lambda difference: difference - 200)
    x, edges = torch.tensor([[1.0], [3.0], [1.0]]).log(), torch.tensor([[1, 2], [0, 0]])
    assert_close(layer(x, edges, torch.full((2, 2), 0.5))[:, 0], torch.tensor([0.6, 1 / 3]))


def test_one_way_edges_and_loops_equal_the_equations():
    x, edges = torch.randn(9, 4), (torch.rand(9, 9) < 0.4).nonzero().T
    inputs = x, edges, torch.rand(edges.size(1), 2)
    update, conv = EdgeLabelUpdate(4), EdgeNormalizedConv(Linear(8, 3), root=False)
    assert_close(update(*inputs), reference_few_shot.edges(update, *inputs))
    assert_close(conv(*inputs), reference_few_shot.nodes(conv, *inputs))


@pytest.mark.parametrize("label", [(0.0, 0.0), (1.0, 0.0), (0.0, 1.0)], ids=str)
def test_an_empty_channel_stays_empty(label):
    x, edges = 1e3 * torch.randn(4, 3).requires_grad_(), complete_graph(torch.zeros(4).long())
    labels = torch.tensor([label] * 12, requires_grad=True)
    out = EdgeLabelUpdate(3)(x, edges, labels)
    means = EdgeNormalizedConv(Identity(), root=False)(x, edges, labels)
    others = (x.sum(0) - x) / 3
    assert_close(out, labels)
    assert_close(means, torch.cat([share * others for share in label], dim=1), atol=1e-3, rtol=0)
    assert all(
        g.isfinite().all() for g in torch.autograd.grad(out.sum() + means.sum(), (x, labels))
    )


def test_errors():
    x, edges = torch.randn(2, 3), torch.tensor([[0], [1]])
    with pytest.raises(ValueError, match="one logit per row"):
        EdgeLabelUpdate(3, nn=Identity())(x, edges, torch.ones(1, 2))
    with pytest.raises(TypeError, match="'nn' must be a module"):
        EdgeNormalizedConv(16)
