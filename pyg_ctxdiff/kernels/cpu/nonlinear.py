"""Maxima over neighbours, and rectified sums of an edge's ends."""

import math
from typing import Any

import numpy as np
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.lanes import WIDTH, if_equal, if_greater, load, store, total, zeros
from pyg_ctxdiff.kernels.cpu.launch import borrowing_kernel, embedded, kernel, launch
from pyg_ctxdiff.kernels.cpu.one_hop import ask_ahead, by_edge, by_head, to_edges, to_nodes
from pyg_ctxdiff.kernels.rows import Rows

_TOGETHER = 4  # The edges that share each load of the weights.
_TIED = 0.5  # Added to a winner's place in its list.


def neighbor_max(x: Tensor, rows: Rows) -> Tensor:
    return to_nodes(_neighbor_max, rows, x)


def matching_sum(a: Tensor, b: Tensor, values: Tensor, rows: Rows) -> Tensor:
    return to_nodes(_matching_sum, rows, a, b, values)


def edge_score(a: Tensor, b: Tensor, v: Tensor, slope: float, rows: Rows) -> Tensor:
    return to_edges(_edge_score, rows, a, by_head(b), v, slope)


def slope_sum(a: Tensor, b: Tensor, w: Tensor, slope: float, rows: Rows) -> Tensor:
    return to_nodes(_slope_sum, rows, a, by_head(b), by_edge(w), slope)


def layer_max(a: Tensor, b: Tensor, weight: Tensor, slope: float, rows: Rows) -> Tensor:
    """Its note is each winner's place in its list."""
    out, work = a.new_empty(2, len(a), len(weight)), len(rows.col) * weight.numel() // 4
    launch(_layer_max, len(a), work, out[0], out[1], a, b, weight.T, slope, rows.ptr, rows.col)
    return out


