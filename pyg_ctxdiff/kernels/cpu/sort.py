"""Sorting edges by counting, in O(nodes + edges)."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.launch import as_array, kernel


def sort_edges(edge_index: Tensor, num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    col = edge_index.new_empty(edge_index.shape, dtype=torch.int32)
    ptr, edge = col.new_zeros(2, num_nodes + 1), torch.empty_like(col)
    _sort_edges(*map(as_array, (edge_index, ptr, col, edge)))
    return ptr, col, edge


@kernel
def _sort_edges(edge_index: ndarray, ptr: ndarray, col: ndarray, edge: ndarray) -> None:
    for side in range(2):
        for node in edge_index[1 - side]:
            ptr[side, node + 1] += 1
        for i in range(1, ptr.shape[1]):
            ptr[side, i] += ptr[side, i - 1]

    free = ptr[1].copy()
    for e in range(edge_index.shape[1]):
        p = free[edge_index[0, e]]
        free[edge_index[0, e]] += 1
        col[1, p], edge[1, p] = edge_index[1, e], e

    # Transposing visits the rows in order, so it leaves the other side's neighbours sorted.
    for side in range(2):
        free = ptr[side].copy()
        for i in range(ptr.shape[1] - 1):
            for q in range(ptr[1 - side, i], ptr[1 - side, i + 1]):
                j = col[1 - side, q]
                p = free[j]
                free[j] += np.uint32(1)
                col[side, p], edge[side, p] = i, edge[1 - side, q]
