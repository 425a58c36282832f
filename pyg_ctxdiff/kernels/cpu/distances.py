"""Exact distances between listed pairs of points."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.launch import launch, reordering_kernel


def exact_sqdist(x: Tensor, y: Tensor, query: Tensor, index: Tensor) -> Tensor:
    out = x.new_empty(index.shape, dtype=torch.float64)
    launch(_exact_sqdist, len(index), index.numel() * x.size(1), out, x, y, query, index)
    return out


@reordering_kernel
def _exact_sqdist(
    start: int, stop: int, out: ndarray, x: ndarray, y: ndarray, query: ndarray, index: ndarray
) -> None:
    for r in range(start, stop):
        point = y[query[r]]
        for c in range(index.shape[1]):
            other, acc = x[index[r, c]], 0.0
            for d in range(len(point)):
                acc += (np.float64(point[d]) - np.float64(other[d])) ** 2
            out[r, c] = acc
