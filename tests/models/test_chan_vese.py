import pytest
import torch
from torch_geometric.data import Batch

from pyg_ctxdiff.models import ChanVese
from pyg_ctxdiff.transforms import from_image, to_image
from tests import reference_contour


def ball(size, centre, radius):
    axes = torch.meshgrid(*map(torch.arange, size), indexing="ij")
    return sum((axis - c) ** 2 for axis, c in zip(axes, centre, strict=True)) < radius**2


def noisy(mask, noise=0.3):
    return mask + noise * torch.randn(mask.shape)


def segment(image, init=None, **options):
    init = init[None] if torch.is_tensor(init) else init
    return ChanVese(**options)(image[None, None], init)[0] > 0


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


@pytest.fixture
def disc():
    return ball((64, 64), (30, 34), 15)


def scene(size, colour, noise):
    """A ball of that colour, with noise and a hot pixel, as a `Data`."""
    mask = ball(size, [n // 2 for n in size], max(size) / 3)
    image = torch.stack([noisy(c * mask, noise) for c in colour]).double()
    image.view(-1)[3] = 50
    return from_image(image, channel_axis=0)


@pytest.mark.parametrize(
    ("size", "colour", "noise", "options"),
    [
        ((17, 20), [1], 0.1, {}),
        ((17, 20), [-1], 0.8, {"mu": 0.1, "lambda1": 2}),
        ((17, 20), [0], 1, {}),
        ((20, 17), [1, -0.5, 0.2], 0.4, {"geodesic": True}),
        ((1, 40), [1, 1], 0.2, {"lambda2": 2}),
        ((6, 7, 8), [1], 0.4, {"geodesic": True}),
        ((95, 110), [0.5, -1], 1.5, {"num_steps": 0}),
    ],
    ids=["clean", "dark and noisy", "only noise", "colour", "one row", "volume", "sampled"],
)
def test_it_follows_the_guide(size, colour, noise, options):
    data, options = scene(size, colour, noise), {"num_steps": 3} | options
    expected = reference_contour.chan_vese(data.x, data.grid_shape, **options)
    assert (expected > 0).any() == any(colour)
    torch.testing.assert_close(ChanVese(tol=0, **options)(data), expected)


@pytest.mark.parametrize("hot", [50, 7], ids=["blank", "clipped"])
def test_its_gradient_follows_the_guide(hot):
    data = scene((12, 13), [1, -0.5], 0.2)
    data.x[3, 0] = hot
    expected = reference_contour.chan_vese(data.x.requires_grad_(), data.grid_shape)
    results = ChanVese(num_steps=3, tol=0)(data), expected
    grads = [torch.autograd.grad(phi.sum(), data.x)[0] for phi in results]
    assert grads[0].any()
    torch.testing.assert_close(*grads)


@pytest.mark.parametrize("init", [None, "ball", "box", "checkerboard"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_moving_disc_stays_inside_whether_bright_or_dark(init, sign):
    for column in range(18, 46, 2):
        disc = ball((64, 64), (30, column), 15)
        assert iou(segment(sign * noisy(disc), init), disc) > 0.96


@pytest.mark.parametrize("geodesic", [False, True])
def test_the_length_term_beats_any_threshold_in_heavy_noise(disc, geodesic):
    image = noisy(disc, 1.0)
    assert max(iou(image > level, disc) for level in torch.linspace(0, 2, 20)) < 0.45
    assert iou(segment(image, geodesic=geodesic), disc) > 0.9


def test_the_geodesic_weight_keeps_corners_that_length_rounds_off():
    square = torch.zeros(48, 48, dtype=torch.bool)
    square[12:36, 12:36] = True
    plain, geodesic = (segment(square.float(), mu=3, geodesic=g) for g in (False, True))
    assert (geodesic != square).sum() < (plain != square).sum()


def test_red_on_green_of_equal_brightness(disc):
    image = torch.stack([noisy(disc), noisy(~disc), noisy(torch.zeros(64, 64))])
    assert iou(ChanVese()(image[None])[0] > 0, disc) > 0.97


def test_a_ball_in_a_volume():
    truth = ball((16, 16, 16), (7, 8, 8), 5)
    assert iou(segment(noisy(truth, 0.2), "box"), truth) > 0.9


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float32])
def test_a_perfect_start_stays_on_either_side(disc, dtype):
    for mask in (disc, ~disc):
        assert torch.equal(segment(disc.float(), mask.to(dtype)), mask)


def test_thin_clean_objects_stay():
    line, slab = torch.zeros(256, 256), torch.zeros(32, 32, 32)
    line[100, 20:140], slab[9, 5:12, 5:12] = 1, 1
    for image in (line, slab):
        assert torch.equal(segment(image, image, mu=0.05), image > 0)


def test_pure_noise_settles_at_once_with_no_inside():
    assert not segment(torch.randn(64, 64), num_steps=20).any()


@pytest.mark.parametrize("weight", ["lambda1", "lambda2"])
def test_unequal_weights_from_a_checkerboard(disc, weight):
    assert iou(segment(noisy(disc, 0.2), "checkerboard", **{weight: 3}), disc) > 0.95


def test_one_image_takes_a_start_of_its_own_shape(disc):
    assert torch.equal(ChanVese()(from_image(disc), ~disc) > 0, ~disc.flatten())


def test_a_start_chooses_between_equal_answers(disc):
    start = ~ball((64, 64), (26, 30), 12)
    assert iou(segment(noisy(disc), start), ~disc) > 0.98


def test_dtype_scale_and_offset_do_not_matter(disc):
    image = (100 + 60 * noisy(disc)).clamp(0, 255).byte()
    wide = (257 * image.int()).to(torch.uint16)
    for other in (wide, image / 255, image.double() * 1e-9, image.float() - 1000):
        assert torch.equal(segment(other), segment(image))


def test_a_hot_pixel_changes_nothing_else(disc):
    image = noisy(disc, 0.1)
    image[5, 5] = 1e6
    assert torch.equal(segment(image), disc)


@pytest.mark.parametrize("size", [(1, 1), (1, 7), (9, 8)])
@pytest.mark.parametrize("init", [None, "ball", "box", "checkerboard"])
def test_a_constant_image_is_all_outside(size, init):
    phi = ChanVese()(torch.full((1, 1, *size), 3.0), init)
    torch.testing.assert_close(phi, -torch.ones(1, *size))


def test_eight_sizes_in_a_batch_equal_eight_runs():
    images = [noisy(ball((20 + 3 * k, 45 - 2 * k), (10, 14), 7), 0.1 * k) for k in range(8)]
    batch = Batch.from_data_list([from_image(image.double()) for image in images])
    singles = [ChanVese()(image.double()[None, None])[0] for image in images]
    torch.testing.assert_close(to_image(batch, ChanVese()(batch)), singles)


@pytest.mark.parametrize("shape", [(2, 3, 30, 41), (1, 1, 70, 65), (1, 2, 9, 8, 7)])
def test_the_fast_loop_in_float32_equals_the_layers_steps(shape, threaded):
    image, model = torch.rand(shape), ChanVese(num_steps=7, tol=0, lambda1=1.5, geodesic=True)
    image[..., :5] += 1
    expected = model(image.clone().requires_grad_())
    torch.testing.assert_close(model(image), expected, atol=2e-3, rtol=0)


def test_it_stops_where_more_steps_would_end_and_warns_if_it_cannot(disc):
    image = noisy(disc, 0.7)
    assert iou(segment(image), segment(image, num_steps=500, tol=0)) > 0.99
    with pytest.warns(UserWarning, match="still move"):
        segment(image, "checkerboard", num_steps=2)


def test_bad_input_is_named(disc):
    with pytest.raises(ValueError, match="NaN"):
        segment(torch.tensor([[0, 1], [torch.nan, 0]]))
    with pytest.raises(ValueError, match="from_image converts"):
        ChanVese()(disc.float())
    with pytest.raises(ValueError, match="'init' has no contour in image 0"):
        segment(disc.float(), torch.ones(64, 64))
    with pytest.raises(ValueError, match="'init' must have shape"):
        segment(disc.float(), disc[1:])


def test_a_start_may_be_an_array():
    image, start = torch.rand(1, 1, 9, 8), torch.rand(9, 8) > 0.5
    model = ChanVese(num_steps=3, tol=0)
    assert torch.equal(model(image, start.cpu().numpy()), model(image, start))
