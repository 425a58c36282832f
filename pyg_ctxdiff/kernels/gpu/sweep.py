"""Visiting each pixel of a stack of images together with its face neighbours.

A pixel is its flat index and then its six neighbours'. A missing neighbour is the pixel itself, so
no load needs a mask and differences across the border are 0.
"""

import triton
import triton.language as tl

BLOCK = tl.constexpr(256)


@triton.jit
def pixels(size: tl.tuple) -> tuple:
    """This program's indices, which of them are real, and their pixels."""
    lane = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    i = tl.minimum(lane, size[0] - 1)
    return i, lane < size[0], around(i, size)


@triton.jit
def around(i: tl.tensor, size: tl.tuple) -> tuple:
    """The pixels with these indices."""
    _, depth, height, width = size
    left, right = _pair(i, 1, width)
    up, down = _pair(i, width, height)
    front, back = _pair(i, width * height, depth)
    return i, left, right, up, down, front, back


@triton.jit
def _pair(i: tl.tensor, stride: tl.tensor, size: tl.tensor) -> tuple:
    place = i // stride % size
    return tl.where(place > 0, i - stride, i), tl.where(place + 1 < size, i + stride, i)


@triton.jit
def inner(a: tl.tensor, b: tl.tensor, pixel: tl.tuple) -> tl.tensor:
    """½ Σ_j (a_j − a_i)(b_j − b_i)."""
    a_i, b_i = tl.load(a + pixel[0]), tl.load(b + pixel[0])
    out = tl.zeros_like(a_i)
    for k in tl.static_range(1, 7):
        out += (tl.load(a + pixel[k]) - a_i) * (tl.load(b + pixel[k]) - b_i)
    return 0.5 * out


@triton.jit
def flux(a: tl.tensor, w: tl.tensor, pixel: tl.tuple) -> tl.tensor:
    """½ Σ_j (w_i + w_j)(a_j − a_i)."""
    a_i, w_i = tl.load(a + pixel[0]), tl.load(w + pixel[0])
    out = tl.zeros_like(a_i)
    for k in tl.static_range(1, 7):
        out += (w_i + tl.load(w + pixel[k])) * (tl.load(a + pixel[k]) - a_i)
    return 0.5 * out


@triton.jit
def total(w: tl.tensor, pixel: tl.tuple) -> tl.tensor:
    """½ Σ_j (w_i + w_j)."""
    w_i = tl.load(w + pixel[0])
    out = tl.zeros_like(w_i)
    for k in tl.static_range(1, 7):
        out += tl.where(pixel[k] == pixel[0], 0.0, w_i + tl.load(w + pixel[k]))
    return 0.5 * out
