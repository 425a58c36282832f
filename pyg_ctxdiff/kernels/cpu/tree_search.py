"""Searching k-d trees. Distances are float64, and ties go to the lower point number."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.lanes import WIDTH, load, store, zeros
from pyg_ctxdiff.kernels.cpu.launch import borrowing_kernel, inlined, kernel, launch
from pyg_ctxdiff.kernels.cpu.tree import build, precedes

_DEPTH = 64  # More than any balanced tree has.
_QUERY_WORK = 1 << 13
_SHORT_LIST = 256  # Up to here, counting each entry's rank vectorises, and beats a sort.


def nearest(x: Tensor, y: Tensor, k: int, batch_x: Tensor, batch_y: Tensor) -> Tensor:
    """Each query's `k` nearest points of its own graph, or -1 where the graph has no more."""
    forest = build(x, batch_x, int(torch.cat([batch_x, batch_y]).max()) + 1)
    # In the tree's own order, successive queries touch the same leaves.
    order = forest.numbers if x is y else np.arange(len(y))
    out, queries = batch_x.new_empty(len(y), k), y.numpy().take(order, axis=0).astype(np.float64)
    roots = batch_y.numpy()[order]
    launch(_nearest, len(y), _QUERY_WORK * len(y), out, order, queries, roots, forest)
    return out


@inlined
def _box_sqdist(boxes: ndarray, n: int, y: ndarray, q: int) -> float:
    total, node, query = 0.0, np.uint64(n), np.uint64(q)
    for d in range(y.shape[1]):
        gap = y[query, d] - min(max(y[query, d], boxes[node, 0, d]), boxes[node, 1, d])
        total += gap * gap
    return total


@inlined
def _leaf_sqdist(into: ndarray, points: ndarray, begin: int, y: ndarray, q: int) -> None:
    total = zeros(points)
    for d in range(y.shape[1]):
        gap = load(points, d, begin) - y[q, d]
        total = total + gap * gap
    store(into, 0, 0, total)


@kernel
def _nearest(
    start: int, stop: int, out: ndarray, order: ndarray, y: ndarray, roots: ndarray, forest: Any
) -> None:
    best, found = np.empty(out.shape[1]), np.empty(out.shape[1], np.int64)
    scratch = np.empty((1, WIDTH)), np.empty(_DEPTH, np.int64), np.empty(_DEPTH)
    for q in range(start, stop):
        _query(best, found, y, q, roots[q], forest, scratch)
        for slot in range(len(found)):
            out[order[q], slot] = found[slot]


@borrowing_kernel
def _query(
    best: ndarray, found: ndarray, y: ndarray, q: int, root: int, forest: Any, scratch: Any
) -> None:
    points, index, nodes, boxes = forest
    leaf, stack, bound = scratch
    last = len(best) - 1
    for slot in range(len(best)):
        best[slot], found[slot] = np.inf, -1
    stack[0], bound[0], size, filled = root, 0.0, 1, 0
    while size:
        size -= 1
        n = np.uint64(stack[size])
        if not precedes(bound[size], nodes[n, 2], best[last], found[last]):
            continue
        child = nodes[n, 3]
        if child:
            left, right = _box_sqdist(boxes, child, y, q), _box_sqdist(boxes, child + 1, y, q)
            stack[size], bound[size] = child + (left <= right), max(left, right)
            stack[size + 1], bound[size + 1] = child + (left > right), min(left, right)
            size += 2
            continue
        begin = nodes[n, 0]
        _leaf_sqdist(leaf, points, begin, y, q)
        for p in range(nodes[n, 1] - begin):
            sqdist, number = leaf[0, p], index[begin + p]
            if precedes(sqdist, number, best[last], found[last]):
                slot, filled = min(filled, last), filled + 1
                while slot > 0 and precedes(sqdist, number, best[slot - 1], found[slot - 1]):
                    best[slot], found[slot] = best[slot - 1], found[slot - 1]
                    slot -= 1
                best[slot], found[slot] = sqdist, number


def within(x: Tensor, r: float, batch: Tensor, loop: bool, limit: int) -> Tensor | None:
    """The edges no longer than `r`, by target and then by source; `None` if over `limit`."""
    forest = build(x, batch, int(batch.max()) + 1)
    order, ptr = forest.numbers, batch.new_zeros(len(x) + 1)
    search = order, forest.points.T.copy(), batch.numpy()[order], forest, r * r, loop
    launch(_count_within, len(x), _QUERY_WORK * len(x), ptr, limit, *search)
    if ptr.cumsum_(0)[-1] > limit:
        return None
    edges = batch.new_empty(2, int(ptr[-1]))
    launch(_list_within, len(x), _QUERY_WORK * len(x), edges, ptr, *search)
    return edges


@kernel
def _count_within(start: int, stop: int, count: ndarray, limit: int, *search: Any) -> None:
    order, y, roots, forest, reach, loop = search
    scratch, total = (np.empty((1, WIDTH)), np.empty(_DEPTH, np.int64)), 0
    found = np.empty(len(order) + 1, np.int64)
    for q in range(start, stop):
        size = _ball(found, y, q, roots[q], forest, reach, -1 if loop else order[q], scratch)
        count[order[q] + 1], total = size, total + size
        if total > limit:
            return


@kernel
def _list_within(start: int, stop: int, edges: ndarray, ptr: ndarray, *search: Any) -> None:
    order, y, roots, forest, reach, loop = search
    scratch = np.empty((1, WIDTH)), np.empty(_DEPTH, np.int64)
    found = np.empty(len(order) + 1, np.int64)
    for q in range(start, stop):
        i = order[q]
        size = _ball(found, y, q, roots[q], forest, reach, -1 if loop else i, scratch)
        edges[1, ptr[i] : ptr[i + 1]] = i
        if size > _SHORT_LIST:
            edges[0, ptr[i] : ptr[i + 1]] = np.sort(found[:size])
            continue
        for p in range(size):
            rank, number = 0, found[p]
            for other in range(size):
                rank += found[other] < number
            edges[0, ptr[i] + rank] = number


@borrowing_kernel
def _ball(
    found: ndarray,
    y: ndarray,
    q: int,
    root: int,
    forest: Any,
    reach: float,
    skip: int,
    scratch: Any,
) -> int:
    """List the points within the squared distance `reach`, but for `skip`. Return their count."""
    points, index, nodes, boxes = forest
    leaf, stack = scratch
    stack[0], size, count = root, 1, 0
    while size:
        size -= 1
        begin, end, child = nodes[stack[size], 0], nodes[stack[size], 1], nodes[stack[size], 3]
        if child:
            for n in range(child, child + 2):
                stack[size] = n
                size += _box_sqdist(boxes, n, y, q) <= reach
            continue
        _leaf_sqdist(leaf, points, begin, y, q)
        for p in range(end - begin):
            found[count] = index[begin + p]
            count += (leaf[0, p] <= reach) & (index[begin + p] != skip)
    return count
