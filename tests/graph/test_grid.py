import pytest
import torch

from pyg_ctxdiff.graph import grid_graph
from tests.reference_contour import grid


@pytest.mark.parametrize("size", [(1, 1), (1, 4), (3, 5), (2, 3, 4), (3, 1, 2)])
def test_pixels_one_step_apart_are_joined(size):
    assert torch.equal(grid_graph(size), grid(*size))


def test_images_follow_one_another():
    pair = torch.cat([grid(2, 3), grid(4, 2) + 6], dim=1)
    edges = grid_graph(torch.tensor([[2, 3], [4, 2]]), batch_size=2)
    assert torch.equal(edges, torch.cat([pair, pair + 14], dim=1))


@pytest.mark.parametrize("shape", [(4,), (2, 0), (2, 2, 2, 2), (2, 2.5)])
def test_a_bad_shape_is_named(shape):
    with pytest.raises((TypeError, ValueError), match="'shape'"):
        grid_graph(shape)
