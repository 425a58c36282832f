"""The one-hop primitives. Each row is written by one thread, so results never depend on threads.

The kernels see node values as `[N × heads, C]`, and edge values as `[E, heads]`.
"""

import math
from collections.abc import Callable
from typing import Any

from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.lanes import (
    WIDE,
    WIDTH,
    load,
    load_wide,
    prefetch,
    store,
    total,
    wide_zeros,
    zeros,
)
from pyg_ctxdiff.kernels.cpu.launch import borrowing_kernel, inlined, launch
from pyg_ctxdiff.kernels.cpu.order import visiting_order
from pyg_ctxdiff.kernels.protocol import LOWEST_LOGIT
from pyg_ctxdiff.kernels.rows import Rows

_AHEAD = 8  # The entries by which a row is asked for before it is needed.


def neighbor_sum(x: Tensor, w: Tensor, rows: Rows) -> Tensor:
    return to_nodes(_neighbor_sum, rows, x, by_edge(w))


def difference_sum(x: Tensor, w: Tensor, rows: Rows) -> Tensor:
    return to_nodes(_difference_sum, rows, x, by_edge(w))


def edge_dot(a: Tensor, b: Tensor, rows: Rows) -> Tensor:
    return to_edges(_edge_dot, rows, a, by_head(b))


def edge_sqdist(a: Tensor, b: Tensor, rows: Rows) -> Tensor:
    return to_edges(_edge_sqdist, rows, a, by_head(b))


def edge_sum(w: Tensor, rows: Rows) -> Tensor:
    return _of_edges(_edge_sum, rows, w.new_empty(len(rows.ptr) - 1, *w.shape[1:]), w)


def edge_max(w: Tensor, rows: Rows) -> Tensor:
    return _of_edges(_edge_max, rows, w.new_empty(len(rows.ptr) - 1, *w.shape[1:]), w)


def edge_softmax(score: Tensor, out: Tensor | None, grad: Tensor | None, rows: Rows) -> Tensor:
    """The softmax or, given that and its `grad`, the gradient in the scores."""
    result = score.new_empty(score.shape)
    if out is not None and grad is not None:
        return _of_edges(_softmax_backward, rows, result, score, out, grad)
    return _of_edges(_normalize, rows, _of_edges(_below_largest, rows, result, score).exp_())


def by_head(x: Tensor) -> Tensor:
    return x.flatten(0, -2)


def by_edge(w: Tensor) -> Tensor:
    return w if w.dim() == 2 else w[:, None]


def to_nodes(function: Callable[..., None], rows: Rows, x: Tensor, *inputs: Any) -> Tensor:
    out = x.new_empty(x.shape)
    _run(function, rows, x, by_head(out), by_head(x), *inputs)
    return out


def to_edges(function: Callable[..., None], rows: Rows, x: Tensor, *inputs: Any) -> Tensor:
    out = x.new_empty(len(rows.col), *x.shape[1:-1])
    _run(function, rows, x, by_edge(out), by_head(x), *inputs)
    return out


def _run(function: Callable[..., None], rows: Rows, x: Tensor, *arguments: Any) -> None:
    work = len(rows.col) * x.shape[1:-1].numel() * (x.size(-1) + WIDTH)
    launch(function, len(x), work, *arguments, (visiting_order(x.flatten(1), rows), *rows.lists))


def _of_edges(function: Callable[..., None], rows: Rows, *values: Tensor) -> Tensor:
    """The first of the `values` is written."""
    work = len(rows.col) * values[0].shape[1:].numel() * WIDTH
    launch(function, len(rows.ptr) - 1, work, *map(by_edge, values), rows.ptr, rows.edge)
    return values[0]


@inlined
def ask_ahead(x: ndarray, col: ndarray, p: int, heads: int, h: int, c: int, count: int) -> None:
    """For `count` channels of the row that a later entry needs."""
    if p + _AHEAD < len(col):
        for k in range(0, count, WIDTH):
            prefetch(x, col[p + _AHEAD] * heads + h, c + k)


@borrowing_kernel
def _neighbor_sum(start: int, stop: int, out: ndarray, x: ndarray, w: ndarray, rows: Any) -> None:
    (order, ptr, col, edge), heads, wide = rows, w.shape[1], x.shape[1] // WIDE * WIDE
    for place in range(start, stop):
        i = order[place]
        for h in range(heads):
            for c in range(0, wide, WIDE):
                sums = wide_zeros(x)
                for p in range(ptr[i], ptr[i + 1]):
                    ask_ahead(x, col, p, heads, h, c, WIDE)
                    sums = sums + load_wide(x, col[p] * heads + h, c) * w[edge[p], h]
                store(out, i * heads + h, c, sums)
            for c in range(wide, x.shape[1], WIDTH):
                acc = zeros(x)
                for p in range(ptr[i], ptr[i + 1]):
                    acc = acc + load(x, col[p] * heads + h, c) * w[edge[p], h]
                store(out, i * heads + h, c, acc)


