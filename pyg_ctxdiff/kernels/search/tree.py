"""Building a k-d tree for each graph of a batch.

SciPy's tree has no batches and no rule for ties, and making up for both cost more than its search.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.lanes import WIDTH
from pyg_ctxdiff.kernels.cpu.launch import inlined, kernel, launch


class Forest(NamedTuple):
    """Balanced trees, whose leaves hold up to `WIDTH` points. Node g is the root of graph g.

    Attributes:
        points: The float64 coordinates `[F, N]`, ordered so that each node holds a run of them.
        numbers: The caller's number of each point `[N]`.
        nodes: Each node's start, stop, lowest point number, and first child or 0: `[nodes, 4]`.
        boxes: The lower and upper corner of each node's points `[nodes, 2, F]`.
    """

    points: ndarray
    numbers: ndarray
    nodes: ndarray
    boxes: ndarray


def build(x: Tensor, batch: ndarray, num_graphs: int) -> Forest:
    """Split all nodes of a level at once, each at the median of its widest coordinate."""
    index = np.argsort(batch, kind="stable")
    points = np.ascontiguousarray(x.numpy().take(index, axis=0).T, dtype=np.float64)
    sizes = np.bincount(batch, minlength=num_graphs)
    start, stop, count, levels = sizes.cumsum() - sizes, sizes.cumsum(), 0, []
    while len(start):
        count, large = count + len(start), stop - start > WIDTH
        child = (count + 2 * (large.cumsum() - 1)) * large
        nodes = np.stack([start, stop, np.zeros_like(start), child], axis=1)
        boxes = np.empty((len(nodes), 2, len(points)))
        launch(_split, len(nodes), 128 * len(index), points, index, nodes, boxes)
        levels.append((nodes, boxes))
        cuts = np.stack([start, (start + stop) // 2, stop], axis=1)[large]
        start, stop = cuts[:, :2].ravel(), cuts[:, 1:].ravel()
    return Forest(points, index, *map(np.concatenate, zip(*levels, strict=True)))


@kernel
def _split(
    start: int, stop: int, points: ndarray, index: ndarray, nodes: ndarray, boxes: ndarray
) -> None:
    for n in range(start, stop):
        begin, end, widest = nodes[n, 0], nodes[n, 1], 0
        run, first = range(np.uint64(begin), np.uint64(end)), len(index)
        for p in run:
            first = min(first, index[p])
        nodes[n, 2] = first
        for d in range(len(points)):
            low, high = np.inf, -np.inf
            for p in run:
                low, high = min(low, points[d, p]), max(high, points[d, p])
            boxes[n, 0, d], boxes[n, 1, d] = low, high
            if high - low > boxes[n, 1, widest] - boxes[n, 0, widest]:
                widest = d
        if nodes[n, 3]:
            _halve(points, index, widest, begin, end)


@inlined
def precedes(value: Any, number: Any, other_value: Any, other_number: Any) -> Any:
    return (value < other_value) | ((value == other_value) & (number < other_number))


@kernel
def _halve(points: ndarray, index: ndarray, d: int, begin: int, end: int) -> None:
    """Quickselect: move the half of a run that is lower in coordinate d to its front."""
    low, high, middle, seed = begin, end - 1, (begin + end) // 2, end
    while low < high:
        seed = (1103515245 * seed + 12345) % 2**31  # Pivots that no order of the points can spoil.
        pivot = low + (seed * (high - low + 1) >> 31)
        value, number, i, j = points[d, pivot], index[pivot], low, high
        while i <= j:
            while precedes(points[d, i], index[i], value, number):
                i += 1
            while precedes(value, number, points[d, j], index[j]):
                j -= 1
            if i <= j:
                index[i], index[j] = index[j], index[i]
                for c in range(len(points)):
                    points[c, i], points[c, j] = points[c, j], points[c, i]
                i, j = i + 1, j - 1
        if j < middle:
            low = i
        if middle < i:
            high = j
