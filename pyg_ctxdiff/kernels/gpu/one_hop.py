"""The one-hop primitives. A program steps through a few lists together, or takes a few edges.

The lists of hubs come in runs. A first pass sums each run, and a second the runs of each node.
"""

import triton
import triton.language as tl
from torch import Tensor

from pyg_ctxdiff.kernels.gpu.extremes import larger, largest_of_rows
from pyg_ctxdiff.kernels.gpu.launch import launch
from pyg_ctxdiff.kernels.heads import head_by_head
from pyg_ctxdiff.kernels.protocol import LOWEST_LOGIT
from pyg_ctxdiff.kernels.rows import Rows

EDGES = tl.constexpr(128)  # Those of a program that works on numbers, not on rows.
LOWEST = tl.constexpr(LOWEST_LOGIT)
_TILE = 512  # Numbers that a program holds of each operand.
_WIDEST = 128
_MOST_PROGRAMS = 65_535  # Along a grid's second axis.


@head_by_head(2)
def neighbor_sum(x: Tensor, w: Tensor, rows: Rows) -> Tensor:
    return _to_nodes(x, w, rows, subtract=False)


@head_by_head(2)
def difference_sum(x: Tensor, w: Tensor, rows: Rows) -> Tensor:
    return _to_nodes(x, w, rows, subtract=True)


@head_by_head(2)
def edge_dot(a: Tensor, b: Tensor, rows: Rows) -> Tensor:
    return _to_edges(a, b, rows, subtract=False)


@head_by_head(2)
def edge_sqdist(a: Tensor, b: Tensor, rows: Rows) -> Tensor:
    return _to_edges(a, b, rows, subtract=True)


@head_by_head(1)
def edge_sum(w: Tensor, rows: Rows) -> Tensor:
    return _reduce(w, rows, largest=False)


@head_by_head(1)
def edge_max(w: Tensor, rows: Rows) -> Tensor:
    return _reduce(w, rows, largest=True)


@head_by_head(1)
def edge_softmax(score: Tensor, out: Tensor | None, grad: Tensor | None, rows: Rows) -> Tensor:
    """The softmax or, given that and its `grad`, the gradient in the scores."""
    result, (height, width), count = score.new_empty(score.shape), tile(16), len(rows.ptr) - 1
    inputs = score, out, grad, rows.ptr, rows.edge, count, height, width
    launch(_softmax, (triton.cdiv(count, height),), result, *inputs)
    return result


def tile(channels: int) -> tuple[int, int]:
    """The nodes and channels of a program."""
    width = triton.next_power_of_2(max(channels, 2))
    return max(_TILE // width, 1), width


def _to_nodes(x: Tensor, w: Tensor, rows: Rows, subtract: bool) -> Tensor:
    owners = rows.targets if subtract and rows.runs is not None else None
    sums = _sum_lists(x, w, rows.starts, rows.col, rows.edge, owners, subtract)
    return sums if rows.first_run is None else _sum_lists(sums, None, rows.first_run)


def _sum_lists(
    x: Tensor,
    w: Tensor | None,
    ptr: Tensor,
    col: Tensor | None = None,
    edge: Tensor | None = None,
    owners: Tensor | None = None,
    subtract: bool = False,
) -> Tensor:
    out, (height, width) = x.new_empty(len(ptr) - 1, x.size(1)), tile(min(x.size(1), _WIDEST))
    grid = triton.cdiv(len(out), height), min(triton.cdiv(x.size(1), width), _MOST_PROGRAMS)
    launch(_sum_rows, grid, out, x, w, ptr, col, edge, owners, *out.shape, height, width, subtract)
    return out


def _to_edges(a: Tensor, b: Tensor, rows: Rows, subtract: bool) -> Tensor:
    out, (height, width) = a.new_empty(len(rows.col)), tile(min(a.size(1), _WIDEST))
    inputs = a, b, rows.targets, rows.sources, len(out), a.size(1), height, width, subtract
    launch(_compare_rows, (triton.cdiv(len(out), height),), out, *inputs)
    return out


def _reduce(w: Tensor, rows: Rows, largest: bool) -> Tensor:
    def reduce(w: Tensor, ptr: Tensor, edge: Tensor | None) -> Tensor:
        out, (height, width) = w.new_empty(len(ptr) - 1), tile(16)
        grid = (triton.cdiv(len(out), height),)
        launch(_reduce_edges, grid, out, w, ptr, edge, len(out), height, width, largest)
        return out

    out = reduce(w, rows.starts, rows.edge)
    return out if rows.first_run is None else reduce(out, rows.first_run, None)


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
    owners: tl.tensor,
    num_nodes: tl.tensor,
    channels: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    SUBTRACT: tl.constexpr,
) -> None:
    """Without `w`, it adds up consecutive rows. A run finds its node among the edges' `owners`."""
    i, start, degree = lists(ptr, num_nodes, HEIGHT)
    first, most, node = tl.program_id(1) * WIDTH, tl.max(degree), i
    if owners is not None:
        node = tl.load(owners + tl.load(edge + start, degree > 0, 0))
    while first < channels:
        c = first + tl.arange(0, WIDTH)
        own = gather(x, node, (degree > 0) & SUBTRACT, c, channels)
        total, slot = tl.zeros_like(own), 0
        while slot < most:
            real = slot < degree
            if w is None:
                total += gather(x, start + slot, real, c, channels)
            else:
                weight = tl.load(w + tl.load(edge + start + slot, real, 0), real, 0.0)
                other = gather(x, tl.load(col + start + slot, real, 0), real, c, channels)
                term = tl.where(real[:, None], own - other, 0.0) if SUBTRACT else other
                total += weight[:, None] * term
            slot += 1
        scatter(out, total, i, i < num_nodes, c, channels)
        first += tl.num_programs(1) * WIDTH


