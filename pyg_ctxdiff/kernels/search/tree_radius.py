"""All pairs within a radius, in k-d trees. The queries of a leaf share one walk down a tree."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.lanes import WIDTH
from pyg_ctxdiff.kernels.cpu.launch import borrowing_kernel, kernel, launch
from pyg_ctxdiff.kernels.search.tree import build
from pyg_ctxdiff.kernels.search.tree_search import DEPTH, box_sqdist, leaf_sqdist, query_work

_SHORT_LIST = 256  # Up to here, counting each entry's rank vectorises, and beats a sort.


def within(
    x: Tensor, y: Tensor, r: float, batch_x: ndarray, batch_y: ndarray, loop: bool, limit: int
) -> Tensor | None:
    num_graphs = int(max(batch_x.max(), batch_y.max())) + 1
    forest = build(x, batch_x, num_graphs)
    same = x is y and np.array_equal(batch_x, batch_y)
    queries = forest if same else build(y, batch_y, num_graphs)
    begin, end, lowest, child = queries.nodes.T
    leaves = np.flatnonzero((child == 0) & (begin < end))
    leaves = leaves[begin[leaves].argsort()]
    ptr, work, room = x.new_zeros(len(y) + 1, dtype=torch.long), len(y) * query_work(x), [limit]
    search = leaves, batch_y[lowest[leaves]], queries.points.T.copy(), queries, forest, r * r, loop
    launch(_search, len(leaves), work, ptr, np.empty(0, np.int64), np.array(room), *search)
    if ptr.cumsum_(0)[-1] > limit:
        return None
    edges = ptr.new_empty(2, int(ptr[-1]))
    if edges.numel():
        work += 64 * edges.numel()
        launch(_search, len(leaves), work, ptr, edges[0], np.array(room), *search)
        launch(_fill_targets, len(y), 8 * edges.numel(), edges[1], ptr)
    return edges


@kernel
def _search(
    start: int, stop: int, ptr: ndarray, sources: ndarray, room: ndarray, *search: Any
) -> None:
    """List each point's neighbours in `sources`. If that is empty, count them in `ptr` instead.

    All ranges draw on one `room` for edges. A thread that misses another's draw only stops later.
    """
    leaves, roots, y, queries, forest, reach, loop = search
    (_, numbers, nodes, boxes), (_, searched, tree, _) = queries, forest
    near, found = np.empty(len(tree), np.int64), np.empty(len(searched) + 1, np.int64)
    stack, sqdist = np.empty(DEPTH, np.int64), np.empty((1, WIDTH))
    for slot in range(start, stop):
        if room[0] < 0:
            return
        leaf, total = leaves[slot], 0
        nearby = near[: _near_leaves(near, boxes[leaf], roots[slot], forest, reach, stack)]
        for q in range(nodes[leaf, 0], nodes[leaf, 1]):
            i = numbers[q]
            size = _ball(found, y, q, nearby, forest, reach, -1 if loop else i, sqdist)
            total += size
            if len(sources) == 0:
                ptr[i + 1] = size
            elif size > _SHORT_LIST:
                sources[ptr[i] : ptr[i + 1]] = np.sort(found[:size])
            else:
                _sort_into(sources, ptr[i], found, size)
        room[0] -= total


@borrowing_kernel
def _near_leaves(
    near: ndarray, box: ndarray, root: int, forest: Any, reach: float, stack: ndarray
) -> int:
    _, _, nodes, boxes = forest
    stack[0], size, count = root, 1, 0
    while size:
        size -= 1
        n, sqdist = stack[size], 0.0
        for d in range(boxes.shape[2]):
            gap = max(boxes[n, 0, d] - box[1, d], box[0, d] - boxes[n, 1, d], 0.0)
            sqdist += gap * gap
        if sqdist <= reach and nodes[n, 3]:
            stack[size], stack[size + 1], size = nodes[n, 3], nodes[n, 3] + 1, size + 2
        elif sqdist <= reach:
            near[count], count = n, count + 1
    return count


@borrowing_kernel
def _ball(
    found: ndarray, y: ndarray, q: int, near: ndarray, forest: Any, reach: float, skip: int, sq: Any
) -> int:
    """List the points of the leaves `near` within the squared distance `reach`, but for `skip`."""
    points, numbers, nodes, boxes = forest
    count = np.uint64(0)
    for n in near:
        if box_sqdist(boxes, n, y, q) <= reach:
            begin = np.uint64(nodes[n, 0])
            leaf_sqdist(sq, points, begin, y, q)
            for p in range(np.uint64(0), np.uint64(nodes[n, 1]) - begin):
                found[count] = number = numbers[begin + p]
                count += np.uint64((sq[0, p] <= reach) & (number != skip))
    return int(np.int64(count))


@borrowing_kernel
def _sort_into(out: ndarray, first: int, values: ndarray, size: int) -> None:
    for p in range(np.uint64(size)):
        rank, value = 0, values[p]
        for other in range(np.uint64(size)):
            rank += values[other] < value
        out[first + rank] = value


@kernel
def _fill_targets(start: int, stop: int, targets: ndarray, ptr: ndarray) -> None:
    for i in range(start, stop):
        for p in range(ptr[i], ptr[i + 1]):
            targets[p] = i
