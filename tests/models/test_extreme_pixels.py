"""Saturated, dead and no-data pixels set the scale of no image model."""

import numpy as np
import pytest
import skimage
import torch
from scipy import ndimage
from torch.nn.functional import pad
from torch.testing import assert_close

from pyg_ctxdiff.models import ChanVese, ScribbleSegmentation
from pyg_ctxdiff.transforms import from_image
from tests.models.test_chan_vese import ball, iou, noisy
from tests.models.test_chan_vese_options import predict, three

FAULTS = {
    "block": [(np.s_[50:52, 50:52], 65535)],
    "dead": [(np.s_[10:18, 40:48], -9999)],
    "several": [(np.s_[5:13, 5:13], 65535), (np.s_[28:32, 30:34], 4095), (np.s_[55:, 9], -1e30)],
    "lines": [(np.s_[33], 65535), (np.s_[:, 36], 65535)],
}
faults = pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
frames = pytest.mark.parametrize(
    ("frame", "value"),
    [((1, 0), -9999), ((0, 12), -9999), ((6, 6, 6, 6), 1e30), ((0, 0, 300, 0), 65535)],
)


@pytest.fixture(autouse=True)
def on_the_cpu():
    with torch.device("cpu"):
        yield


@pytest.fixture
def disc():
    return ball((64, 64), (30, 34), 15)


@pytest.fixture
def markers():
    markers = torch.zeros(64, 64, dtype=torch.long)
    markers[30, 26:42], markers[3, 15:55] = 2, 1
    return markers


def coins():
    return torch.tensor(skimage.data.coins()).float()


def spoil(image, fault):
    image = image.clone()
    for place, value in fault:
        image[place] = value
    return image


def segment(image, markers, **options):
    return ScribbleSegmentation(**options)(image[None, None], markers[None])[0]


def test_a_saturated_block_leaves_the_coins_as_they_are():
    assert torch.equal(predict(spoil(coins(), FAULTS["block"])), predict(coins()))


@faults
@pytest.mark.parametrize("options", [{}, {"window": 100}, {"num_regions": 3}], ids=str)
def test_faults_in_the_coins(fault, options):
    image = coins()[:160, :200]
    same = predict(spoil(image, fault), **options) == predict(image, **options)
    assert same.float().mean() > 0.99


@faults
def test_faults_in_one_channel(fault, disc, markers):
    image = noisy(disc.expand(3, -1, -1), 0.2)
    image[1] = spoil(image[1], fault)
    assert iou(ChanVese().predict(image[None])[0] > 0, disc) > 0.98
    assert iou(ScribbleSegmentation()(image[None], markers)[0] == 2, disc) > 0.98


def test_hot_pixels_of_all_values_bridge_no_gap():
    image = coins()
    image[50:58, 50:58] = torch.linspace(300, 65535, 64).view(8, 8).sqrt() * 17
    image[100:104, 50:54] = torch.logspace(3.7, 4.8, 16).view(4, 4)
    assert iou(predict(image) > 0, predict(coins()) > 0) > 0.97


def test_a_strip_of_no_data_beside_heights_in_metres():
    heights = 12 * coins()
    assert torch.equal(predict(pad(heights, (40, 0), value=-9999)), pad(predict(heights), (40, 0)))


def test_a_white_ground_stays_a_region():
    labels = three((64, 64))
    assert torch.equal(predict((20.0 * labels).where(labels > 0, 200)) > 0, labels > 0)


def test_no_data_of_three_values(disc):
    image = noisy(disc, 0.2)
    framed = pad(
        pad(pad(image, (9, 0), value=-9999), (0, 9), value=65535), (0, 0, 0, 9), value=1e30
    )
    assert torch.equal(predict(framed), pad(predict(image), (9, 9, 0, 9)))


def test_a_saturated_block_in_a_blurred_scene():
    image = torch.tensor(ndimage.gaussian_filter(torch.randn(96, 96).numpy(), 3))
    assert iou(predict(spoil(image, FAULTS["block"])) > 0, predict(image) > 0) > 0.98


def test_faults_in_a_volume():
    truth = ball((24, 24, 24), (12, 12, 12), 7)
    image = spoil(noisy(truth, 0.1), [(np.s_[2:5, 2:5, 2:5], 65535), (np.s_[-2:], -9999)])
    markers = spoil(torch.zeros_like(truth).long(), [(np.s_[12, 12, 9:15], 2), (np.s_[9, 1], 1)])
    assert iou(predict(image) > 0, truth) > 0.97
    assert iou(segment(image, markers) == 2, truth) > 0.97


@frames
@pytest.mark.parametrize("noise", [0, 0.3])
def test_a_contour_beside_no_data_is_that_of_the_cropped_image(frame, value, noise, disc):
    image = noisy(disc, noise)
    assert torch.equal(predict(pad(image, frame, value=value)), pad(predict(image), frame))