@borrowing_kernel
def _difference_sum(start: int, stop: int, out: ndarray, x: ndarray, w: ndarray, rows: Any) -> None:
    (order, ptr, col, edge), heads, wide = rows, w.shape[1], x.shape[1] // WIDE * WIDE
    for place in range(start, stop):
        i = order[place]
        for h in range(heads):
            for c in range(0, wide, WIDE):
                sums, mine = wide_zeros(x), load_wide(x, i * heads + h, c)
                for p in range(ptr[i], ptr[i + 1]):
                    sums = sums + (mine - load_wide(x, col[p] * heads + h, c)) * w[edge[p], h]
                store(out, i * heads + h, c, sums)
            for c in range(wide, x.shape[1], WIDTH):
                acc, own = zeros(x), load(x, i * heads + h, c)
                for p in range(ptr[i], ptr[i + 1]):
                    acc = acc + (own - load(x, col[p] * heads + h, c)) * w[edge[p], h]
                store(out, i * heads + h, c, acc)


@borrowing_kernel
def _edge_dot(start: int, stop: int, out: ndarray, a: ndarray, b: ndarray, rows: Any) -> None:
    (order, ptr, col, edge), heads = rows, out.shape[1]
    for place in range(start, stop):
        i = order[place]
        for p in range(ptr[i], ptr[i + 1]):
            for h in range(heads):
                ask_ahead(b, col, p, heads, h, 0, b.shape[1])
                own, other = i * heads + h, col[p] * heads + h
                acc = load(a, own, 0) * load(b, other, 0)
                for c in range(WIDTH, a.shape[1], WIDTH):
                    acc = acc + load(a, own, c) * load(b, other, c)
                out[edge[p], h] = total(acc)


@borrowing_kernel
def _edge_sqdist(start: int, stop: int, out: ndarray, a: ndarray, b: ndarray, rows: Any) -> None:
    (order, ptr, col, edge), heads = rows, out.shape[1]
    for h in range(heads):
        for place in range(start, stop):
            i = order[place]
            for p in range(ptr[i], ptr[i + 1]):
                out[edge[p], h] = sqdist(a, i * heads + h, b, col[p] * heads + h)


@borrowing_kernel
def _edge_sum(start: int, stop: int, out: ndarray, w: ndarray, ptr: ndarray, edge: ndarray) -> None:
    for i in range(start, stop):
        for h in range(w.shape[1]):
            acc = 0.0
            for p in range(ptr[i], ptr[i + 1]):
                acc += w[edge[p], h]
            out[i, h] = acc


@inlined
def _largest(w: ndarray, h: int, edge: ndarray, first: int, last: int) -> float:
    largest = w.dtype.type(-math.inf)
    for p in range(first, last):
        value = w[edge[p], h]
        largest = value if (value > largest) | math.isnan(value) else largest
    return largest


@borrowing_kernel
def _edge_max(start: int, stop: int, out: ndarray, w: ndarray, ptr: ndarray, edge: ndarray) -> None:
    for i in range(start, stop):
        for h in range(w.shape[1]):
            out[i, h] = _largest(w, h, edge, ptr[i], ptr[i + 1])


@borrowing_kernel
def _below_largest(
    start: int, stop: int, out: ndarray, score: ndarray, ptr: ndarray, edge: ndarray
) -> None:
    for i in range(start, stop):
        for h in range(out.shape[1]):
            largest = _largest(score, h, edge, ptr[i], ptr[i + 1])
            largest = out.dtype.type(0) if largest == -math.inf else largest
            for p in range(ptr[i], ptr[i + 1]):
                logit = score[edge[p], h] - largest
                out[edge[p], h] = out.dtype.type(LOWEST_LOGIT) if logit < LOWEST_LOGIT else logit


@borrowing_kernel
def _normalize(start: int, stop: int, odds: ndarray, ptr: ndarray, edge: ndarray) -> None:
    for i in range(start, stop):
        for h in range(odds.shape[1]):
            acc = 0.0
            for p in range(ptr[i], ptr[i + 1]):
                acc += odds[edge[p], h]
            factor = 1 / acc
            for p in range(ptr[i], ptr[i + 1]):
                odds[edge[p], h] *= factor


@borrowing_kernel
def _softmax_backward(
    start: int,
    stop: int,
    result: ndarray,
    score: ndarray,
    out: ndarray,
    grad: ndarray,
    ptr: ndarray,
    edge: ndarray,
) -> None:
    for i in range(start, stop):
        for h in range(out.shape[1]):
            mean = 0.0
            for p in range(ptr[i], ptr[i + 1]):
                mean += out[edge[p], h] * grad[edge[p], h]
            for p in range(ptr[i], ptr[i + 1]):
                e = edge[p]
                result[e, h] = 0 if score[e, h] == -math.inf else out[e, h] * (grad[e, h] - mean)


@inlined
def sqdist(a: ndarray, i: int, b: ndarray, j: int) -> float:
    difference = load(a, i, 0) - load(b, j, 0)
    acc = difference * difference
    for c in range(WIDTH, a.shape[1], WIDTH):
        difference = load(a, i, c) - load(b, j, c)
        acc = acc + difference * difference
    return total(acc)
