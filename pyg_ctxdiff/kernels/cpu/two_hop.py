"""The two-hop primitives, on a simple undirected graph."""

from typing import Any

import numpy as np
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.lanes import WIDTH
from pyg_ctxdiff.kernels.cpu.launch import as_array, borrowing_kernel, inlined, kernel, launch
from pyg_ctxdiff.kernels.cpu.one_hop import sqdist
from pyg_ctxdiff.kernels.rows import Rows


def common_neighbor_sum(a: Tensor, b: Tensor, rows: Rows, reverse: Tensor) -> Tensor:
    out = a.new_empty(len(rows.col))
    count, work = len(rows.ptr) - 1, len(rows.col) * 8 * WIDTH

    def run(start: int, stop: int, out: ndarray, *inputs: Any) -> None:
        _common_neighbor_sum(start, stop, out, np.zeros((count, 2), out.dtype), *inputs)

    launch(run, count, work, out, a, b, *rows.lists, reverse)
    return out


def best_match_sum(x: Tensor, rows: Rows) -> Tensor:
    out = x.new_empty(len(rows.col))
    work = len(rows.col) * 64 * max(x.size(1), WIDTH)
    launch(_best_match_sum, len(x), work, out, x, rows.lists)
    return out


def best_match_sum_backward(x: Tensor, grad: Tensor, rows: Rows) -> Tensor:
    out = x.new_zeros(x.shape)
    # Any row may be written, so it takes one thread.
    _best_match_sum_backward(*as_array((out, x, grad, rows.lists)))
    return out


@borrowing_kernel
def _common_neighbor_sum(start: int, stop: int, out: ndarray, dense: ndarray, *inputs: Any) -> None:
    """`dense` starts as zeros, and holds row i of a and of b in turn."""
    a, b, ptr, col, edge, reverse = inputs
    for i in range(start, stop):
        for p in range(ptr[i], ptr[i + 1]):
            dense[col[p], 0], dense[col[p], 1] = a[edge[p]], b[edge[p]]
        for p in range(ptr[i], ptr[i + 1]):
            j = col[p]
            # The end with more neighbours does both directions, so no hub is ever walked in full.
            excess = np.int64(ptr[j + 1] - ptr[j]) - np.int64(ptr[i + 1] - ptr[i])
            if excess > 0 or (excess == 0 and j > i):
                continue
            forward = backward = out.dtype.type(0)
            for q in range(ptr[j], ptr[j + 1]):
                forward += dense[col[q], 0] * b[edge[q]]
                backward += dense[col[q], 1] * a[edge[q]]
            out[edge[p]], out[reverse[p]] = forward, backward
        for p in range(ptr[i], ptr[i + 1]):
            dense[col[p], 0] = dense[col[p], 1] = 0


@inlined
def _nearest(x: ndarray, k: int, j: int, ptr: ndarray, col: ndarray) -> tuple[int, float]:
    """The node of N[j] that is nearest to k, and its squared distance."""
    match, best = np.int64(j), sqdist(x, k, x, j)
    for p in range(ptr[j], ptr[j + 1]):
        distance = sqdist(x, k, x, col[p])
        if distance < best:
            match, best = np.int64(col[p]), distance
    return int(match), best


@kernel
def _best_match_sum(start: int, stop: int, out: ndarray, x: ndarray, rows: Any) -> None:
    ptr, col, edge = rows
    for i in range(start, stop):
        for p in range(ptr[i], ptr[i + 1]):
            acc = 1.0  # Node i lies in N[j], and matches itself.
            for q in range(ptr[i], ptr[i + 1]):
                acc += np.exp(-_nearest(x, col[q], col[p], ptr, col)[1])
            out[edge[p]] = acc


@kernel
def _best_match_sum_backward(out: ndarray, x: ndarray, grad: ndarray, rows: Any) -> None:
    ptr, col, edge = rows
    for i in range(len(x)):
        for p in range(ptr[i], ptr[i + 1]):
            for q in range(ptr[i], ptr[i + 1]):
                k = col[q]
                match, distance = _nearest(x, k, col[p], ptr, col)
                strength = 2 * grad[edge[p]] * np.exp(-distance)
                for c in range(x.shape[1]):
                    pull = strength * (x[k, c] - x[match, c])
                    out[k, c] -= pull
                    out[match, c] += pull
