"""The read-out of ScribbleSegmentation: its facts against other libraries, and what it decides."""

import networkx as nx
import numpy as np
import pytest
import skimage
import torch
from scipy import ndimage
from scipy.spatial.distance import cdist
from torch.testing import assert_close
from torch_geometric.utils import to_dense_adj

from pyg_ctxdiff.models import ScribbleSegmentation
from pyg_ctxdiff.models.contour.stack import Stack
from pyg_ctxdiff.models.scribbles.readout import facts, reading
from pyg_ctxdiff.models.scribbles.readout.network import WIDTH, Block
from pyg_ctxdiff.models.scribbles.scene import Scene
from tests.models.test_scribbles import balls, iou, on_the_cpu, segment  # noqa: F401


def view_of(image, spacing=(1, 1)):
    return Scene.of(image[None], Stack(image.shape[1:], spacing)).of_image(0)[2]


def test_a_hop_joins_pixels_that_lie_its_reach_apart():
    view = view_of(torch.randn(2, 9, 11).double(), spacing=(2, 1))
    places = np.indices((9, 11)).reshape(2, -1).T * [2, 1]
    along_an_axis = (cdist(places, places, "chebyshev") == 4) & (cdist(places, places) == 4)
    hop = view.hops[4]
    lengths, squares = (
        to_dense_adj(hop.graph.edge_index, edge_attr=values)[0]
        for values in (hop.length, hop.sqdist["color"])
    )
    np.testing.assert_allclose(lengths, 4 * along_an_axis)
    np.testing.assert_allclose(squares, cdist(view.color, view.color) ** 2 * along_an_axis)


def test_distances_are_those_of_networkx():
    view, marked = view_of(torch.randn(1, 6, 7).double()), torch.eye(42).double()[:, [3, 30]]
    marked[40, 0], near = 1, view.hops[1]
    costs = torch.rand(2, near.graph.num_edges).double()
    found = facts.distances(view, marked, costs)
    for k, starts in enumerate(({3, 40}, {30})):
        graph = nx.DiGraph()
        graph.add_weighted_edges_from(
            zip(*near.graph.edge_index.tolist(), costs[k].tolist(), strict=True)
        )
        lengths = nx.multi_source_dijkstra_path_length(graph, starts)
        np.testing.assert_allclose(found[:, k], [lengths[node] for node in range(42)])


@pytest.mark.parametrize("count", [2, 4])
def test_the_best_rival(count):
    scores = torch.randint(5, (30, count)).float()
    others = (np.delete(scores.numpy(), k, 1).max(1) for k in range(count))
    np.testing.assert_array_equal(facts.best_rival(scores).T, list(others))


@pytest.mark.parametrize("fuse", [True, False])
def test_a_block_equals_its_equation(fuse):
    hop, block = view_of(torch.randn(1, 5, 6).double()).hops[2], Block(fuse).double()
    h, w = torch.randn(30, 3, WIDTH).double(), torch.rand_like(hop.length)
    dense = to_dense_adj(hop.graph.edge_index, edge_attr=w)[0].T
    flux = torch.einsum("ij,jkc->ikc", dense.sum(1).diag() - dense, h)
    assert_close(block(h, hop.graph, w), h + block.out((block.own(h) + block.others(flux)).relu()))


def test_neither_the_order_of_the_classes_nor_the_size_of_a_block_matters(monkeypatch):
    image, markers, _ = balls((110, 104), 2, 0.5, classes=3)
    expected = ScribbleSegmentation().predict_proba(image[None], markers[None])
    monkeypatch.setattr(reading, "_AT_A_TIME", 1000)
    found = ScribbleSegmentation().predict_proba(image[None], ((4 - markers) % 4)[None])
    assert_close(found.flip(1), expected, atol=1e-3, rtol=0)


def test_predict_is_the_call():
    image, markers, truth = balls((30, 34))
    labels = ScribbleSegmentation().predict(image[None], markers[None], mask=truth[None] > 0)
    assert torch.equal(labels[0], segment(image, markers))
    assert (labels[0] == truth).float().mean() > 0.97


