import pytest
import torch
from torch.testing import assert_close

from pyg_ctxdiff.nn import KNNAffinity


@pytest.mark.parametrize("sigma", ["local", "mean"])
@pytest.mark.parametrize("scale", [1e-30, 1e-3, 1e3, 1e30])
def test_units_do_not_matter(sigma, scale):
    x, layer = torch.randn(50, 4), KNNAffinity(5, sigma=sigma)
    assert_close(layer(x * scale), layer(x))


def test_identical_points_get_full_weight():
    (source, target), weight = KNNAffinity(2)(torch.ones(6, 3))
    assert torch.equal(weight, torch.where((source < 3) & (target < 3), 1.0, 0.5))


def test_cosine_ignores_lengths():
    x = torch.randn(50, 4)
    unit = x / x.norm(dim=1, keepdim=True)
    assert_close(KNNAffinity(5, cosine=True)(x), KNNAffinity(5)(unit))


def test_edges_are_sorted_by_target_and_integers_give_float_weights():
    x = torch.randint(256, (50, 4), dtype=torch.uint8)
    edges, weight = KNNAffinity(5)(x)
    assert (edges[1].diff() >= 0).all()
    assert_close(weight, KNNAffinity(5)(x.float())[1])
