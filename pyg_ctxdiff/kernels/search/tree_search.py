"""Nearest neighbours in k-d trees. Distances are float64, and ties go to the lower point number."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.lanes import WIDTH, load, store, zeros
from pyg_ctxdiff.kernels.cpu.launch import borrowing_kernel, inlined, kernel, launch
from pyg_ctxdiff.kernels.search.tree import build, precedes

DEPTH = 64  # More than any balanced tree has.


def nearest(x: Tensor, y: Tensor, k: int, batch_x: ndarray, batch_y: ndarray) -> Tensor:
    """Each query's `k` nearest points of its own graph, or -1 where the graph has no more."""
    forest = build(x, batch_x, max(batch_x.max(), batch_y.max()) + 1)
    # In the tree's own order, successive queries touch the same leaves.
    order = forest.numbers if x is y else np.arange(len(y))
    out = x.new_empty(len(y), k, dtype=torch.long)
    queries, work = y.numpy().take(order, axis=0).astype(np.float64), query_work(x) + 4 * k * k
    launch(_nearest, len(y), work * len(y), out, order, queries, batch_y[order], forest)
    return out


def query_work(x: Tensor) -> int:
    """A query visits about twice as many leaves with each further feature."""
    return 1 << (10 + max(x.size(1), 3))


@inlined
def box_sqdist(boxes: ndarray, n: int, y: ndarray, q: int) -> float:
    total, node, query = 0.0, np.uint64(n), np.uint64(q)
    for d in range(y.shape[1]):
        gap = y[query, d] - min(max(y[query, d], boxes[node, 0, d]), boxes[node, 1, d])
        total += gap * gap
    return total


@inlined
def leaf_sqdist(into: ndarray, points: ndarray, begin: int, y: ndarray, q: int) -> None:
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
    scratch = np.empty((1, WIDTH)), np.empty(DEPTH, np.int64), np.empty(DEPTH)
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
            left, right = box_sqdist(boxes, child, y, q), box_sqdist(boxes, child + 1, y, q)
            stack[size], bound[size] = child + (left <= right), max(left, right)
            stack[size + 1], bound[size + 1] = child + (left > right), min(left, right)
            size += 2
            continue
        begin = nodes[n, 0]
        leaf_sqdist(leaf, points, begin, y, q)
        for p in range(nodes[n, 1] - begin):
            sqdist, number = leaf[0, p], index[begin + p]
            if precedes(sqdist, number, best[last], found[last]):
                slot, filled = min(filled, last), filled + 1
                while slot > 0 and precedes(sqdist, number, best[slot - 1], found[slot - 1]):
                    best[slot], found[slot] = best[slot - 1], found[slot - 1]
                    slot -= 1
                best[slot], found[slot] = sqdist, number
