"""The sum over common neighbours, on which the smooth diffusivity rests."""

import triton
import triton.language as tl
from torch import Tensor

from pyg_ctxdiff.kernels.gpu.launch import launch
from pyg_ctxdiff.kernels.gpu.one_hop import EDGES
from pyg_ctxdiff.kernels.rows import Rows


def common_neighbor_sum(a: Tensor, b: Tensor, rows: Rows, reverse: Tensor) -> Tensor:
    out = a.new_empty(len(rows.col))
    grid, ends = (triton.cdiv(len(out), EDGES.value),), (rows.targets, rows.sources)
    if rows.corners is None:
        launch(_common_sum, grid, out, a, b, *ends, *rows.lists, len(out))
    else:
        launch(_listed_sum, grid, out, a, b, rows.corners, rows.first_corner, len(out))
    return out


@triton.jit
def corner_sum(
    a: tl.tensor,
    b: tl.tensor,
    corners: tl.tensor,
    first_corner: tl.tensor,
    e: tl.tensor,
    num_edges: tl.tensor,
) -> tuple:
    """The sum over the listed triangles on the edges `e`, and their number."""
    first = tl.load(first_corner + e, e < num_edges, 0)
    count = tl.load(first_corner + e + 1, e < num_edges, 0) - first
    into_j = corners + tl.load(first_corner + num_edges)
    total, slot, most = tl.zeros([EDGES], a.dtype.element_ty), 0, tl.max(count)
    while slot < most:
        real = slot < count
        left = tl.load(a + tl.load(corners + first + slot, real, 0), real, 0.0)
        total += left * tl.load(b + tl.load(into_j + first + slot, real, 0), real, 0.0)
        slot += 1
    return total, count


@triton.jit
def _listed_sum(
    out: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    corners: tl.tensor,
    first_corner: tl.tensor,
    num_edges: tl.tensor,
) -> None:
    e = tl.program_id(0).to(tl.int64) * EDGES + tl.arange(0, EDGES)
    tl.store(out + e, corner_sum(a, b, corners, first_corner, e, num_edges)[0], e < num_edges)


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
    targets: tl.tensor,
    sources: tl.tensor,
    ptr: tl.tensor,
    col: tl.tensor,
    edge: tl.tensor,
    num_edges: tl.tensor,
) -> None:
    """Walk the shorter of an edge's two neighbour lists, and look each node up in the other."""
    e = tl.program_id(0).to(tl.int64) * EDGES + tl.arange(0, EDGES)
    real = e < num_edges
    i, j = tl.load(targets + e, real, 0), tl.load(sources + e, real, 0)
    walk_i = tl.load(ptr + i + 1) - tl.load(ptr + i) <= tl.load(ptr + j + 1) - tl.load(ptr + j)
    walked, other = tl.where(walk_i, i, j), tl.where(walk_i, j, i)
    here, last = tl.load(ptr + walked, real, 0), tl.load(ptr + walked + 1, real, 0)
    there, end = tl.load(ptr + other, real, 0), tl.load(ptr + other + 1, real, 0)
    total = tl.zeros([EDGES], a.dtype.element_ty)
    while tl.max(last - here) > 0:
        k = tl.load(col + here, here < last, 0)
        there = _search(col, there, tl.where(here < last, end, there), k)
        found = tl.load(col + there, (here < last) & (there < end), -1) == k
        into_i = tl.load(edge + tl.where(walk_i, here, there), found, 0)
        into_j = tl.load(edge + tl.where(walk_i, there, here), found, 0)
        total += tl.load(a + into_i, found, 0.0) * tl.load(b + into_j, found, 0.0)
        here = tl.minimum(here + 1, last)
    tl.store(out + e, total, real)
