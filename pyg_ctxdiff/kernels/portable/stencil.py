"""The level-set step on images `[B, *size]`. Sums over j run over a pixel's face neighbours."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from pyg_ctxdiff.kernels.scheme import Scheme


def level_set_step(phi: Tensor, mu: Tensor, force: Tensor, scheme: Scheme) -> Tensor:
    step_size, eps, eta, geometric = scheme
    slope = (inner(phi, phi) + eta**2).sqrt()
    rate, delta = mu / slope, eps / math.pi / (eps**2 + phi.square())
    gate = slope if geometric else delta
    return phi + (gate * _flux(phi, rate) + delta * force) / (1 / step_size + gate * _total(rate))


def level_set_step_backward(
    grad: Tensor, phi: Tensor, mu: Tensor, force: Tensor, scheme: Scheme
) -> tuple[Tensor, Tensor, Tensor]:
    step_size, eps, eta, geometric = scheme
    slope, width = (inner(phi, phi) + eta**2).sqrt(), eps**2 + phi.square()
    rate, delta = mu / slope, eps / math.pi / width
    gate, flux, total = slope if geometric else delta, _flux(phi, rate), _total(rate)
    damping = 1 / step_size + gate * total
    change, grad_drive = (gate * flux + delta * force) / damping, grad / damping

    grad_flux, grad_gate = grad_drive * gate, grad_drive * (flux - total * change)
    grad_mu = (_total(-grad_flux * change) - inner(grad_flux, phi)) / slope
    grad_slope = grad_gate * geometric - grad_mu * rate
    grad_delta = grad_gate * (not geometric) + grad_drive * force
    grad_phi = grad - 2 * grad_delta * delta * phi / width
    grad_phi += _flux(grad_flux, rate) - _flux(phi, grad_slope / slope)
    return grad_phi, grad_mu, grad_drive * delta


def inner(a: Tensor, b: Tensor) -> Tensor:
    """½ Σ_j (a_j − a_i)(b_j − b_i)."""
    return _sum(lambda a_i, a_j, b_i, b_j: (a_j - a_i) * (b_j - b_i), 1, a, b)


def _flux(a: Tensor, w: Tensor) -> Tensor:
    """½ Σ_j (w_i + w_j)(a_j − a_i)."""
    return _sum(lambda a_i, a_j, w_i, w_j: (w_i + w_j) * (a_j - a_i), -1, a, w)


def _total(w: Tensor) -> Tensor:
    """½ Σ_j (w_i + w_j)."""
    return _sum(torch.add, 1, w)


def _sum(term: Callable[..., Tensor], parity: int, *images: Tensor) -> Tensor:
    """Half the sum of a `term` that is multiplied by `parity` when i and j swap."""
    out = images[0].new_zeros(images[0].shape)
    for axis in range(1, out.dim()):
        count = out.size(axis) - 1
        value = term(*(image.narrow(axis, end, count) for image in images for end in (0, 1)))
        out.narrow(axis, 0, count).add_(value, alpha=0.5)
        out.narrow(axis, 1, count).add_(value, alpha=0.5 * parity)
    return out
