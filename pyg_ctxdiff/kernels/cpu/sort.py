"""Sorting edges by counting, in O(nodes + edges)."""

import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.launch import as_array, borrowing_kernel


def sort_edges(edge_index: Tensor, num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    col = edge_index.new_empty(edge_index.shape, dtype=torch.int32)
    ptr, edge = col.new_zeros(2, num_nodes + 1), torch.empty_like(col)
    _sort_edges(*map(as_array, (edge_index, ptr, col, edge, ptr.new_empty(num_nodes))))
    return ptr, col, edge


@borrowing_kernel
def _sort_edges(ends: ndarray, ptr: ndarray, col: ndarray, edge: ndarray, free: ndarray) -> None:
    for side in range(2):
        for e in range(ends.shape[1]):
            ptr[side, ends[1 - side, e] + 1] += 1
        for i in range(len(free)):
            free[i] = ptr[side, i]
            ptr[side, i + 1] += free[i]

    for e in range(ends.shape[1]):
        p = free[ends[0, e]]
        free[ends[0, e]], col[1, p], edge[1, p] = p + 1, ends[1, e], e

    # Transposing visits the rows in order, so it leaves the other side's neighbours sorted.
    for side in range(2):
        for i in range(len(free)):
            free[i] = ptr[side, i]
        for i in range(len(free)):
            for q in range(ptr[1 - side, i], ptr[1 - side, i + 1]):
                p = free[col[1 - side, q]]
                free[col[1 - side, q]], col[side, p], edge[side, p] = p + 1, i, edge[1 - side, q]
