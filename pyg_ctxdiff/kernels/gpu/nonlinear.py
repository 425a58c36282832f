"""Maxima over neighbours, and rectified sums of an edge's ends. A hub's list is one program's."""

import triton
import triton.language as tl
from torch import Tensor

from pyg_ctxdiff.kernels.gpu.extremes import larger
from pyg_ctxdiff.kernels.gpu.launch import launch
from pyg_ctxdiff.kernels.gpu.one_hop import gather, lists, scatter, tile
from pyg_ctxdiff.kernels.rows import Rows

_WIDEST = 128


def neighbor_max(x: Tensor, rows: Rows) -> Tensor:
    return _to_nodes(None, x, None, None, None, rows)


def matching_sum(a: Tensor, b: Tensor, values: Tensor, rows: Rows) -> Tensor:
    return _to_nodes(a, b, values, None, None, rows)


def slope_sum(a: Tensor, b: Tensor, w: Tensor, slope: float, rows: Rows) -> Tensor:
    return _to_nodes(a, b, None, w, a.new_full((1,), slope), rows)


def edge_score(a: Tensor, b: Tensor, v: Tensor, slope: float, rows: Rows) -> Tensor:
    out, (height, width) = a.new_empty(len(rows.col), len(v)), tile(min(v.size(1), _WIDEST))
    inputs = a, b, v, a.new_full((1,), slope), rows.targets, rows.sources, out.numel(), *v.shape
    launch(_score, (triton.cdiv(out.numel(), height),), out, *inputs, height, width)
    return out


def _to_nodes(
    a: Tensor | None,
    b: Tensor,
    values: Tensor | None,
    w: Tensor | None,
    slope: Tensor | None,
    rows: Rows,
) -> Tensor:
    out, channels = b.new_empty(b.shape), b.shape[1:].numel()
    sizes = len(b), channels, b.size(-1), *tile(min(channels, _WIDEST))
    launch(
        _reduce, (triton.cdiv(len(b), sizes[3]),), out, a, b, values, w, slope, *rows.lists, *sizes
    )
    return out


@triton.jit
def _reduce(
    out: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    values: tl.tensor,
    w: tl.tensor,
    slope: tl.tensor,
    ptr: tl.tensor,
    col: tl.tensor,
    edge: tl.tensor,
    num_nodes: tl.tensor,
    channels: tl.tensor,
    per_head: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Without `a`, the maximum of `b`. Otherwise the sum of matching `values`, or of slopes."""
    i, start, degree = lists(ptr, num_nodes, HEIGHT)
    first, most = 0, tl.max(degree)
    while first < channels:
        c = first + tl.arange(0, WIDTH)
        result, slot = tl.zeros([HEIGHT, WIDTH], b.dtype.element_ty), 0
        if a is not None:
            own = gather(a, i, degree > 0, c, channels)
        while slot < most:
            real = slot < degree
            j = tl.load(col + start + slot, real, 0)
            other = gather(b, j, real, c, channels)
            if a is None:
                best = tl.where(slot == 0, other, larger(result, other))
                result = tl.where(real[:, None], best, result)
            elif values is not None:
                result += tl.where(own == other, gather(values, j, real, c, channels), 0.0)
            else:
                e = tl.load(edge + start + slot, real, 0)
                weight = gather(w, e, real, c // per_head, channels // per_head)
                result += tl.where(own + other > 0, weight, weight * tl.load(slope))
            slot += 1
        scatter(out, result, i, i < num_nodes, c, channels)
        first += WIDTH


@triton.jit
def _score(
    out: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    v: tl.tensor,
    slope: tl.tensor,
    targets: tl.tensor,
    sources: tl.tensor,
    count: tl.tensor,
    heads: tl.tensor,
    channels: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    place = tl.program_id(0).to(tl.int64) * HEIGHT + tl.arange(0, HEIGHT)
    real, e, h = place < count, place // heads, place % heads
    i = tl.load(targets + e, real, 0).to(tl.int64) * heads + h
    j = tl.load(sources + e, real, 0).to(tl.int64) * heads + h
    total, first = tl.zeros([HEIGHT, WIDTH], a.dtype.element_ty), 0
    while first < channels:
        c = first + tl.arange(0, WIDTH)
        z = gather(a, i, real, c, channels) + gather(b, j, real, c, channels)
        total += tl.where(z > 0, z, z * tl.load(slope)) * gather(v, h, real, c, channels)
        first += WIDTH
    tl.store(out + place, tl.sum(total, 1), real)
