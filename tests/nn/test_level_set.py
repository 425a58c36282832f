import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_ctxdiff.graph import grid_graph
from pyg_ctxdiff.kernels import level_set_step
from pyg_ctxdiff.nn import LevelSetStep
from tests import reference_contour as reference

LENGTHS = ["delta", "gradient"]
SIZES = st.integers(2, 3).flatmap(
    lambda ndim: st.lists(st.tuples(*[st.integers(1, 5)] * ndim), min_size=1, max_size=3)
)


class Fixed(torch.nn.Module):
    """The region constants 1 and 0."""

    def forward(self, x, phi, batch, means):
        return x.new_tensor([[[1], [0]]])


def coordinates(size):
    axis = torch.arange(size, dtype=torch.float64) - (size - 1) / 2
    return torch.meshgrid(axis, axis, indexing="ij")


def flow(step, phi, count, x=None, **weights):
    size, phi = phi.shape, phi.flatten()
    x = phi.new_zeros(len(phi), 1) if x is None else x.view(-1, 1)
    for _ in range(count):
        phi = step(phi, x, grid_shape=size, **weights)
    return phi.view(size)


@pytest.mark.parametrize("length", LENGTHS)
@given(sizes=SIZES)
def test_stencil_and_messages_equal_the_equations_with_their_gradients(sizes, length, backend):
    counts = [math.prod(size) for size in sizes]
    n, shapes = sum(counts), torch.tensor(sizes)
    phi, x = torch.randn(n).double(), torch.randn(n, 2).double()
    mu, lambda1, lambda2 = (torch.rand(shape).double() + 0.1 for shape in (n, n, (n, 2)))
    inputs = [value.requires_grad_() for value in (phi, x, mu, lambda1, lambda2)]
    images = zip(sizes, *(value.split(counts) for value in inputs), strict=True)
    expected = torch.cat(
        [reference.step(p, i, reference.grid(*size), *w, length) for size, p, i, *w in images]
    )
    grad, weights = torch.randn_like(phi), {"mu": mu, "lambda1": lambda1, "lambda2": lambda2}
    expected_grads = torch.autograd.grad(expected, inputs, grad)
    edges = {"edge_index": grid_graph(shapes), "batch": torch.repeat_interleave(shapes.prod(1))}
    for fuse in (True, False):
        for domain in ({"grid_shape": shapes}, edges):
            out = LevelSetStep(length=length, fuse=fuse)(phi, x, **domain, **weights)
            torch.testing.assert_close(out, expected)
            torch.testing.assert_close(torch.autograd.grad(out, inputs, grad), expected_grads)