def layer_max_backward(
    grad: Tensor, found: Tensor, a: Tensor, b: Tensor, weight: Tensor, slope: float, rows: Rows
) -> tuple[Tensor, Tensor, Tensor]:
    """Each thread takes some hidden channels, and so has the sources' sums to itself."""
    count = -(-a.size(1) // WIDTH)
    sums = tuple(a.new_zeros(count, len(like), WIDTH) for like in (a, b, weight))
    inputs = grad, found[1], a, b, weight, slope, rows.ptr, rows.col
    launch(_layer_max_backward, count, len(a) * weight.numel(), sums, *inputs)
    of_a, of_b, of_weight = (t.transpose(0, 1).flatten(1)[:, : a.size(1)] for t in sums)
    return of_a, of_b, of_weight


@embedded
def _rectified(z: Any, slope: float) -> Any:
    return if_greater(z, 0, z, z * slope)


@embedded
def _larger(best: Any, value: Any) -> Any:
    """NaN wins, as in torch."""
    return if_equal(value, value, if_greater(value, best, value, best), value)


@borrowing_kernel
def _neighbor_max(start: int, stop: int, out: ndarray, x: ndarray, rows: Any) -> None:
    order, ptr, col, _ = rows
    for place in range(start, stop):
        i = order[place]
        for c in range(0, x.shape[1], WIDTH):
            best = load(x, col[ptr[i]], c) if ptr[i] < ptr[i + 1] else zeros(x)
            for p in range(ptr[i], ptr[i + 1]):
                best = _larger(best, load(x, col[p], c))
            store(out, i, c, best)


@borrowing_kernel
def _matching_sum(
    start: int, stop: int, out: ndarray, a: ndarray, b: ndarray, values: ndarray, rows: Any
) -> None:
    order, ptr, col, _ = rows
    for place in range(start, stop):
        i = order[place]
        for c in range(0, a.shape[1], WIDTH):
            acc, own = zeros(a), load(a, i, c)
            for p in range(ptr[i], ptr[i + 1]):
                acc = acc + if_equal(own, load(b, col[p], c), load(values, col[p], c), 0)
            store(out, i, c, acc)


@borrowing_kernel
def _edge_score(
    start: int, stop: int, out: ndarray, a: ndarray, b: ndarray, v: ndarray, slope: float, rows: Any
) -> None:
    (order, ptr, col, edge), heads = rows, out.shape[1]
    for place in range(start, stop):
        i = order[place]
        for p in range(ptr[i], ptr[i + 1]):
            for h in range(heads):
                ask_ahead(b, col, p, heads, h, 0, b.shape[1])
                acc = zeros(a)
                for c in range(0, a.shape[1], WIDTH):
                    z = load(a, i * heads + h, c) + load(b, col[p] * heads + h, c)
                    acc = acc + _rectified(z, slope) * load(v, h, c)
                out[edge[p], h] = total(acc)


@borrowing_kernel
def _slope_sum(
    start: int, stop: int, out: ndarray, a: ndarray, b: ndarray, w: ndarray, slope: float, rows: Any
) -> None:
    (order, ptr, col, edge), heads = rows, w.shape[1]
    for place in range(start, stop):
        i = order[place]
        for h in range(heads):
            for c in range(0, a.shape[1], WIDTH):
                acc, own = zeros(a), load(a, i * heads + h, c)
                for p in range(ptr[i], ptr[i + 1]):
                    ask_ahead(b, col, p, heads, h, c, 1)
                    z = own + load(b, col[p] * heads + h, c)
                    acc = acc + if_greater(z, 0, 1, slope) * w[edge[p], h]
                store(out, i * heads + h, c, acc)


@embedded
def _compete(best: Any, winner: Any, value: Any, place: int) -> tuple[Any, Any]:
    winner = if_greater(value, best, place, if_equal(value, best, place + _TIED, winner))
    return _larger(best, value), winner


@kernel
def _layer_max(
    start: int,
    stop: int,
    out: ndarray,
    winners: ndarray,
    a: ndarray,
    b: ndarray,
    columns: ndarray,
    slope: float,
    ptr: ndarray,
    col: ndarray,
) -> None:
    """`columns` is the transposed weight."""
    hidden = np.zeros((_TOGETHER, a.shape[1]), a.dtype)
    for i in range(start, stop):
        first: Any = np.int64(ptr[i])
        degree: Any = np.int64(ptr[i + 1]) - first
        out[i], winners[i] = -math.inf if degree else 0, 0
        for place in range(0, degree, _TOGETHER):
            left = degree - place
            for k in range(min(left, _TOGETHER)):
                ask_ahead(b, col, first + place + k, 1, 0, 0, b.shape[1])
                for c in range(0, a.shape[1], WIDTH):
                    z = load(a, i, c) + load(b, col[first + place + k], c)
                    store(hidden, k, c, _rectified(z, slope))
            for c in range(0, out.shape[1], WIDTH):
                y0 = y1 = y2 = y3 = zeros(a)
                for k in range(a.shape[1]):
                    row = load(columns, k, c)
                    y0, y1 = y0 + row * hidden[0, k], y1 + row * hidden[1, k]
                    y2, y3 = y2 + row * hidden[2, k], y3 + row * hidden[3, k]
                best, winner = _compete(load(out, i, c), load(winners, i, c), y0, place)
                if left > 1:
                    best, winner = _compete(best, winner, y1, place + 1)
                if left > 2:
                    best, winner = _compete(best, winner, y2, place + 2)
                if left > 3:
                    best, winner = _compete(best, winner, y3, place + 3)
                store(out, i, c, best)
                store(winners, i, c, winner)


@embedded
def _output(a: ndarray, i: int, b: ndarray, j: int, weight: ndarray, o: int, slope: float) -> float:
    acc = zeros(a)
    for c in range(0, a.shape[1], WIDTH):
        acc = acc + _rectified(load(a, i, c) + load(b, j, c), slope) * load(weight, o, c)
    return total(acc)


@kernel
def _layer_max_backward(
    start: int,
    stop: int,
    sums: Any,
    grad: ndarray,
    winners: ndarray,
    a: ndarray,
    b: ndarray,
    weight: ndarray,
    slope: float,
    ptr: ndarray,
    col: ndarray,
) -> None:
    sharing = np.empty(np.diff(ptr).max(), np.uint32)
    for block in range(start, stop):
        of_a, of_b, of_weight, c = sums[0][block], sums[1][block], sums[2][block], block * WIDTH
        for i in range(len(a)):
            acc, own = zeros(a), load(a, i, c)
            for o in range(len(weight) if ptr[i] < ptr[i + 1] else 0):
                place = np.int64(winners[i, o])
                sharing[0], count, g = col[ptr[i] + place], 1, grad[i, o]
                if place != winners[i, o] and g != 0:  # The last of those that tie is noted.
                    best = _output(a, i, b, sharing[0], weight, o, slope)
                    for p in range(ptr[i], ptr[i] + place):
                        sharing[count] = col[p]
                        count += _output(a, i, b, col[p], weight, o, slope) == best
                    g = grad.dtype.type(g / count)
                for k in range(count):
                    z = own + load(b, sharing[k], c)
                    pull = if_greater(z, 0, 1, slope) * g
                    store(of_weight, o, 0, load(of_weight, o, 0) + pull * z)
                    pull = pull * load(weight, o, c)
                    store(of_b, sharing[k], 0, load(of_b, sharing[k], 0) + pull)
                    acc = acc + pull
            store(of_a, i, 0, acc)
