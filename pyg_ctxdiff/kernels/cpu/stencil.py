"""The level-set step, in two sweeps forward and four backward. The names follow `portable`."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.launch import as_array, borrowing_kernel, embedded
from pyg_ctxdiff.kernels.cpu.sweep import ONE, flux, inner, launch_sweep, sweep, total
from pyg_ctxdiff.kernels.scheme import Scheme


def level_set_step(phi: Tensor, mu: Tensor, force: Tensor, scheme: Scheme) -> Tensor:
    out, rate = phi.new_empty(phi.shape), phi.new_empty(phi.shape)
    constants = _pack(scheme, phi)
    launch_sweep(_rates, rate, phi, mu, constants)
    launch_sweep(_steps, out, phi, rate, force, constants)
    return out


def level_set_step_backward(
    grad: Tensor, phi: Tensor, mu: Tensor, force: Tensor, scheme: Scheme
) -> tuple[Tensor, Tensor, Tensor]:
    constants = _pack(scheme, phi)
    grad_phi, grad_mu, grad_force = (phi.new_empty(phi.shape) for _ in range(3))
    rate, grad_flux, grad_total, direct, grad_gate, pull = phi.new_empty(6, *phi.shape)
    launch_sweep(_rates, rate, phi, mu, constants)
    written = grad_force, grad_flux, grad_total, grad_gate, direct
    launch_sweep(_steps_backward, *written, grad, phi, rate, force, constants)
    read = grad_flux, grad_total, grad_gate, phi, rate
    launch_sweep(_rates_backward, grad_mu, pull, *read, constants)
    launch_sweep(_sums_backward, grad_phi, direct, grad_flux, pull, phi, rate)
    return grad_phi, grad_mu, grad_force


def _pack(scheme: Scheme, like: Tensor) -> tuple[Any, ...]:
    step_size, eps, eta, geometric = scheme
    numbers = 1 / step_size, eps / math.pi, eps**2, eta**2, geometric
    return tuple(np.array(numbers, as_array(like[:0]).dtype))


@embedded
def _slope(pixel: Any, phi: Any, constants: Any) -> Any:
    return np.sqrt(inner(phi, phi, pixel) + constants[3])


@embedded
def _terms(pixel: Any, phi: Any, rate: Any, force: Any, constants: Any) -> Any:
    i, (inertia, peak, eps_squared, _, geometric) = pixel[0], constants
    width = eps_squared + phi[i] * phi[i]
    delta = peak / width
    gate = _slope(pixel, phi, constants) if geometric else delta
    damping = inertia + gate * total(rate, pixel)
    change = (gate * flux(phi, rate, pixel) + delta * force[i]) / damping
    return change, damping, gate, delta, width


@embedded
def _rate(pixel: Any, values: Any) -> None:
    i, (rate, phi, mu, constants) = pixel[0], values
    rate[i] = mu[i] / _slope(pixel, phi, constants)


@embedded
def _step(pixel: Any, values: Any) -> None:
    i, (out, phi, rate, force, constants) = pixel[0], values
    out[i] = phi[i] + _terms(pixel, phi, rate, force, constants)[0]


@embedded
def _step_backward(pixel: Any, values: Any) -> None:
    grad_force, grad_flux, grad_total, grad_gate, direct, grad, phi, rate, force, constants = values
    change, damping, gate, delta, width = _terms(pixel, phi, rate, force, constants)
    i, geometric = pixel[0], constants[4]
    grad_drive = grad[i] / damping
    through_gate = grad_drive * (flux(phi, rate, pixel) - total(rate, pixel) * change)
    grad_delta = through_gate * (ONE - geometric) + grad_drive * force[i]
    direct[i] = grad[i] - grad_delta * delta * (phi[i] + phi[i]) / width
    grad_force[i], grad_gate[i] = grad_drive * delta, through_gate * geometric
    grad_flux[i], grad_total[i] = grad_drive * gate, -grad_drive * gate * change


@embedded
def _rate_backward(pixel: Any, values: Any) -> None:
    grad_mu, pull, grad_flux, grad_total, grad_gate, phi, rate, constants = values
    i, slope = pixel[0], _slope(pixel, phi, constants)
    through_rate = (total(grad_total, pixel) - inner(grad_flux, phi, pixel)) / slope
    grad_mu[i], pull[i] = through_rate, (grad_gate[i] - through_rate * rate[i]) / slope


@embedded
def _sum_backward(pixel: Any, values: Any) -> None:
    i, (grad_phi, direct, grad_flux, pull, phi, rate) = pixel[0], values
    grad_phi[i] = direct[i] + flux(grad_flux, rate, pixel) - flux(phi, pull, pixel)


@borrowing_kernel
def _rates(start: int, stop: int, size: Any, values: Any) -> None:
    sweep(_rate, start, stop, size, values)


@borrowing_kernel
def _steps(start: int, stop: int, size: Any, values: Any) -> None:
    sweep(_step, start, stop, size, values)


@borrowing_kernel
def _steps_backward(start: int, stop: int, size: Any, values: Any) -> None:
    sweep(_step_backward, start, stop, size, values)


@borrowing_kernel
def _rates_backward(start: int, stop: int, size: Any, values: Any) -> None:
    sweep(_rate_backward, start, stop, size, values)


@borrowing_kernel
def _sums_backward(start: int, stop: int, size: Any, values: Any) -> None:
    sweep(_sum_backward, start, stop, size, values)