@pytest.mark.parametrize("eps", [1e-3, 1, 30])
def test_inference_in_float32_equals_float64_across_blocks_and_threads(eps, threaded):
    shapes = torch.tensor([[150, 141], [3, 2], [70, 64]])
    n = int(shapes.prod(1).sum())
    phi, x = 3 * torch.randn(n), torch.rand(n, 3)
    x[phi > 0] += 0.5
    step, options = LevelSetStep(eps=eps), {"grid_shape": shapes, "lambda1": torch.rand(1, 3)}
    expected = LevelSetStep(eps=eps, fuse=False)(phi.double(), x.double(), **options)
    torch.testing.assert_close(step(phi, x, **options), expected.float(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("geometric", [False, True])
def test_the_stencil_is_a_well_formed_op(geometric, backend):
    values = [torch.rand(18, requires_grad=True) for _ in range(3)]
    shapes = torch.tensor([[3, 4], [2, 3]], device="cpu")
    results = torch.library.opcheck(level_set_step, (*values, shapes, 1.0, 1.0, 0.1, geometric))
    assert set(results.values()) == {"SUCCESS"}


def test_the_result_can_be_changed_in_place():
    phi = torch.randn(12, requires_grad=True)
    out = LevelSetStep()(phi, torch.rand(12, 1), grid_shape=(3, 4))
    (expected,) = torch.autograd.grad(2 * out.sum(), phi, retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(out.mul_(2).sum(), phi)[0], expected)


@pytest.mark.parametrize("mu", [0.5, 1.0])
def test_under_curvature_flow_a_circle_shrinks_at_the_exact_rate_and_stays_round(mu):
    rows, columns = coordinates(64)
    radius, steps = rows.hypot(columns), 2000
    step = LevelSetStep(step_size=0.01 / mu, eta=0.01, length="gradient")
    phi = flow(step, 15 - radius, steps, mu=mu)
    radii = (radius + phi * (15 - phi) / radius)[phi.abs() < 1]  # Newton's step to φ = 0.
    rate = (15**2 - radii.mean() ** 2) / (steps * step.step_size)
    assert rate.item() == pytest.approx(2 * mu, rel=0.05)
    assert radii.max() - radii.min() < 0.1


@pytest.mark.parametrize("length", LENGTHS)
def test_a_diagonal_edge_moves_like_a_straight_one(length):
    rows, columns = coordinates(48)
    step, shifts = LevelSetStep(step_size=0.05, length=length, constants=Fixed()), []
    for distance in (columns, (rows + columns) / math.sqrt(2)):
        x = (distance + 3).sigmoid()
        phi = flow(step, distance, 200, x, mu=0.2, lambda1=3.0, lambda2=3.0)
        middle = rows.hypot(columns) < 12
        shifts.append((step.heaviside(phi) - step.heaviside(distance))[middle].sum().item() / 24)
    assert shifts[0] > 1  # In pixels, across the middle's diameter.
    assert shifts[1] == pytest.approx(shifts[0], abs=0.15)


def test_the_energy_is_the_equations_and_falls_along_the_flow():
    rows, columns = coordinates(20)
    x = ((rows.hypot(columns - 2) < 6) + 0.3 * torch.randn(20, 20).double()).view(-1, 1)
    phi, step, energies = (5 - rows.hypot(columns + 2)).flatten(), LevelSetStep(), []
    options = {"grid_shape": (20, 20), "mu": 0.2, "lambda1": 1.5}
    for _ in range(60):
        energies.append(step.energy(phi, x, **options))
        phi = step(phi, x, **options)
    assert (torch.cat(energies).diff() < 0).all()
    expected = reference.energy(phi, x, reference.grid(20, 20), 0.2, 1.5, 1)
    torch.testing.assert_close(step.energy(phi, x, **options)[0], expected)


def test_delta_is_the_derivative_of_the_heaviside():
    phi, step = torch.linspace(-9, 9, 50, requires_grad=True), LevelSetStep(eps=2)
    torch.testing.assert_close(step.heaviside(phi), reference.heaviside(phi, 2))
    (slope,) = torch.autograd.grad(step.heaviside(phi).sum(), phi)
    torch.testing.assert_close(step.delta(phi), slope)


def test_a_module_can_give_the_constants():
    phi, x = torch.randn(6), torch.randn(6, 1)
    out = LevelSetStep(constants=Fixed())(phi, x, grid_shape=(2, 3), mu=0)
    force = (x**2 - (x - 1) ** 2)[:, 0]
    torch.testing.assert_close(out, phi + force / math.pi / (1 + phi**2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give 'grid_shape' or 'edge_index'"),
        ({"grid_shape": (2, 2)}, "does not add up"),
        ({"grid_shape": (6,)}, "2 or 3 sizes"),
        ({"grid_shape": (2, 3), "mu": -1}, "'mu' must be finite and not negative"),
        ({"grid_shape": (2, 3), "lambda1": torch.ones(5)}, "'lambda1' must be a number or"),
        ({"grid_shape": (2, 3), "edge_index": grid_graph((6, 1))}, "not the grid_graph"),
        ({"grid_shape": (2, 3), "batch": torch.arange(6) // 3}, "does not agree"),
    ],
)
def test_bad_input_is_named(options, message, device):
    options = {k: v.to(device) if torch.is_tensor(v) else v for k, v in options.items()}
    with pytest.raises(ValueError, match=message):
        LevelSetStep()(torch.randn(6), torch.randn(6, 1), **options)
