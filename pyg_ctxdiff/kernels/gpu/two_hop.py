"""The sum over common neighbours, on which the smooth diffusivity rests."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_ctxdiff.kernels.gpu.launch import launch
from pyg_ctxdiff.kernels.rows import Rows

_BLOCK = 128


def common_neighbor_sum(a: Tensor, b: Tensor, rows: Rows, reverse: Tensor) -> Tensor:
    out = a.new_empty(len(rows.col))
    row = torch.repeat_interleave(rows.ptr.diff(), output_size=len(out))
    launch(_common_sum, (triton.cdiv(len(out), _BLOCK),), out, a, b, row, *rows, len(out), _BLOCK)
    return out


@triton.jit
def _search(col: tl.tensor, low: tl.tensor, high: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """The first place in `[low, high)` that holds at least `wanted`, or else `high`."""
    while tl.max(high - low) > 0:
        middle = low + (high - low) // 2
        below = (low < high) & (tl.load(col + middle, low < high, 0) < wanted)
        low, high = tl.where(below, middle + 1, low), tl.where(below, high, middle)
    return low


@triton.jit
def _common_sum(
    out: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    row: tl.tensor,
    ptr: tl.tensor,
    col: tl.tensor,
    edge: tl.tensor,
    num_edges: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Walk the shorter of an edge's two neighbour lists, and look each node up in the other."""
    entry = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    real = entry < num_edges
    i, j = tl.load(row + entry, real, 0), tl.load(col + entry, real, 0)
    walk_i = tl.load(ptr + i + 1) - tl.load(ptr + i) <= tl.load(ptr + j + 1) - tl.load(ptr + j)
    walked, other = tl.where(walk_i, i, j), tl.where(walk_i, j, i)
    here, last = tl.load(ptr + walked, real, 0), tl.load(ptr + walked + 1, real, 0)
    there, end = tl.load(ptr + other, real, 0), tl.load(ptr + other + 1, real, 0)
    total = tl.zeros([BLOCK], a.dtype.element_ty)
    while tl.max(last - here) > 0:
        k = tl.load(col + here, here < last, 0)
        there = _search(col, there, tl.where(here < last, end, there), k)
        found = tl.load(col + there, (here < last) & (there < end), -1) == k
        into_i = tl.load(edge + tl.where(walk_i, here, there), found, 0)
        into_j = tl.load(edge + tl.where(walk_i, there, here), found, 0)
        total += tl.load(a + into_i, found, 0.0) * tl.load(b + into_j, found, 0.0)
        here = tl.minimum(here + 1, last)
    tl.store(out + tl.load(edge + entry, real, 0), total, real)
