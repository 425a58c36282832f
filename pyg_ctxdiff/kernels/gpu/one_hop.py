"""The one-hop primitives. A program steps through the lists of a few nodes together."""

import triton
import triton.language as tl
from torch import Tensor

from pyg_ctxdiff.kernels.gpu.launch import launch
from pyg_ctxdiff.kernels.rows import Rows

_TILE = 512  # Numbers that a program holds of each operand.
_WIDEST = 128
_MOST_PROGRAMS = 65_535  # Along a grid's second axis.


def neighbor_sum(x: Tensor, w: Tensor, rows: Rows) -> Tensor:
    return _to_nodes(x, w, rows, subtract=False)


def difference_sum(x: Tensor, w: Tensor, rows: Rows) -> Tensor:
    return _to_nodes(x, w, rows, subtract=True)


def edge_dot(a: Tensor, b: Tensor, rows: Rows) -> Tensor:
    return _to_edges(a, b, rows, subtract=False)


def edge_sqdist(a: Tensor, b: Tensor, rows: Rows) -> Tensor:
    return _to_edges(a, b, rows, subtract=True)


def edge_sum(w: Tensor, rows: Rows) -> Tensor:
    return _reduce(w, rows, largest=False)


def edge_max(w: Tensor, rows: Rows) -> Tensor:
    return _reduce(w, rows, largest=True)


def tile(channels: int) -> tuple[int, int]:
    """The nodes and channels of a program."""
    width = triton.next_power_of_2(max(channels, 2))
    return max(_TILE // width, 1), width


def _to_nodes(x: Tensor, w: Tensor, rows: Rows, subtract: bool) -> Tensor:
    out, (height, width) = x.new_empty(x.shape), tile(min(x.size(1), _WIDEST))
    grid = triton.cdiv(len(x), height), min(triton.cdiv(x.size(1), width), _MOST_PROGRAMS)
    launch(_sum_rows, grid, out, x, w, *rows, *x.shape, height, width, subtract)
    return out


def _to_edges(a: Tensor, b: Tensor, rows: Rows, subtract: bool) -> Tensor:
    out, (height, width) = a.new_empty(len(rows.col)), tile(min(a.size(1), _WIDEST))
    grid = (triton.cdiv(len(a), height),)
    launch(_compare_rows, grid, out, a, b, *rows, *a.shape, height, width, subtract)
    return out


def _reduce(w: Tensor, rows: Rows, largest: bool) -> Tensor:
    out, (height, width) = w.new_empty(len(rows.ptr) - 1), tile(16)
    grid = (triton.cdiv(len(out), height),)
    launch(_reduce_edges, grid, out, w, rows.ptr, rows.edge, len(out), height, width, largest)
    return out


@triton.jit
def lists(ptr: tl.tensor, num_nodes: tl.tensor, HEIGHT: tl.constexpr) -> tuple:
    """This program's nodes, where their lists start, and their lengths."""
    i = tl.program_id(0).to(tl.int64) * HEIGHT + tl.arange(0, HEIGHT)
    start = tl.load(ptr + i, i < num_nodes, 0)
    return i, start, tl.load(ptr + i + 1, i < num_nodes, 0) - start


@triton.jit
def gather(
    x: tl.tensor, node: tl.tensor, real: tl.tensor, c: tl.tensor, channels: tl.tensor
) -> tl.tensor:
    """The channels `c` of each real node, and otherwise 0."""
    place = node.to(tl.int64)[:, None] * channels + c[None, :]
    return tl.load(x + place, real[:, None] & (c < channels)[None, :], 0.0)


@triton.jit
def scatter(
    x: tl.tensor,
    values: tl.tensor,
    node: tl.tensor,
    real: tl.tensor,
    c: tl.tensor,
    channels: tl.tensor,
) -> None:
    place = node[:, None] * channels + c[None, :]
    tl.store(x + place, values, real[:, None] & (c < channels)[None, :])


@triton.jit
def _sum_rows(
    out: tl.tensor,
    x: tl.tensor,
    w: tl.tensor,
    ptr: tl.tensor,
    col: tl.tensor,
    edge: tl.tensor,
    num_nodes: tl.tensor,
    channels: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    SUBTRACT: tl.constexpr,
) -> None:
    i, start, degree = lists(ptr, num_nodes, HEIGHT)
    first, most = tl.program_id(1) * WIDTH, tl.max(degree)
    while first < channels:
        c = first + tl.arange(0, WIDTH)
        own = gather(x, i, i < num_nodes, c, channels)
        total, slot = tl.zeros_like(own), 0
        while slot < most:
            real = slot < degree
            weight = tl.load(w + tl.load(edge + start + slot, real, 0), real, 0.0)
            other = gather(x, tl.load(col + start + slot, real, 0), real, c, channels)
            if SUBTRACT:
                other = own - other
            total += weight[:, None] * other
            slot += 1
        scatter(out, total, i, i < num_nodes, c, channels)
        first += tl.num_programs(1) * WIDTH


@triton.jit
def _compare_rows(
    out: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    ptr: tl.tensor,
    col: tl.tensor,
    edge: tl.tensor,
    num_nodes: tl.tensor,
    channels: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    SUBTRACT: tl.constexpr,
) -> None:
    i, start, degree = lists(ptr, num_nodes, HEIGHT)
    slot, most = 0, tl.max(degree)
    while slot < most:
        real = slot < degree
        j = tl.load(col + start + slot, real, 0)
        total, first = tl.zeros([HEIGHT, WIDTH], a.dtype.element_ty), 0
        while first < channels:
            c = first + tl.arange(0, WIDTH)
            own, other = gather(a, i, real, c, channels), gather(b, j, real, c, channels)
            total += (own - other) * (own - other) if SUBTRACT else own * other
            first += WIDTH
        tl.store(out + tl.load(edge + start + slot, real, 0), tl.sum(total, 1), real)
        slot += 1


@triton.jit
def _reduce_edges(
    out: tl.tensor,
    w: tl.tensor,
    ptr: tl.tensor,
    edge: tl.tensor,
    num_nodes: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    LARGEST: tl.constexpr,
) -> None:
    i, start, degree = lists(ptr, num_nodes, HEIGHT)
    result = tl.full([HEIGHT, WIDTH], -float("inf") if LARGEST else 0.0, w.dtype.element_ty)
    first, most = 0, tl.max(degree)
    while first < most:
        slot = first + tl.arange(0, WIDTH)[None, :]
        real = slot < degree[:, None]
        value = tl.load(w + tl.load(edge + start[:, None] + slot, real, 0), real, 0.0)
        result = tl.where(real, tl.maximum(result, value) if LARGEST else result + value, result)
        first += WIDTH
    tl.store(out + i, tl.max(result, 1) if LARGEST else tl.sum(result, 1), i < num_nodes)
