from functools import partial
from math import nan

import numpy as np
import pytest
import skimage
import torch
from scipy import ndimage
from skimage.segmentation import random_walker
from torch.nn.functional import pad
from torch.testing import assert_close
from torch_geometric.data import Batch

from pyg_ctxdiff.exceptions import InputWarning
from pyg_ctxdiff.models import ScribbleSegmentation
from pyg_ctxdiff.models.scribbles import pyramid
from pyg_ctxdiff.transforms import from_image, to_image
from tests import reference_scribbles as reference
from tests.contract_cases import exact_scribbles
from tests.memory import peak_bytes


@pytest.fixture(autouse=True)
def on_the_cpu():
    """The references and scikit-image are there. The contract's tests cover other devices."""
    with torch.device("cpu"):
        yield


def iou(found, truth):
    return float((found & truth).sum() / (found | truth).sum())


def balls(size, channels=1, noise=0.2, classes=2):
    """An image [C, *size] of nested balls, a few marks in each shell, and the true labels."""
    axes = torch.meshgrid([torch.linspace(-1, 1, n) for n in size], indexing="ij")
    radius = sum(axis**2 for axis in axes).sqrt()
    truth = (radius * (classes - 1) / 0.75).long().clamp(max=classes - 1) + 1
    shades = torch.randn(channels, 1).sign() * torch.arange(classes + 1)
    image = shades[:, truth] + noise * torch.randn(channels, *size)
    markers = torch.zeros_like(truth)
    for label in range(1, classes + 1):
        pixels = (truth == label).flatten().nonzero()[:, 0]
        markers.view(-1)[pixels[len(pixels) // 2 :][:6]] = label
    return image.double(), markers, truth


def segment(image, markers, spacing=None, **options):
    return ScribbleSegmentation(**options)(image[None], markers[None], spacing=spacing)[0]


@pytest.mark.parametrize(
    ("size", "channels", "classes", "spacing", "appearance"),
    [
        ((23, 31), 1, 2, None, 1),
        ((23, 31), 3, 3, None, 0),
        ((24, 30), 11, 4, (1, 1.2), 3),
        ((7, 14, 15), 2, 2, (3, 1, 1), 1),
        ((70, 71), 3, 3, None, 1),
    ],
)
@pytest.mark.parametrize("smallest", [10**4, 100])
def test_equals_its_equations(size, channels, classes, spacing, appearance, smallest, monkeypatch):
    monkeypatch.setitem(pyramid.SMALLEST, len(size), smallest)
    image, markers, _ = balls(size, channels, 0.4, classes)
    model = exact_scribbles(appearance=appearance)
    scores = model.solve(image[None], markers[None], spacing=spacing).scores[0]
    expected = reference.segment(image, markers, spacing, appearance, smallest)
    assert_close(scores, expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("spread", [0, 1], ids=["blank", "bright"])
def test_equals_its_equations_with_extreme_pixels(spread):
    image, markers, _ = balls((23, 31), 2)
    image[0, 3:6, 4:7] = 500 + spread * torch.randn(3, 3)
    scores = exact_scribbles(appearance=1).solve(image[None], markers[None]).scores[0]
    assert_close(scores, reference.segment(image, markers), atol=1e-6, rtol=0)


def test_the_default_tolerances_give_the_exact_labels():
    image, markers, _ = balls((120, 110), 3, 0.5, 3)
    exact = reference.segment(image, markers).argmax(0) + 1
    assert (segment(image.float(), markers, appearance=1) == exact).float().mean() > 0.995


def test_the_cell_from_two_strokes_beats_the_random_walker():
    image, markers = skimage.data.cell(), np.zeros((660, 550), int)
    bright = ndimage.label(ndimage.gaussian_filter(image.astype(float), 3) > 120)[0]
    truth = ndimage.binary_fill_holes(bright == bright[375, 428])
    markers[375, 410:445], markers[100, 100:300] = 2, 1
    data = from_image(image)
    found = to_image(data, ScribbleSegmentation()(data, markers)).numpy()
    peer = random_walker(image[::4, ::4], markers[3::4, ::4] + markers[::4, ::4], mode="bf")
    assert iou(found == 2, truth) > max(0.85, iou(peer == 2, truth[::4, ::4]))


@pytest.mark.parametrize(("size", "classes"), [((150, 140), 4), ((40, 44, 48), 2)])
def test_noisy_regions(size, classes):
    image, markers, truth = balls(size, classes=classes)
    found = segment(image.float(), markers)
    assert min(iou(found == c, truth == c) for c in truth.unique()) > 0.95


@pytest.mark.parametrize("appearance", [None, 1])
@pytest.mark.parametrize("side", [90, 200, 400])
def test_colours_that_mislead_under_uneven_light_are_dropped(appearance, side):
    _, markers, truth = balls((side, side))
    image = (3.0 - truth) * torch.linspace(0.25, 1, side) + 0.02 * torch.randn(1, side, side)
    assert iou(segment(image, markers, appearance=appearance) == 1, truth == 1) > 0.95


@pytest.mark.parametrize("side", [90, 200, 400])
def test_a_dab_beside_the_outline_fills_a_large_noisy_region(side):
    image, markers, truth = balls((side, side), noise=0.15)
    assert iou(segment(image.float(), markers) == 1, truth == 1) > 0.95


def test_appearance_finds_the_objects_without_a_stroke():
    image, markers = 0.05 * torch.randn(1, 40, 90), torch.zeros(40, 90, dtype=torch.long)
    image[:, 10:30, 10:30] += 1
    image[:, 10:30, 60:80] += 1
    markers[20, 15:25], markers[:, 45] = 2, 1
    for appearance, label in ((None, 2), (1, 2), (0, 1)):
        found = segment(image, markers, appearance=appearance)
        assert (found[12:28, 12:28] == 2).all()
        assert (found[12:28, 62:78] == label).all()


def test_the_units_of_the_channels_do_not_matter():
    image, markers, _ = balls((40, 50), 3, 0.5)
    scaled = image * torch.tensor([1e3, -1, 20]).view(3, 1, 1) + 7
    assert torch.equal(segment(scaled, markers), segment(image, markers))


@pytest.mark.parametrize("channels", [1, 3])
def test_a_constant_or_repeated_channel_changes_nothing(channels):
    image = torch.from_numpy(skimage.data.coffee()[::4, ::4, :channels]).movedim(-1, 0) / 255
    markers = torch.zeros(100, 150, dtype=torch.long)
    markers[5:90, 6], markers[22, 60:85], markers[80, 40:70] = 1, 2, 3
    for more in (torch.ones_like(image[:1]), image.repeat(2, 1, 1)):
        same = segment(torch.cat([image, more]), markers) == segment(image, markers)
        assert same.float().mean() > 0.995


@pytest.mark.parametrize(("row", "width"), [(300, 3), (303, 3), (302, 5)])
def test_a_thin_line_is_followed_beyond_its_stroke(row, width):
    truth, markers = torch.zeros(2, 600, 600, dtype=torch.long)
    truth[row : row + width, 50:550] = 1
    markers[row + 1, 100:200], markers[100::400, 100:500] = 2, 1
    assert iou(segment(truth + 0.05 * torch.randn(1, 600, 600), markers) == 2, truth == 1) > 0.95


def test_big_endian_markers_and_a_forgotten_channel_axis():
    image, markers, _ = balls((12, 14), 3)
    found = ScribbleSegmentation()(image[None], markers.numpy().astype(">u2"))
    assert torch.equal(found[0], segment(image, markers))
    with pytest.raises(ValueError, match=r"or \[3, 12, 14\].*'channel_axis'"):
        ScribbleSegmentation()(from_image(image), markers)


def test_marks_keep_their_values_and_scores_sum_to_one():
    image, markers, truth = balls((110, 105), classes=3)
    markers[0, 0] = 1  # Against its colour.
    values = torch.tensor([0, 700, 3, 41])
    result = ScribbleSegmentation().solve(image[None], values[markers].numpy())
    assert result.classes.tolist() == [3, 41, 700]
    assert torch.equal(result.labels[0][markers > 0], values[markers][markers > 0])
    assert torch.equal(result.labels, result.classes[result.scores.argmax(1)])
    assert_close(result.scores.sum(1), torch.ones_like(result.scores[:, 0]))
    assert result.scores.min() >= 0
    assert (result.labels[0] == values[truth]).float().mean() > 0.97


@pytest.mark.parametrize("appearance", [None, 1])
def test_a_batch_of_several_sizes_and_classes_equals_its_images_alone(appearance, monkeypatch):
    monkeypatch.setitem(pyramid.SMALLEST, 2, 300)
    scenes = [balls(size, 2, 0.4, k) for size, k in (((20, 30), 2), ((15, 12), 3), ((20, 30), 3))]
    batch = Batch.from_data_list([from_image(x, m, channel_axis=0) for x, m, _ in scenes])
    model = exact_scribbles(appearance=appearance)
    result = model.solve(batch, batch.y)
    for found, (x, m, _) in zip(
        to_image(batch, result.scores, channel_axis=0), scenes, strict=True
    ):
        expected = model.predict_proba(x[None], m[None])[0]
        assert_close(found[: len(expected)], expected, atol=1e-6, rtol=0)
        assert found[len(expected) :].sum() < 1e-6


@pytest.mark.parametrize("label", [2, 3])
def test_a_warm_start_gives_the_result_of_a_cold_one(label):
    image, markers, _ = balls((120, 100), 3, 0.5)
    model = exact_scribbles()
    first = model.solve(image[None], markers[None])
    before = first.scores.clone()
    markers[50, 40:60] = label
    warm, cold = (model.solve(image[None], markers[None], init=init) for init in (first, None))
    assert_close(warm.scores, cold.scores, atol=1e-6, rtol=0)
    assert torch.equal(first.scores, before)
    assert not torch.equal(warm.labels, first.labels)


def test_a_start_for_another_image_is_refused():
    image, markers, _ = balls((12, 14))
    solve = partial(ScribbleSegmentation().solve, image[None], markers[None])
    first = solve()
    with pytest.raises(TypeError, match="'init' must be a result"):
        solve(init=first.labels)
    with pytest.raises(ValueError, match="another 'spacing'"):
        solve(init=first, spacing=(1, 2))
    image[0, 3, 3] += 1
    with pytest.raises(ValueError, match="other images"):
        solve(init=first)


def test_a_constant_image_is_split_midway():
    markers = torch.zeros(5, 20, dtype=torch.long)
    markers[:, 0], markers[:, -1] = 1, 2
    assert (segment(torch.ones(3, 5, 20), markers) == 1 + (torch.arange(20) >= 10)).all()


def test_a_fully_marked_image_is_returned():
    markers = torch.randint(1, 4, (110, 100))
    assert torch.equal(segment(torch.rand(1, 110, 100), markers), markers)


def test_one_class_warns():
    image, markers, _ = balls((12, 14))
    with pytest.warns(InputWarning, match="mark the background"):
        assert (segment(image, markers == 1) == 1).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: -m, "no pixel of image 0"),
        (lambda m: m / 2, "whole numbers"),
        (lambda m: m[:, 1:], r"shape \[2, 12, 14\]"),
        (lambda m: m * torch.tensor([1, 0]).view(2, 1, 1), "no pixel of image 1"),
    ],
)
def test_bad_markers(change, message):
    image, markers, _ = balls((12, 14))
    with pytest.raises(ValueError, match=message):
        ScribbleSegmentation()(torch.stack([image] * 2), change(torch.stack([markers] * 2)))


