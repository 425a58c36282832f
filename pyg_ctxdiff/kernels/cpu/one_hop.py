"""The one-hop primitives. Each row is written by one thread, so results never depend on threads."""

import math
from collections.abc import Callable
from typing import Any

from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.lanes import WIDTH, load, store, total, zeros
from pyg_ctxdiff.kernels.cpu.launch import borrowing_kernel, inlined, launch
from pyg_ctxdiff.kernels.cpu.order import visiting_order
from pyg_ctxdiff.kernels.rows import Rows


def neighbor_sum(x: Tensor, w: Tensor, rows: Rows) -> Tensor:
    return _fill(x.new_empty(x.shape), _neighbor_sum, rows, x, w)


def difference_sum(x: Tensor, w: Tensor, rows: Rows) -> Tensor:
    return _fill(x.new_empty(x.shape), _difference_sum, rows, x, w)


def edge_dot(a: Tensor, b: Tensor, rows: Rows) -> Tensor:
    return _fill(a.new_empty(len(rows.col)), _edge_dot, rows, a, b)


def edge_sqdist(a: Tensor, b: Tensor, rows: Rows) -> Tensor:
    return _fill(a.new_empty(len(rows.col)), _edge_sqdist, rows, a, b)


def edge_sum(w: Tensor, rows: Rows) -> Tensor:
    return _fill(w.new_empty(len(rows.ptr) - 1), _edge_sum, rows, w)


def edge_max(w: Tensor, rows: Rows) -> Tensor:
    return _fill(w.new_empty(len(rows.ptr) - 1), _edge_max, rows, w)


def _fill(out: Tensor, function: Callable[..., None], rows: Rows, *inputs: Any) -> Tensor:
    work = len(rows.col) * max(inputs[0].shape[1:].numel(), WIDTH)
    lists = visiting_order(inputs[0], rows), *rows.lists
    launch(function, len(rows.ptr) - 1, work, out, *inputs, lists)
    return out


@borrowing_kernel
def _neighbor_sum(start: int, stop: int, out: ndarray, x: ndarray, w: ndarray, rows: Any) -> None:
    order, ptr, col, edge = rows
    for place in range(start, stop):
        i = order[place]
        for c in range(0, x.shape[1], WIDTH):
            acc = zeros(x)
            for p in range(ptr[i], ptr[i + 1]):
                acc = acc + load(x, col[p], c) * w[edge[p]]
            store(out, i, c, acc)


@borrowing_kernel
def _difference_sum(start: int, stop: int, out: ndarray, x: ndarray, w: ndarray, rows: Any) -> None:
    order, ptr, col, edge = rows
    for place in range(start, stop):
        i = order[place]
        for c in range(0, x.shape[1], WIDTH):
            acc, own = zeros(x), load(x, i, c)
            for p in range(ptr[i], ptr[i + 1]):
                acc = acc + (own - load(x, col[p], c)) * w[edge[p]]
            store(out, i, c, acc)


@borrowing_kernel
def _edge_dot(start: int, stop: int, out: ndarray, a: ndarray, b: ndarray, rows: Any) -> None:
    order, ptr, col, edge = rows
    for place in range(start, stop):
        i = order[place]
        for p in range(ptr[i], ptr[i + 1]):
            acc = load(a, i, 0) * load(b, col[p], 0)
            for c in range(WIDTH, a.shape[1], WIDTH):
                acc = acc + load(a, i, c) * load(b, col[p], c)
            out[edge[p]] = total(acc)


@borrowing_kernel
def _edge_sqdist(start: int, stop: int, out: ndarray, a: ndarray, b: ndarray, rows: Any) -> None:
    order, ptr, col, edge = rows
    for place in range(start, stop):
        i = order[place]
        for p in range(ptr[i], ptr[i + 1]):
            out[edge[p]] = sqdist(a, i, b, col[p])


@borrowing_kernel
def _edge_sum(start: int, stop: int, out: ndarray, w: ndarray, rows: Any) -> None:
    order, ptr, _, edge = rows
    for place in range(start, stop):
        i = order[place]
        acc = 0.0
        for p in range(ptr[i], ptr[i + 1]):
            acc += w[edge[p]]
        out[i] = acc


@borrowing_kernel
def _edge_max(start: int, stop: int, out: ndarray, w: ndarray, rows: Any) -> None:
    order, ptr, _, edge = rows
    for place in range(start, stop):
        i = order[place]
        largest = w.dtype.type(-math.inf)
        for p in range(ptr[i], ptr[i + 1]):
            value = w[edge[p]]
            largest = value if value > largest or math.isnan(value) else largest
        out[i] = largest


@inlined
def sqdist(a: ndarray, i: int, b: ndarray, j: int) -> float:
    difference = load(a, i, 0) - load(b, j, 0)
    acc = difference * difference
    for c in range(WIDTH, a.shape[1], WIDTH):
        difference = load(a, i, c) - load(b, j, c)
        acc = acc + difference * difference
    return total(acc)
