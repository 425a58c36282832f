"""`window`, `num_regions`, `mask`, `spacing` and `predict`, alone and together."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.nn.functional import pad
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from pyg_ctxdiff.models import ChanVese
from pyg_ctxdiff.transforms import from_image, to_image
from tests import reference_contour
from tests.models.test_chan_vese import ball, iou, noisy

MODELS = {
    "plain": {"geodesic": True},
    "window": {"window": 12},
    "three": {"num_regions": 3},
    "all": {"window": 12, "num_regions": 3, "geodesic": True},
}
models = pytest.mark.parametrize("options", MODELS.values(), ids=MODELS)


def three(size):
    """The labels of two balls that overlap."""
    left, right = ([n // 2 for n in size[:-1]] + [k * size[-1] // 8] for k in (3, 5))
    return ball(size, left, size[-1] / 4).long().masked_fill(ball(size, right, size[-1] / 4), 2)


def scenes(count, size, noise=0.3):
    """Images of `three` in two channels, in float64."""
    colours = torch.tensor([[0, 1, 2], [0, -0.5, 0.5]], dtype=torch.float64)
    return noisy(colours[:, three(size)].expand(count, -1, *size), noise)


def ramp(size):
    return torch.linspace(0.25, 1, size[-1]).expand(size)


def predict(image, mask=None, spacing=None, **options):
    return ChanVese(**options).predict(image[None, None], None, mask, spacing)[0]


def sample_image(name):
    return getattr(pytest.importorskip("skimage.data"), name)()


@pytest.mark.slow
@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize(
    ("size", "spacing", "options"),
    [
        ((13, 18), (2, 3), {"geodesic": True, "lambda1": 2}),
        ((13, 18), None, {"window": 11}),
        ((13, 18), None, {"num_regions": 3}),
        ((4, 9, 14), (3, 1, 1), {"window": 24, "num_regions": 3}),
        ((4, 7, 12), (3, 1, 1), {"window": 9, "num_regions": 3}),
    ],
    ids=["spacing", "window", "three", "all", "a region empties"],
)
def test_values_and_gradients_follow_the_guide(size, spacing, options, fuse, backend):
    data = from_image(scenes(1, size)[0, :1], channel_axis=0)
    x, options = data.x.requires_grad_(), options | {"num_steps": 7}
    expected = reference_contour.chan_vese(x, data.grid_shape, spacing=spacing, **options)
    phi = ChanVese(tol=0, fuse=fuse, **options)(data, spacing=spacing)
    assert_close(phi, expected)
    if "geodesic" not in options:  # The reference takes its edges from SciPy.
        weights = torch.randn_like(phi)
        grads = [torch.autograd.grad(out, x, weights)[0] for out in (phi, expected)]
        assert grads[0].any()
        assert_close(*grads)


def test_colours_follow_the_guide():
    data, options = from_image(scenes(1, (13, 18))[0], channel_axis=0), MODELS["all"]
    expected = reference_contour.chan_vese(data.x, data.grid_shape, **options)
    assert_close(ChanVese(num_steps=3, tol=0, **options)(data), expected)


@pytest.mark.parametrize(("inside", "outside"), [(1, 0.5), (0.5, 1)])
def test_a_disc_under_a_fourfold_ramp(inside, outside):
    disc = ball((96, 96), (44, 50), 26)
    image = noisy(torch.where(disc, inside, outside) * ramp(disc.shape), 0.05)
    assert iou(predict(image) > 0, disc) < 0.6
    for window in (32, 64, 1000):
        assert iou(predict(image, window=window) > 0, disc) > 0.98


@pytest.mark.parametrize("window", [25, 50])
def test_the_text_of_a_page_in_shadow(window):
    page = sample_image("page")
    ink = torch.tensor(page < 0.7 * ndimage.grey_closing(page, 15))  # Much darker than its paper.
    assert iou(predict(torch.tensor(page)) > 0, ink) < 0.4
    assert iou(predict(torch.tensor(page), window=window) > 0, ink) > 0.7


@pytest.mark.parametrize("window", [100, 150, 1000])
def test_all_24_coins_and_nothing_else(window):
    found = predict(torch.tensor(sample_image("coins")), window=window).cpu().numpy()
    areas = np.bincount(ndimage.label(found)[0].ravel())[1:]
    assert ((areas > 1000) & (areas < 3300)).sum() == 24
    assert areas[areas <= 1000].sum() < 100


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1], [1, 2, 0]])
def test_three_noisy_regions_are_numbered_from_dark_to_bright(order):
    truth = torch.tensor(order)[three((96, 96))]
    labels = predict(noisy(truth, 0.5), num_regions=3)
    assert min(iou(labels == k, truth == k) for k in range(3)) > 0.95


def test_three_regions_under_a_ramp():
    truth = three((96, 96))
    labels = predict(noisy((1 + truth) * ramp(truth.shape), 0.05), num_regions=3, window=64)
    assert min(iou(labels == k, truth == k) for k in range(3)) > 0.95


def test_a_start_numbers_colours_of_equal_brightness():
    truth = three((48, 48))
    image, start = noisy(torch.eye(3)[:, truth])[None], (2 - truth).roll(3, 0)[None]
    assert (ChanVese(num_regions=3).predict(image, start) == 2 - truth).float().mean() > 0.99


def test_regions_that_are_not_there_stay_empty_and_come_last():
    disc = ball((20, 20), (9, 9), 5)
    assert torch.equal(predict(disc.float(), num_regions=4), disc.long())
    assert not predict(torch.ones(5, 6), num_regions=4, window=4).any()


def test_predict_reads_the_result_of_forward():
    image = scenes(2, (12, 16))
    assert_close(ChanVese().predict(image), (ChanVese()(image) > 0).long())
    phi = ChanVese(num_regions=3)(image)
    assert_close(ChanVese(num_regions=3).predict(image), phi.argmax(1))
    assert_close(((1 + phi) / 2).sum(1), torch.ones_like(image[:, 0]))


@pytest.mark.parametrize("radius", [8, 20])
@pytest.mark.parametrize("spacing", [None, (1.5, 0.5, 0.5)])
def test_a_disc_in_one_slice_of_a_noisy_volume(radius, spacing):
    truth = torch.zeros(16, 64, 64, dtype=torch.bool)
    truth[8] = ball((64, 64), (30, 34), radius)
    assert iou(predict(noisy(truth, 0.2), spacing=spacing) > 0, truth) > 0.97


@pytest.mark.parametrize("size", [(36, 40, 44), (50, 60)])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_plate_or_a_line_across_any_axis(size, axis):
    truth = torch.zeros(size, dtype=torch.bool)
    truth.movedim(axis, 0)[(15, *[slice(3, 33)] * (len(size) - 1))] = True
    assert iou(predict(noisy(truth, 0.2)) > 0, truth) > 0.85


def test_specks_in_a_volume_are_no_sheet():
    specks, model = torch.rand(8, 1, 8, 24, 24) < 0.05, ChanVese()
    assert_close(model(specks), model(specks, spacing=(1, 1, 1)))
    assert model.predict(specks).sum() < specks.sum() / 100


@pytest.mark.parametrize("options", [MODELS["plain"], MODELS["three"]], ids=["two", "three"])
def test_a_box_as_the_mask_equals_cropping(options, backend):
    image, model, frame = scenes(2, (32, 48), 0.8), ChanVese(**options), (16, 16, 16, 0)
    mask = pad(torch.ones_like(image[:, 0]), frame) > 0
    assert_close(
        model(pad(image, frame, value=torch.nan), mask=mask), pad(model(image), frame, value=-1)
    )


@models
def test_ignored_pixels_affect_nothing(options):
    image, model = scenes(3, (20, 24)), ChanVese(**options)
    mask = torch.rand(3, 20, 24) < torch.tensor([0.8, 0, 1])[:, None, None]
    spoiled = image.where(mask[:, None], torch.nan).requires_grad_()
    phi = model(spoiled, mask=mask)
    assert_close(phi, model(image.where(mask[:, None], 1e9), mask=mask))
    assert_close(phi[2:], model(image[2:]))
    assert not model.predict(spoiled, mask=mask)[~mask].any()
    (grad,) = torch.autograd.grad(phi.square().sum(), spoiled)
    assert grad.isfinite().all()
    assert grad[0].any()
    assert not grad.movedim(1, 0)[:, ~mask].any()


@pytest.mark.parametrize("init", [None, "checkerboard"])
def test_the_inside_keeps_off_the_rim_of_a_round_field_of_view(init):
    field, disc = ball((128, 128), (64, 64), 60), ball((128, 128), (62, 66), 48)
    image = noisy(~disc).where(field, torch.nan)[None, None]
    assert iou(ChanVese().predict(image, init, field.cpu().numpy())[0] > 0, disc) > 0.99


@models
@pytest.mark.parametrize(("size", "spacing"), [((50, 47), (1, 1.5)), ((5, 9, 14), (2, 1, 1))])
def test_the_fast_loop_in_float32_equals_the_steps_on_edges(options, size, spacing, threaded):
    image, mask = scenes(2, size).float(), torch.rand(2, *size) < 0.9
    fast, plain = (ChanVese(num_steps=7, tol=0, fuse=fuse, **options) for fuse in (True, False))
    assert_close(
        fast(image, None, mask, spacing), plain(image, None, mask, spacing), atol=2e-3, rtol=0
    )


@pytest.mark.parametrize("num_regions", [2, 3])
@pytest.mark.parametrize(("size", "spacing"), [((60, 150), (1, 1.5)), ((3, 45, 150), (2, 1, 1))])
def test_the_fast_loop_where_few_pixels_lack_a_neighbour(num_regions, size, spacing, threaded):
    image, mask = scenes(2, size, 1).float(), torch.rand(2, *size) < 0.999
    model = partial(ChanVese, num_steps=7, tol=0, num_regions=num_regions)
    fast, plain = (model(fuse=fuse)(image, None, mask, spacing) for fuse in (True, False))
    assert_close(fast, plain, atol=2e-3, rtol=0)


@models
def test_a_batch_of_several_sizes_equals_its_images_alone(options):
    sizes, model = [(14, 20), (16, 18), (14, 20), (14, 20)], ChanVese(**options)
    items = [
        from_image(scenes(1, size, 0.1 * k)[0], channel_axis=0) for k, size in enumerate(sizes, 1)
    ]
    for item in items:
        item.mask = torch.rand(item.num_nodes) < 0.9
    batch = Batch.from_data_list(items)
    alone = [model(item, None, item.mask, (1, 2)) for item in items]
    assert_close(model(batch, None, batch.mask, (1, 2)), torch.cat(alone))
    assert to_image(batch, model.predict(batch))[1].shape == sizes[1]


@pytest.mark.parametrize("init", [None, "ball"])
def test_small_images_leave_the_batch_as_they_settle(init):
    discs = torch.stack([ball((32, 32), (15, 16), radius) for radius in range(15)] * 2)[:, None]
    images = noisy(discs, torch.linspace(0, 1, 30).view(-1, 1, 1, 1))
    alone = [ChanVese()(image[None], init) for image in images]
    assert_close(ChanVese()(images, init), torch.cat(alone), atol=1e-3, rtol=0)


@models
@pytest.mark.parametrize("shape", [(0, 1, 4, 4), (2, 1, 1, 1), (1, 2, 1, 9), (1, 1, 2, 1, 3)])
def test_tiny_images_are_finite(options, shape):
    image = torch.rand(shape, requires_grad=True)
    model, mask = ChanVese(num_steps=6, tol=0, **options), torch.rand_like(image[:, 0]) < 0.7
    for phi in (model(image), model(image, mask=mask)):
        assert torch.autograd.grad(phi.sum(), image)[0].isfinite().all()
    assert model.predict(image, mask=mask).shape == mask.shape


@models
def test_device_and_dtype_follow_the_input(options, device):
    image, mask = scenes(1, (12, 16)).bfloat16(), torch.rand(1, 12, 16) < 0.9
    model = ChanVese(num_steps=6, tol=0, **options)
    expected = model(image.float(), None, mask, (1, 2)).bfloat16()
    with torch.device("meta"), torch.autocast(device.type, dtype=torch.bfloat16):
        phi = model(image, None, mask, (1, 2))
    assert_close(phi, expected)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"window": 2}, {}, "'window' must be at least 4"),
        ({"num_regions": 1}, {}, "'num_regions' must be at least 2"),
        ({"num_regions": 10**6}, {}, "'num_regions' must be at most 64"),
        ({"num_regions": 3, "lambda1": 2}, {}, "must be equal"),
        ({"num_regions": 3}, {"init": "ball"}, "'init' must give each pixel's region"),
        ({"num_regions": 3}, {"init": np.arange(6)}, "whole numbers from 0 to 2"),
        ({}, {"init": np.arange(6), "mask": np.arange(6) > 0}, "no contour in image 0"),
        ({}, {"mask": np.ones(5)}, "'mask' must have shape"),
        ({}, {"spacing": (1, 1, 1)}, "each of 2 axes"),
        ({}, {"spacing": (1, 0)}, "'spacing' must be positive"),
    ],
)
def test_bad_input_is_named(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        ChanVese(**options)(from_image(torch.rand(2, 3)), **arguments)


def test_nan_within_the_mask_is_an_error():
    data = Data(torch.tensor([[0], [torch.nan]]), grid_shape=torch.tensor([[1, 2]]))
    with pytest.raises(ValueError, match="'x' has a NaN or infinite value where 'mask' is True"):
        ChanVese()(data, mask=torch.tensor([False, True]))
