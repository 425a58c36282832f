import pytest
import torch
from torch.testing import assert_close

from pyg_ctxdiff.graph import approximate_neighbors
from pyg_ctxdiff.nn import KNNAffinity

pytest.importorskip("faiss")


def true_lists(x, k):
    return torch.cdist(x.double(), x.double()).topk(k + 1, largest=False).indices


@pytest.mark.parametrize(("wanted", "cosine"), [(0.6, False), (0.95, False), (0.9, True)])
def test_the_reported_recall_is_the_true_one_and_near_the_aim(wanted, cosine):
    x = torch.randn(4000, 12).double() * 1e-30 + (not cosine) * 1e-21
    lists, recall = approximate_neighbors(x, 8, recall=wanted, cosine=cosine)
    true = true_lists(x / x.norm(dim=1, keepdim=True) if cosine else x - x.mean(0), 8)[:, 1:]
    assert recall == pytest.approx(
        (lists[:, None] == true[..., None]).sum().item() / 32e3, abs=0.02
    )
    assert wanted - 0.02 < recall < min(wanted + 0.15, 1)


@pytest.mark.parametrize("fill", [1e10, 1e30])
def test_a_huge_row_spoils_no_other(fill):
    x = torch.randn(1500, 8)
    lists, _ = approximate_neighbors(torch.cat([x, torch.full((1, 8), fill)]), 8)
    assert (lists[:-1, None] == true_lists(x, 8)[..., None]).sum() / 12e3 > 0.93


@pytest.mark.parametrize("n", [0, 1, 3, 200])
def test_copies_of_a_point_list_each_other_but_not_themselves(n):
    lists, recall = approximate_neighbors(torch.ones(n, 2), 4)
    assert (lists.shape, recall) == ((n, min(4, max(n - 1, 0))), 1)
    assert ((lists >= 0) & (lists != torch.arange(n)[:, None])).all()


@pytest.mark.parametrize("sigma", ["local", "mean", 2.0])
def test_ready_lists_give_the_graph_of_the_search(sigma):
    x, layer = torch.randn(60, 5), KNNAffinity(4, sigma=sigma)
    lists = true_lists(x, 6)
    untidy = torch.cat([lists[:, [3, 0, 1, 3]], torch.full((60, 1), -1), lists[:, 2:]], dim=1)
    assert_close(layer(x, neighbors=untidy.int()), layer(x))


def test_bad_input_is_named():
    x, lists = torch.randn(4, 2), torch.tensor([[1], [0], [3], [0]])
    with pytest.raises(ValueError, match="'recall' must be at most 1"):
        approximate_neighbors(x, 2, recall=95)
    with pytest.raises(ValueError, match="out of range for 4 points"):
        KNNAffinity()(x, neighbors=lists + 1)
    with pytest.raises(ValueError, match=r"must have shape \[4, k\]"):
        KNNAffinity()(x, neighbors=lists.T)
    with pytest.raises(ValueError, match="different graphs"):
        KNNAffinity()(x, torch.tensor([0, 0, 1, 1]), neighbors=lists)