def test_each_image_of_a_batch_is_screened_by_itself(disc):
    images = noisy(disc.expand(4, -1, -1), 0.2).double()
    images[1, :, :9], images[2, 5:9, 5:9], images[3] = -9999, 65535, 1e5 * images[3]
    mask = torch.rand(4, 64, 64) < 0.95
    phi = ChanVese()(images[:, None], mask=mask)
    alone = [ChanVese()(x[None, None], mask=m) for x, m in zip(images, mask, strict=True)]
    assert_close(phi, torch.cat(alone))
    assert iou(phi > 0, disc & mask) > 0.98


def test_the_largest_floats_as_no_data(disc):
    for dtype in (torch.float32, torch.float64):
        image, most = noisy(disc, 0.1).to(dtype), torch.finfo(dtype).max
        image[:6], image[-6:] = -most, most
        assert torch.equal(predict(image) > 0, disc)


def test_a_very_bright_object_is_found_with_the_dim_ones(disc):
    bright = ball((64, 64), (8, 8), 4)
    assert torch.equal(predict(noisy(disc + 1000 * bright, 0.1)) > 0, disc | bright)


def test_no_data_takes_a_region_that_is_spare(disc):
    image = pad(noisy(disc, 0.1), (9, 0), value=1e30)
    assert torch.equal(predict(image, num_regions=3), pad(disc.long(), (9, 0), value=2))


def test_a_black_ground_stays_a_region():
    labels = three((64, 64))
    assert torch.equal(predict((labels > 0) * (100.0 + labels)) > 0, labels > 0)


@pytest.mark.parametrize(
    "ground",
    [
        torch.zeros,
        torch.randn,
        lambda size: torch.tensor(7 * ndimage.gaussian_filter(torch.randn(size).numpy(), 2)),
        lambda size: torch.poisson(torch.full(size, 0.1)),
        lambda size: torch.linspace(0, 5, size[1]).expand(size),
    ],
    ids=["plain", "noise", "grain", "counts", "ramp"],
)
def test_a_small_object_is_the_scene_where_there_is_no_other(ground):
    truth = spoil(torch.zeros(128, 128, dtype=torch.bool), [(np.s_[40:44, 40:44], True)])
    image = ground(truth.shape).masked_fill(truth, 200)
    assert torch.equal(predict(image) > 0, truth)
    assert torch.equal(predict(spoil(image, FAULTS["block"])) > 0, truth)


def test_a_small_blurred_object_keeps_its_size():
    radius = torch.hypot(*(torch.tensor(np.indices((128, 128))) - 60.0))
    found = predict(noisy(1000 * (-(radius**2) / 18).exp(), 1)) > 0
    assert found[radius < 3.5].all()
    assert not found[radius > 5.5].any()


@frames
@pytest.mark.parametrize("label", [0, 1, 3])
def test_strokes_beside_no_data(frame, value, label, disc, markers):
    image, strip = noisy(disc, 0.15), pad(torch.zeros_like(disc), frame, value=True)
    strokes = pad(markers, frame)
    strokes[tuple(strip.nonzero()[:10].T)] = label
    found = segment(pad(image, frame, value=value), strokes)
    assert iou(found == 2, pad(disc, frame)) > 0.995
    assert (found[strip] == (label or 1)).all()


def test_no_data_that_cuts_off_a_part_without_strokes(disc, markers):
    image = spoil(noisy(disc, 0.1), [(np.s_[50:60], -9999)])
    assert torch.equal(
        segment(image, 3 * (markers == 1) + (markers == 2), appearance=0), 3 - 2 * disc
    )


def test_strokes_on_no_data_alone(disc):
    image = spoil(noisy(disc, 0.1), [(np.s_[:6], -9999), (np.s_[-6:], 65535)])
    found = segment(image, spoil(torch.zeros_like(disc).long(), [(0, 1), (-1, 2)]))
    assert (found[:7] == 1).all()
    assert (found[-7:] == 2).all()


def test_a_stroke_on_a_saturated_spot_finds_the_others(disc, markers):
    spots = ball((64, 64), (55, 8), 3) | ball((64, 64), (55, 55), 3)
    markers[55, 7:10] = 3
    found = segment(noisy(disc, 0.1).masked_fill(spots, 65535), markers)
    assert torch.equal(found, 1 + disc + 2 * spots)


def test_edge_weights_are_those_without_the_extremes(disc):
    image = noisy(disc, 0.1).double()
    expected = from_image(image, contrast=True).edge_weight
    blocked = from_image(spoil(image, FAULTS["block"]), contrast=True).edge_weight
    assert (blocked - expected).abs().quantile(0.99) < 0.01

    framed = from_image(pad(image, (0, 9), value=-9999), contrast=True)
    ends = (framed.x[framed.edge_index, 0] == -9999).sum(0)
    assert_close(framed.edge_weight[ends == 0], expected)
    assert framed.edge_weight[ends == 1].max() < 1e-4
    assert framed.edge_weight[ends == 2].min() > 0.99
