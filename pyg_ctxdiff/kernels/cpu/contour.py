"""The level-set steps of `ChanVese` on float32 images of one size, with no gradient.

A byte at each pixel says which neighbours it is joined to. So one loop with no branch runs through
whole images, however narrow they are and whichever pixels are left out. All steps share buffers.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu import regions
from pyg_ctxdiff.kernels.cpu.launch import as_array, borrowing_kernel, embedded, launch
from pyg_ctxdiff.kernels.cpu.sweep import HALF, ZERO
from pyg_ctxdiff.kernels.scheme import Scheme

_WORK_PER_PIXEL = 16


class Stencil:
    """See `ContourStencil` in `protocol`."""

    def __init__(
        self, mu: Tensor, mask: Tensor | None, spacing: tuple[float, ...], scheme: Scheme
    ) -> None:
        size = mu.shape[2:]
        strides = [math.prod(size[axis + 1 :]) for axis in range(len(size))]
        counted = np.ones((1, 1, *size), bool) if mask is None else as_array(mask)
        self._links = np.broadcast_to(_links(counted), mu.shape).flatten()
        self._counted = np.asarray([] if mask is None else counted, np.float32).ravel()
        self._axes = tuple(
            (np.uint64(stride), np.float32(step**-2))
            for stride, step in zip(strides, spacing, strict=True)
        )
        self._blocks = regions.split_into_blocks(np.full(mu.shape[:2].numel(), size.numel()))
        self._mu, self._scheme = as_array(mu).ravel(), scheme
        # The first and last pixels read neighbours that are not there, so those buffers are padded.
        self._phi, self._next, self._rate = np.zeros((3, mu.numel() + 2 * strides[0]), np.float32)
        self._force, self._pixels = np.empty_like(self._mu), slice(strides[0], -strides[0])

    def step(self, phi: Tensor, force: Tensor) -> Tensor:
        self._phi[self._pixels] = as_array(phi).ravel()
        self._advance(as_array(force).ravel(), math.inf)
        return self._result(phi)

    def descend(self, phi: Tensor, image: Tensor, lambdas: Tensor, count: int) -> Tensor:
        self._phi[self._pixels] = as_array(phi).ravel()
        pixels, weights = as_array((image, lambdas.expand(len(image), 2)))
        terms = pixels, self._counted, weights, self._blocks
        for _ in range(count):
            regions.fill_force(self._force, self._phi[self._pixels], *terms, self._scheme.eps)
            self._advance(self._force, 1)
        return self._result(phi)

    def _advance(self, force: ndarray, limit: float) -> None:
        step_size, eps, eta, _ = self._scheme
        constants = tuple(np.array([math.pi / eps / step_size, eps**2, eta**2, limit], np.float32))
        grid = (
            len(self._blocks),
            _WORK_PER_PIXEL * len(force),
            self._blocks,
            self._links,
            self._axes,
        )
        launch(_rates, *grid, self._rate, self._phi, self._mu, constants)
        launch(_steps, *grid, self._next, self._phi, self._rate, force, constants)
        self._phi, self._next = self._next, self._phi

    def _result(self, like: Tensor) -> Tensor:
        return torch.from_numpy(self._phi[self._pixels].copy()).view(like.shape)


def _links(counted: ndarray) -> ndarray:
    """Bits 2a and 2a + 1 join a pixel to the one before and to the one after it along axis a."""
    links = np.zeros(counted.shape, np.uint8)
    for axis in range(counted.ndim - 2):
        lines, bits = counted.swapaxes(0, axis + 2), links.swapaxes(0, axis + 2)
        joined = (lines[1:] & lines[:-1]).view(np.uint8)
        bits[1:] |= joined * np.uint8(1 << 2 * axis)
        bits[:-1] |= joined * np.uint8(2 << 2 * axis)
    return links


@embedded
def _neighbor(i: Any, links: Any, axes: Any, k: int) -> Any:
    """The place of the k-th neighbour, and the weight of the edge to it."""
    stride, weight = axes[k // 2]
    return i + stride if k % 2 else i - stride, weight if links & np.uint8(1 << k) else ZERO


@borrowing_kernel
def _rates(
    start: int,
    stop: int,
    blocks: ndarray,
    links: ndarray,
    axes: Any,
    rate: ndarray,
    phi: ndarray,
    mu: ndarray,
    constants: Any,
) -> None:
    """μ / |∇φ|."""
    for block in range(start, stop):
        for pixel in range(np.uint64(blocks[block, 1]), np.uint64(blocks[block, 2])):
            i, squares = pixel + axes[0][0], ZERO
            for k in range(2 * len(axes)):
                j, weight = _neighbor(i, links[pixel], axes, k)
                squares += weight * (phi[j] - phi[i]) * (phi[j] - phi[i])
            rate[i] = mu[pixel] / np.sqrt(HALF * squares + constants[2])


@borrowing_kernel
def _steps(
    start: int,
    stop: int,
    blocks: ndarray,
    links: ndarray,
    axes: Any,
    out: ndarray,
    phi: ndarray,
    rate: ndarray,
    force: ndarray,
    constants: Any,
) -> None:
    """The step with G = δ(φ), which then cancels from all terms but 1 / Δt."""
    inertia, eps_squared, _, limit = constants
    for block in range(start, stop):
        for pixel in range(np.uint64(blocks[block, 1]), np.uint64(blocks[block, 2])):
            i, flux, total = pixel + axes[0][0], ZERO, ZERO
            for k in range(2 * len(axes)):
                j, weight = _neighbor(i, links[pixel], axes, k)
                q = weight * (rate[i] + rate[j])
                flux, total = flux + q * (phi[j] - phi[i]), total + q
            damping = inertia * (eps_squared + phi[i] * phi[i]) + HALF * total
            out[i] = min(max(phi[i] + (HALF * flux + force[pixel]) / damping, -limit), limit)
