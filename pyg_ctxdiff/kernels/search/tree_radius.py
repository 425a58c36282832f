"""All pairs within a radius, in k-d trees. The points of a leaf share one walk down their tree."""

from typing import Any

import numpy as np
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.lanes import WIDTH
from pyg_ctxdiff.kernels.cpu.launch import borrowing_kernel, kernel, launch
from pyg_ctxdiff.kernels.search.tree import build
from pyg_ctxdiff.kernels.search.tree_search import DEPTH, box_sqdist, leaf_sqdist

_SHORT_LIST = 256  # Up to here, counting each entry's rank vectorises, and beats a sort.


def within(x: Tensor, r: float, batch: Tensor, loop: bool, limit: int) -> Tensor | None:
    """The edges no longer than `r`, by target and then by source; `None` if over `limit`."""
    forest = build(x, batch, int(batch.max()) + 1)
    leaves = np.flatnonzero(forest.nodes[:, 3] == 0)
    leaves = leaves[forest.nodes[leaves, 0].argsort()]
    roots, ptr = batch.numpy()[forest.nodes[leaves, 2]], batch.new_zeros(len(x) + 1)
    search = leaves, roots, forest.points.T.copy(), forest, r * r, loop, limit
    launch(_search, len(leaves), len(x) << 13, ptr, np.empty(0, np.int64), *search)
    if ptr.cumsum_(0)[-1] > limit:
        return None
    edges = batch.new_empty(2, int(ptr[-1]))
    if edges.numel():
        launch(_search, len(leaves), len(x) << 13, ptr, edges[0], *search)
        launch(_fill_targets, len(x), 8 * edges.numel(), edges[1], ptr)
    return edges


@kernel
def _search(start: int, stop: int, ptr: ndarray, sources: ndarray, *search: Any) -> None:
    """List each point's neighbours in `sources`. If that is empty, count them in `ptr` instead."""
    leaves, roots, y, forest, reach, loop, limit = search
    _, numbers, nodes, boxes = forest
    near, found = np.empty(len(leaves), np.int64), np.empty(len(y) + 1, np.int64)
    stack, sqdist, total = np.empty(DEPTH, np.int64), np.empty((1, WIDTH)), 0
    for slot in range(start, stop):
        leaf = leaves[slot]
        nearby = near[: _near_leaves(near, leaf, roots[slot], nodes, boxes, reach, stack)]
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
        if total > limit:
            return


@borrowing_kernel
def _near_leaves(
    near: ndarray,
    leaf: int,
    root: int,
    nodes: ndarray,
    boxes: ndarray,
    reach: float,
    stack: ndarray,
) -> int:
    stack[0], size, count = root, 1, 0
    while size:
        size -= 1
        n, sqdist = stack[size], 0.0
        for d in range(boxes.shape[2]):
            gap = max(boxes[n, 0, d] - boxes[leaf, 1, d], boxes[leaf, 0, d] - boxes[n, 1, d], 0.0)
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
