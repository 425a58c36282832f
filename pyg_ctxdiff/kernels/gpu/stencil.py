"""The level-set step, in two sweeps forward and four backward. The names follow `portable`."""

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from pyg_ctxdiff.kernels.gpu.launch import launch
from pyg_ctxdiff.kernels.gpu.sweep import BLOCK, flux, inner, pixels, total
from pyg_ctxdiff.kernels.scheme import Scheme


def level_set_step(phi: Tensor, mu: Tensor, force: Tensor, scheme: Scheme) -> Tensor:
    rate, out, constants = phi.new_empty(phi.shape), phi.new_empty(phi.shape), _pack(scheme, phi)
    _sweep(_rates, rate, phi, mu, constants)
    _sweep(_steps, out, phi, rate, force, constants)
    return out


def level_set_step_backward(
    grad: Tensor, phi: Tensor, mu: Tensor, force: Tensor, scheme: Scheme
) -> tuple[Tensor, Tensor, Tensor]:
    grad_phi, grad_mu, grad_force = (phi.new_empty(phi.shape) for _ in range(3))
    rate, grad_flux, grad_total, grad_gate, pull = phi.new_empty(5, *phi.shape)
    shared, constants = (grad_flux, grad_total, grad_gate), _pack(scheme, phi)
    _sweep(_rates, rate, phi, mu, constants)
    _sweep(_steps_backward, grad_phi, grad_force, *shared, grad, phi, rate, force, constants)
    _sweep(_rates_backward, grad_mu, pull, *shared, phi, rate, constants)
    _sweep(_sums_backward, grad_phi, grad_flux, pull, phi, rate)
    return grad_phi, grad_mu, grad_force


def _pack(scheme: Scheme, like: Tensor) -> Tensor:
    """As arguments they would be float32, and a copy from the host would make it wait."""
    step_size, eps, eta, geometric = scheme
    constants = like.new_empty(5)
    for k, number in enumerate([1 / step_size, eps / math.pi, eps**2, eta**2, geometric]):
        constants[k].fill_(number)
    return constants


def _sweep(kernel: Any, out: Tensor, *inputs: Tensor) -> None:
    size = out.numel(), *(1, *out.shape[1:])[-3:]
    launch(kernel, (triton.cdiv(out.numel(), BLOCK.value),), out, *inputs, size)


@triton.jit
def _slope(phi: tl.tensor, constants: tl.tensor, pixel: tl.tuple) -> tl.tensor:
    return tl.sqrt(inner(phi, phi, pixel) + tl.load(constants + 3))


@triton.jit
def _terms(
    phi: tl.tensor, rate: tl.tensor, force: tl.tensor, constants: tl.tensor, pixel: tl.tuple
) -> tuple:
    level = tl.load(phi + pixel[0])
    width = tl.load(constants + 2) + level * level
    delta = tl.load(constants + 1) / width
    gate = tl.where(tl.load(constants + 4) > 0, _slope(phi, constants, pixel), delta)
    damping = tl.load(constants) + gate * total(rate, pixel)
    change = (gate * flux(phi, rate, pixel) + delta * tl.load(force + pixel[0])) / damping
    return change, damping, gate, delta, width


@triton.jit
def _rates(
    rate: tl.tensor, phi: tl.tensor, mu: tl.tensor, constants: tl.tensor, size: tl.tuple
) -> None:
    i, real, pixel = pixels(size)
    tl.store(rate + i, tl.load(mu + i) / _slope(phi, constants, pixel), real)


@triton.jit
def _steps(
    out: tl.tensor,
    phi: tl.tensor,
    rate: tl.tensor,
    force: tl.tensor,
    constants: tl.tensor,
    size: tl.tuple,
) -> None:
    i, real, pixel = pixels(size)
    tl.store(out + i, tl.load(phi + i) + _terms(phi, rate, force, constants, pixel)[0], real)


@triton.jit
def _steps_backward(
    grad_phi: tl.tensor,
    grad_force: tl.tensor,
    grad_flux: tl.tensor,
    grad_total: tl.tensor,
    grad_gate: tl.tensor,
    grad: tl.tensor,
    phi: tl.tensor,
    rate: tl.tensor,
    force: tl.tensor,
    constants: tl.tensor,
    size: tl.tuple,
) -> None:
    i, real, pixel = pixels(size)
    change, damping, gate, delta, width = _terms(phi, rate, force, constants, pixel)
    geometric, grad_drive = tl.load(constants + 4), tl.load(grad + i) / damping
    through_gate = grad_drive * (flux(phi, rate, pixel) - total(rate, pixel) * change)
    grad_delta = through_gate * (1 - geometric) + grad_drive * tl.load(force + i)
    direct = tl.load(grad + i) - 2 * grad_delta * delta * tl.load(phi + i) / width
    tl.store(grad_phi + i, direct, real)
    tl.store(grad_force + i, grad_drive * delta, real)
    tl.store(grad_gate + i, through_gate * geometric, real)
    tl.store(grad_flux + i, grad_drive * gate, real)
    tl.store(grad_total + i, -grad_drive * gate * change, real)


@triton.jit
def _rates_backward(
    grad_mu: tl.tensor,
    pull: tl.tensor,
    grad_flux: tl.tensor,
    grad_total: tl.tensor,
    grad_gate: tl.tensor,
    phi: tl.tensor,
    rate: tl.tensor,
    constants: tl.tensor,
    size: tl.tuple,
) -> None:
    i, real, pixel = pixels(size)
    slope = _slope(phi, constants, pixel)
    through_rate = (total(grad_total, pixel) - inner(grad_flux, phi, pixel)) / slope
    tl.store(grad_mu + i, through_rate, real)
    tl.store(pull + i, (tl.load(grad_gate + i) - through_rate * tl.load(rate + i)) / slope, real)


@triton.jit
def _sums_backward(
    grad_phi: tl.tensor,
    grad_flux: tl.tensor,
    pull: tl.tensor,
    phi: tl.tensor,
    rate: tl.tensor,
    size: tl.tuple,
) -> None:
    i, real, pixel = pixels(size)
    around = flux(grad_flux, rate, pixel) - flux(phi, pull, pixel)
    tl.store(grad_phi + i, tl.load(grad_phi + i, real) + around, real)
