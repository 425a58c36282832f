"""Farthest-point sampling, one graph to a thread."""

import numpy as np
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.launch import kernel, launch


def farthest_points(x: Tensor, ptr: Tensor, start: Tensor, out_ptr: Tensor) -> Tensor:
    out = start.new_empty(int(out_ptr[-1]))
    work = int((ptr.diff() * out_ptr.diff()).sum()) * 4 * x.size(1)
    launch(_farthest_points, len(start), work, out, x.T, ptr, start, out_ptr)
    return out


@kernel
def _farthest_points(
    begin: int, end: int, out: ndarray, x: ndarray, ptr: ndarray, start: ndarray, out_ptr: ndarray
) -> None:
    for g in range(begin, end):
        gap, sqdist = np.full(ptr[g + 1] - ptr[g], np.inf), np.empty(ptr[g + 1] - ptr[g])
        chosen = start[g] - ptr[g]
        for slot in range(out_ptr[g], out_ptr[g + 1]):
            out[slot], gap[chosen], sqdist[:] = ptr[g] + chosen, -1, 0
            for d in range(len(x)):
                row = x[d, ptr[g] : ptr[g + 1]]
                centre = row[chosen]
                for p in range(len(row)):
                    sqdist[p] += (row[p] - centre) * (row[p] - centre)
            for p in range(len(gap)):
                gap[p] = sqdist[p] if sqdist[p] < gap[p] else gap[p]
            widest = -1.0
            for p in range(len(gap)):
                if gap[p] > widest:
                    chosen, widest = p, gap[p]