def test_textures_of_one_mean_and_deviation_are_told_apart():
    """Only the upper two of four squares are marked, so nearness cannot tell."""
    truth = torch.tensor([[1, 2], [2, 1]]).kron(torch.ones(64, 64, dtype=torch.long))
    brick, grass = (
        torch.tensor(t[:256:2, :256:2]).float()
        for t in (skimage.data.brick(), skimage.data.grass())
    )
    brick, grass = ((t - t.mean()) / t.std() for t in (brick, grass))
    markers = torch.zeros_like(truth)
    markers[30, 8:56], markers[30, 72:120] = 1, 2
    image = brick.where(truth == 1, grass)[None]
    by_texture, by_colour = (
        iou(segment(image, markers, appearance=a) == 1, truth == 1) for a in (None, 1)
    )
    assert by_texture > max(0.8, by_colour + 0.1)


def test_an_object_does_not_leak_into_ground_of_its_colour():
    """A roof that casts a shadow, on soil that has its colour in places."""
    soil = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(64, 64)), 5)
    roof, markers = torch.zeros(2, 64, 64, dtype=torch.long)
    roof[22:42, 20:44], markers[29:35, 27:37] = 1, 2
    markers[[2, -3], 2:-2] = markers[2:-2, [2, -3]] = 1
    image = torch.tensor(soil / soil.std())
    image[21:44, 19:46] -= 2
    image = image.where(roof == 0, 1) + 0.15 * torch.randn(1, 64, 64)
    assert iou(segment(image, markers) == 2, roof == 1) > 0.85


def test_the_scores_are_chances():
    tops, rights = [], []
    for noise in (0.3, 0.6, 0.6, 1, 1, 1.5):
        image, markers, truth = balls((48, 48), noise=noise)
        markers[24, 14:34], markers[3, 3:45] = 1, 2
        top, index = ScribbleSegmentation().predict_proba(image[None], markers[None])[0].max(0)
        tops.append(top)
        rights.append((index + 1 == truth).double())
    top, right = torch.stack(tops), torch.stack(rights)
    assert right[top > 0.95].mean() > 0.95
    assert right[top < 0.7].mean() < 0.8


@pytest.mark.parametrize("size", [(1, 200), (2, 6000), (8, 3000)])
def test_a_step_in_a_long_strip(size):
    truth, markers = torch.ones(size).long(), torch.zeros(size).long()
    truth[:, : size[1] // 3], markers[0, 0], markers[-1, -1], markers[0, 5] = 2, 2, 1, -1
    found = segment(truth + 0.1 * torch.randn(1, *size), markers)
    assert (found == truth).float().mean() > 0.98


def test_a_stroke_rejects_a_like_object_with_its_rim():
    image, markers = torch.zeros(1, 256, 256), torch.zeros(256, 256, dtype=torch.long)
    first, second = (skimage.draw.disk((128, column), 42) for column in (64, 192))
    image[0][first] = image[0][second] = 1
    markers[2], markers[128, 59:69], markers[128, 187:197] = 1, 2, 1
    found = segment(image, markers)
    assert (found[first] == 2).float().mean() > 0.99
    assert (found[:, 128:] == 2).sum() < 20


def test_a_class_whose_only_stroke_is_on_a_tiny_island_of_the_mask():
    """The island shares its block of the smallest copy with the part around it."""
    image, markers, truth = balls((256, 256), noise=0.05)
    mask = torch.ones_like(truth, dtype=torch.bool)
    mask[0] = mask[:2, :2] = False
    mask[0, 0], markers[0, 0], image[0, 0, 0] = True, 3, 0
    result = ScribbleSegmentation().solve(image[None], markers[None], mask=mask[None])
    assert result.labels[0, 0, 0] == 3
    assert (result.labels[0] == truth)[mask].float().mean() > 0.98
    assert_close(result.scores[0].sum(0), mask.double())
