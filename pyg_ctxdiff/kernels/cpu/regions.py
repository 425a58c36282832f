"""The contour's region force in two passes, for float32 and with no gradient.

torch's arctangent alone takes longer than this and the stencil together.
"""

from typing import Any

import numpy as np
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.launch import embedded, kernel, launch, reordering_kernel
from pyg_ctxdiff.kernels.cpu.sweep import HALF, ONE, ZERO
from pyg_ctxdiff.kernels.scheme import ARCTAN

_BLOCK = 2048
_ARCTAN = tuple(map(np.float32, ARCTAN))
_FAR = np.float32(32)  # In units of ε. Further from 0, two terms are exact to float32's digits.


def region_force(phi: Tensor, image: Tensor, weights: Tensor, shapes: Tensor, eps: float) -> Tensor:
    """Σ_c λ₂ (I − C₂)² − λ₁ (I − C₁)², for an `image` `[C, N]` and `weights` λ₁ and λ₂ `[C, 2]`."""
    force, blocks = phi.new_empty(phi.shape), split_into_blocks(shapes.numpy().prod(1))
    sums, work = np.empty((len(blocks), len(image) + 1, 2)), 4 * image.numel()
    launch(block_sums, len(blocks), 2 * work, sums, blocks, phi, image, phi[:0], np.float32(eps))
    launch(forces, len(blocks), work, force, blocks, image, weights, region_means(sums, blocks))
    return force


@kernel
def split_into_blocks(sizes: ndarray) -> ndarray:
    """The image, the first pixel and the end of each block. No block spans two images."""
    blocks, count, first = np.empty((((sizes - 1) // _BLOCK + 1).sum(), 3), np.int64), 0, 0
    for number, size in enumerate(sizes):
        for start in range(first, first + size, _BLOCK):
            blocks[count] = number, start, min(start + _BLOCK, first + size)
            count += 1
        first += size
    return blocks


@embedded
def _heaviside(phi: Any, eps: Any) -> Any:
    z = min(abs(phi), eps) / max(abs(phi), eps)
    angle = ZERO
    for term in _ARCTAN:
        angle = angle * (z * z) + term
    tail = z * angle if abs(phi) > eps else HALF - z * angle
    return ONE - tail if phi > 0 else tail


@embedded
def _far_heaviside(phi: Any, eps: Any) -> Any:
    z = eps / phi
    return (ONE if phi > 0 else ZERO) - z * (_ARCTAN[-1] + _ARCTAN[-2] * z * z)


@reordering_kernel
def block_sums(
    start: int,
    stop: int,
    sums: ndarray,
    blocks: ndarray,
    phi: ndarray,
    image: ndarray,
    counted: ndarray,
    eps: Any,
) -> None:
    """Sum each channel, and last of all 1, over the inside and over the outside.

    `counted` is 1 at the pixels that enter the means and 0 at the others, or empty for all.
    """
    inside, ones = np.empty(_BLOCK, np.float32), np.ones(_BLOCK, np.float32)
    for block in range(start, stop):
        _, first, end = blocks[block]
        levels, unit = phi[first:end], counted[first:end] if len(counted) else ones
        near = False
        for i in range(len(levels)):
            near |= abs(levels[i]) < _FAR * eps
        if near:
            for i in range(len(levels)):
                inside[i] = _heaviside(levels[i], eps)
        else:
            for i in range(len(levels)):
                inside[i] = _far_heaviside(levels[i], eps)
        for c in range(len(image) + 1):
            values = image[c, first:end] if c < len(image) else unit
            within = without = ZERO
            for i in range(len(levels)):
                within += inside[i] * values[i]
                without += (ONE - inside[i]) * values[i]
            sums[block, c, 0], sums[block, c, 1] = within, without


@kernel
def region_means(sums: ndarray, blocks: ndarray) -> ndarray:
    totals = np.zeros((blocks[-1, 0] + 1 if len(blocks) else 0, sums.shape[1], 2))
    for block in range(len(blocks)):
        totals[blocks[block, 0]] += sums[block]
    return (totals[:, :-1] / np.maximum(totals[:, -1:], 1e-300)).astype(np.float32)


@kernel
def forces(
    start: int,
    stop: int,
    force: ndarray,
    blocks: ndarray,
    image: ndarray,
    weights: ndarray,
    means: ndarray,
) -> None:
    for number, first, end in blocks[start:stop]:
        out = force[first:end]
        out[:] = 0
        for c in range(len(image)):
            values, (lambda1, lambda2), (c1, c2) = image[c, first:end], weights[c], means[number, c]
            for i in range(len(out)):
                out[i] += lambda2 * (values[i] - c2) ** 2 - lambda1 * (values[i] - c1) ** 2
