"""Visiting each pixel of a stack of images together with its face neighbours.

A pixel is `(i, j, real)`: its flat index, its six neighbours', and 1 for each that exists. A
missing neighbour is the pixel itself, so no loop branches and differences across the border are 0.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from pyg_ctxdiff.kernels.cpu.launch import embedded, inlined, launch

# A Python float would widen float32 arithmetic.
ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)
_WORK_PER_PIXEL = 12


def launch_sweep(function: Callable[..., None], first: Any, *rest: Any) -> None:
    """Run a kernel that calls `sweep` over images like `first`, which are `[B, *size]`."""
    size = tuple(map(np.uint64, (1, *first.shape[1:])[-3:]))
    values = tuple(v if isinstance(v, tuple) else v.reshape(-1) for v in (first, *rest))
    lines = math.prod(first.shape[:-1])
    launch(function, lines, _WORK_PER_PIXEL * len(values[0]), size, values)


@inlined
def sweep(visit: Any, start: int, stop: int, size: Any, values: Any) -> None:
    """Call `visit(pixel, values)` along lines `start` to `stop`. It may see a pixel twice."""
    depth, height, width = size
    zero, one = np.uint64(0), np.uint64(1)
    for line in range(np.uint64(start), np.uint64(stop)):
        y, z, first = line % height, line // height % depth, line * width
        up, down = width * np.uint64(y > 0), width * np.uint64(y + one < height)
        front, back = width * height * np.uint64(z > 0), width * height * np.uint64(z + one < depth)
        for i in range(first + one, first + width - one):
            visit(_pixel(i, one, one, up, down, front, back), values)
        side = np.uint64(width > one)
        for i, left, right in ((first, zero, side), (first + width - one, side, zero)):
            visit(_pixel(i, left, right, up, down, front, back), values)


@embedded
def _pixel(i: Any, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Any:
    real = _flag(a), _flag(b), _flag(c), _flag(d), _flag(e), _flag(f)
    return i, (i - a, i + b, i - c, i + d, i - e, i + f), real


@embedded
def _flag(offset: Any) -> Any:
    return np.float32(offset > 0)


@embedded
def inner(a: ndarray, b: ndarray, pixel: Any) -> Any:
    """½ Σ_j (a_j − a_i)(b_j − b_i)."""
    i, j, _ = pixel
    out = ZERO
    for k in range(6):
        out += (a[j[k]] - a[i]) * (b[j[k]] - b[i])
    return HALF * out


@embedded
def flux(a: ndarray, w: ndarray, pixel: Any) -> Any:
    """½ Σ_j (w_i + w_j)(a_j − a_i)."""
    i, j, _ = pixel
    out = ZERO
    for k in range(6):
        out += (w[i] + w[j[k]]) * (a[j[k]] - a[i])
    return HALF * out


@embedded
def total(w: ndarray, pixel: Any) -> Any:
    """½ Σ_j (w_i + w_j)."""
    i, j, real = pixel
    out = ZERO
    for k in range(6):
        out += (w[i] + w[j[k]]) * real[k]
    return HALF * out