@pytest.mark.parametrize("appearance", [None, 0, 1])
@pytest.mark.parametrize(("size", "frame"), [((40, 50), (3, 9, 0, 7)), ((8, 12, 14), (0, 5))])
def test_leaving_out_a_frame_equals_cropping(size, frame, appearance):
    image, markers, _ = balls(size, 3, 0.5)
    solve = partial(
        exact_scribbles(appearance=appearance).solve, pad(image, frame, value=nan)[None]
    )
    expected = exact_scribbles(appearance=appearance).solve(image[None], markers[None])
    negative = pad(markers, frame, value=-3)[None]
    by_marker, by_mask = solve(negative), solve(negative.abs(), mask=negative >= 0)
    for result, label in ((by_marker, -3), (by_mask, 0)):
        assert_close(result.scores, pad(expected.scores, frame), atol=1e-6, rtol=0)
        assert torch.equal(result.labels, pad(expected.labels, frame, value=label))
        assert result.classes.tolist() == [1, 2]


@pytest.mark.parametrize("appearance", [None, 1])
def test_pixels_that_are_left_out_affect_nothing(appearance, monkeypatch):
    monkeypatch.setitem(pyramid.SMALLEST, 2, 300)
    image, markers, truth = balls((70, 75), 2)
    images, markers = image.expand(2, -1, -1, -1), markers.expand(2, -1, -1)
    mask = torch.rand(2, 70, 75) < torch.tensor([0.8, 1])[:, None, None]
    model = exact_scribbles(appearance=appearance)
    solve = partial(model.solve, markers=markers, mask=mask.numpy())
    first, second = (solve(images.where(mask[:, None], value)) for value in (nan, 1e9))
    assert torch.equal(first.scores, second.scores)
    assert_close(first.scores.sum(1), mask.double())
    assert (first.labels[0] == truth * mask[0]).float().mean() > 0.99
    assert_close(first.scores[1:], model.predict_proba(images[1:], markers[1:]), atol=1e-6, rtol=0)
    with pytest.raises(ValueError, match="NaN or infinite value at a pixel that neither"):
        solve(images.where(~mask[:, None], nan))


