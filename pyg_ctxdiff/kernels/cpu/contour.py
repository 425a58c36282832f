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
from pyg_ctxdiff.kernels.cpu.launch import as_array, borrowing_kernel, embedded, kernel, launch
from pyg_ctxdiff.kernels.cpu.sweep import HALF, ZERO
from pyg_ctxdiff.kernels.scheme import Scheme

_WORK_PER_PIXEL = 24
_ALL_LINKS = np.uint8(255)
_RARE = 32  # A pixel by itself costs about this many times what ignoring the links saves on one.


class Stencil:
    """See `ContourStencil` in `protocol`."""

    def __init__(
        self, mu: Tensor, mask: Tensor | None, spacing: tuple[float, ...], scheme: Scheme
    ) -> None:
        size = mu.shape[2:]
        strides = [math.prod(size[axis + 1 :]) for axis in range(len(size))]
        counted = np.ones((1, 1, *size), bool) if mask is None else as_array(mask)
        links = np.broadcast_to(_links(counted), mu.shape).flatten()
        axes = tuple(
            (np.uint64(stride), np.float32(step**-2))
            for stride, step in zip(strides, spacing, strict=True)
        )
        self._blocks = regions.split_into_blocks(np.full(mu.shape[:2].numel(), size.numel()))
        rim = np.flatnonzero(links != 4 ** len(size) - 1)
        self._grid = self._blocks, links, axes, rim, rim.searchsorted(self._blocks[:, 1:])
        self._counted = np.asarray([] if mask is None else counted, np.float32).ravel()
        self._mu, self._scheme = as_array(mu).ravel(), scheme
        # The first and last pixels read neighbours that are not there, so those buffers are padded.
        self._phi, self._next, self._rate = np.zeros((3, mu.numel() + 2 * strides[0]), np.float32)
        self._force, self._pixels = np.empty_like(self._mu), slice(strides[0], -strides[0])

    def step(self, phi: Tensor, force: Tensor) -> Tensor:
        self._phi[self._pixels], constants = as_array(phi).ravel(), self._constants(math.inf)
        self._launch(_rates, (self._rate, self._phi, self._mu, constants))
        self._launch(_steps, (self._next, self._phi, self._rate, force.flatten(), constants))
        return torch.from_numpy(self._next[self._pixels].copy()).view(phi.shape)

    def descend(self, phi: Tensor, image: Tensor, lambdas: Tensor, count: int) -> Tensor:
        self._phi[self._pixels], constants = as_array(phi).ravel(), self._constants(1)
        pixels, weights = as_array((image, lambdas.expand(len(image), 2)))
        sums, eps = np.empty((len(self._blocks), len(image) + 1, 2)), np.float32(self._scheme.eps)
        for _ in range(count):
            terms = sums, self._blocks, self._phi[self._pixels], pixels, self._counted, eps
            self._launch(_rates_and_sums, (self._rate, self._phi, self._mu, constants), terms)
            fit = self._blocks, pixels, weights, regions.region_means(sums, self._blocks)
            values = self._next, self._phi, self._rate, self._force, constants
            self._launch(_forces_and_steps, values, (self._force, *fit))
            self._phi, self._next = self._next, self._phi
        return torch.from_numpy(self._phi[self._pixels].copy()).view(phi.shape)

    def _constants(self, limit: float) -> tuple[Any, ...]:
        step_size, eps, eta, _ = self._scheme
        return tuple(np.array([math.pi / eps / step_size, eps**2, eta**2, limit], np.float32))

    def _launch(self, function: Any, *args: Any) -> None:
        launch(function, len(self._blocks), _WORK_PER_PIXEL * len(self._mu), self._grid, *args)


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
def _visit(update: Any, start: int, stop: int, grid: Any, values: Any) -> None:
    """Update each pixel of some blocks. The `rim` lists the pixels that lack a link.

    Where those are rare, it is faster to take all pixels for fully linked and then do them again.
    """
    blocks, links, axes, rim, rim_spans = grid
    for block in range(start, stop):
        (_, first, end), (rim_first, rim_end) = blocks[block], rim_spans[block]
        if _RARE * (rim_end - rim_first) > end - first:
            for pixel in range(np.uint64(first), np.uint64(end)):
                update(pixel, links[pixel], axes, values)
        else:
            for pixel in range(np.uint64(first), np.uint64(end)):
                update(pixel, _ALL_LINKS, axes, values)
            for place in range(rim_first, rim_end):
                update(np.uint64(rim[place]), links[rim[place]], axes, values)


@embedded
def _neighbor(i: Any, links: Any, axes: Any, k: int) -> Any:
    """The place of the k-th neighbour, and the weight of the edge to it."""
    stride, weight = axes[k // 2]
    return i + stride if k % 2 else i - stride, weight if links & np.uint8(1 << k) else ZERO


@embedded
def _rate(pixel: Any, links: Any, axes: Any, values: Any) -> None:
    """μ / |∇φ|."""
    rate, phi, mu, (_, _, eta_squared, _) = values
    i, squares = pixel + axes[0][0], ZERO
    for k in range(2 * len(axes)):
        j, weight = _neighbor(i, links, axes, k)
        squares += weight * (phi[j] - phi[i]) * (phi[j] - phi[i])
    rate[i] = mu[pixel] / np.sqrt(HALF * squares + eta_squared)


@embedded
def _step(pixel: Any, links: Any, axes: Any, values: Any) -> None:
    """The step with G = δ(φ), which then cancels from all terms but 1 / Δt."""
    out, phi, rate, force, (inertia, eps_squared, _, limit) = values
    i, flux, total = pixel + axes[0][0], ZERO, ZERO
    for k in range(2 * len(axes)):
        j, weight = _neighbor(i, links, axes, k)
        q = weight * (rate[i] + rate[j])
        flux, total = flux + q * (phi[j] - phi[i]), total + q
    damping = inertia * (eps_squared + phi[i] * phi[i]) + HALF * total
    out[i] = min(max(phi[i] + (HALF * flux + force[pixel]) / damping, -limit), limit)


@borrowing_kernel
def _rates(start: int, stop: int, grid: Any, values: Any) -> None:
    _visit(_rate, start, stop, grid, values)


@borrowing_kernel
def _steps(start: int, stop: int, grid: Any, values: Any) -> None:
    _visit(_step, start, stop, grid, values)


# These do two passes each, since waking the threads costs a good part of a pass.
@kernel
def _rates_and_sums(start: int, stop: int, grid: Any, values: Any, terms: Any) -> None:
    _rates(start, stop, grid, values)
    regions.block_sums(start, stop, *terms)


@kernel
def _forces_and_steps(start: int, stop: int, grid: Any, values: Any, terms: Any) -> None:
    regions.forces(start, stop, *terms)
    _steps(start, stop, grid, values)