@triton.jit
def _compare_rows(
    out: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    targets: tl.tensor,
    sources: tl.tensor,
    num_edges: tl.tensor,
    channels: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    SUBTRACT: tl.constexpr,
) -> None:
    e = tl.program_id(0).to(tl.int64) * HEIGHT + tl.arange(0, HEIGHT)
    real = e < num_edges
    i, j = tl.load(targets + e, real, 0), tl.load(sources + e, real, 0)
    total, first = tl.zeros([HEIGHT, WIDTH], a.dtype.element_ty), 0
    while first < channels:
        c = first + tl.arange(0, WIDTH)
        own, other = gather(a, i, real, c, channels), gather(b, j, real, c, channels)
        total += (own - other) * (own - other) if SUBTRACT else own * other
        first += WIDTH
    tl.store(out + e, tl.sum(total, 1), real)


@triton.jit
def _edges(
    edge: tl.tensor, start: tl.tensor, degree: tl.tensor, first: tl.tensor, WIDTH: tl.constexpr
) -> tuple:
    """The next edges of each list, and which are real. Without `edge`, their places."""
    slot = first + tl.arange(0, WIDTH)[None, :]
    place, real = start[:, None] + slot, slot < degree[:, None]
    if edge is not None:
        place = tl.load(edge + place, real, 0)
    return place, real


@triton.jit
def _reduce_lists(
    w: tl.tensor,
    edge: tl.tensor,
    start: tl.tensor,
    degree: tl.tensor,
    WIDTH: tl.constexpr,
    LARGEST: tl.constexpr,
) -> tl.tensor:
    neutral: tl.constexpr = -float("inf") if LARGEST else 0.0
    result = tl.full([start.shape[0], WIDTH], neutral, w.dtype.element_ty)
    first, most = 0, tl.max(degree)
    while first < most:
        e, real = _edges(edge, start, degree, first, WIDTH)
        value = tl.load(w + e, real, neutral)
        result = larger(result, value) if LARGEST else result + value
        first += WIDTH
    return largest_of_rows(result) if LARGEST else tl.sum(result, 1)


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
    tl.store(out + i, _reduce_lists(w, edge, start, degree, WIDTH, LARGEST), i < num_nodes)


@triton.jit
def _softmax(
    result: tl.tensor,
    score: tl.tensor,
    out: tl.tensor,
    grad: tl.tensor,
    ptr: tl.tensor,
    edge: tl.tensor,
    num_nodes: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Either way, one pass sums a term over each list, and a second uses that sum."""
    _, start, degree = lists(ptr, num_nodes, HEIGHT)
    total = tl.zeros([HEIGHT, 1], score.dtype.element_ty)
    if grad is None:
        largest = _reduce_lists(score, edge, start, degree, WIDTH, True)[:, None]
        largest = tl.where(largest == -float("inf"), 0.0, largest)
    for writing in tl.static_range(2):
        first, most = 0, tl.max(degree)
        while first < most:
            e, real = _edges(edge, start, degree, first, WIDTH)
            logit = tl.load(score + e, real, 0.0)
            if grad is None:
                term = tl.exp(tl.where(real, larger(logit - largest, LOWEST), 0.0))
            else:
                share = tl.load(out + e, real, 0.0)
                term = share * tl.load(grad + e, real, 0.0)
            if not writing:
                total += tl.sum(tl.where(real, term, 0.0), 1)[:, None]
            elif grad is None:
                tl.store(result + e, term / larger(total, 1e-30), real)
            else:
                tl.store(
                    result + e, tl.where(logit == -float("inf"), 0.0, term - share * total), real
                )
            first += WIDTH