@pytest.mark.parametrize("wall", [40, 41, 43])
def test_no_class_crosses_a_thin_wall_by_spreading(wall):
    markers = torch.zeros(220, 230, dtype=torch.long)
    markers[100:120, 30], markers[100:120, 190], markers[:, [wall, 200]] = 1, 2, -1
    expected = torch.tensor([1] * wall + [-1] + [2] * (199 - wall) + [-1] + [0] * 29)
    found = segment(torch.rand(1, 220, 230), markers, appearance=0)
    assert torch.equal(found, expected.expand_as(found))


def test_a_warm_start_after_more_pixels_are_left_out():
    image, markers, _ = balls((30, 34))
    solve = partial(exact_scribbles().solve, image[None], markers[None])
    first = solve()
    markers[:3] = -1
    assert torch.equal(solve(init=first).scores, solve().scores)


def test_an_image_given_as_markers_is_refused_before_memory_runs_out():
    with pytest.raises(ValueError, match="39999 classes"):
        segment(torch.rand(1, 200, 200), torch.arange(200**2).view(200, 200))


def test_memory_is_linear():
    scenes = [balls((side, side)) for side in (16, 128, 512)]
    peaks = [peak_bytes(partial(segment, x, m), torch.device("cpu")) for x, m, _ in scenes]
    assert peaks[2] / peaks[1] < 16**1.15


@pytest.mark.parametrize(("size", "channels"), [((9, 11), 3), ((4, 5, 6), 1), ((101, 103), 2)])
def test_from_image_gives_the_same_weights(size, channels):
    image, levels = balls(size, channels)[0], list(reference.pyramid(size, [1] * len(size), 10**4))
    data = from_image(image, channel_axis=0, contrast=True)
    expected = reference.weights(reference.features(image, levels)[0], np.ones(len(size)))
    assert data.num_edges == expected.nnz
    assert_close(data.edge_weight, torch.tensor(expected[tuple(data.edge_index.numpy())]))
