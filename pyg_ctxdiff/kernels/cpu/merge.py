"""Pairing the nodes of an undirected graph, and merging groups of nodes, in O(nodes + edges)."""

import numpy as np
from numpy import ndarray

from pyg_ctxdiff.kernels.cpu.launch import kernel

_STRONG = 0.5  # Of a node's strongest edge.
_OPEN = 0.2  # Of its mass, which a node's edges must weigh for it to follow a neighbour.


@kernel
def pair_up(ptr: ndarray, col: ndarray, weight: ndarray, mass: ndarray) -> ndarray:
    """Each node's group. A node pairs with its strongest free neighbour, or else joins the group
    of its strongest one. A node whose edges weigh little beside its mass only waits."""
    group, count = np.full(len(mass), -1, np.int32), 0
    for i in range(len(mass)):
        if group[i] >= 0:
            continue
        best = free = i
        total = most = most_free = 0.0
        for p in range(ptr[i], ptr[i + 1]):
            j, w = col[p], weight[p] * (col[p] != i)
            total += w
            if w > most:
                best, most = j, w
            if w > most_free and group[j] < 0:
                free, most_free = j, w
        if total <= _OPEN * mass[i]:
            continue
        if most_free >= _STRONG * most:
            group[i] = group[free] = count
            count += 1
        else:
            group[i] = group[best]
    for i in range(len(mass)):
        if group[i] < 0:
            group[i], count = count, count + 1
    return group


@kernel
def contract(
    ptr: ndarray, col: ndarray, weight: ndarray, group: ndarray, count: int
) -> tuple[ndarray, ndarray, ndarray]:
    """The `ptr`, `col` and summed `weight` of the graph between `count` groups."""
    first, following = np.full(count, -1, np.int32), np.empty(len(group), np.int32)
    for i in range(len(group) - 1, -1, -1):
        following[i], first[group[i]] = first[group[i]], i

    new_ptr, new_col = np.zeros(count + 1, ptr.dtype), np.empty_like(col)
    sums, place, size = np.empty_like(weight), np.full(count, -1, np.int32), 0
    for g in range(count):
        i, start = first[g], size
        while i >= 0:
            for p in range(ptr[i], ptr[i + 1]):
                h = group[col[p]]
                if h == g:
                    continue
                if place[h] < start:
                    place[h], new_col[size], sums[size] = size, h, 0
                    size += 1
                sums[place[h]] += weight[p]
            i = following[i]
        new_ptr[g + 1] = size
    return new_ptr, new_col[:size].copy(), sums[:size].copy()
