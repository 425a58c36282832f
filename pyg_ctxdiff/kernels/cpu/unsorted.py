"""One step of diffusion on edges in any order. Sorting them would take longer than the step."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.lanes import WIDTH, load, prefetch, store
from pyg_ctxdiff.kernels.cpu.launch import as_array, borrowing_kernel, kernel, launch
from pyg_ctxdiff.kernels.cpu.step import Measure, gaussian, square
from pyg_ctxdiff.kernels.protocol import Width

_EDGES, _AHEAD = 1024, 8


def unsorted_step(x: Tensor, w: Tensor, step_size: float, width: Width, ends: Tensor) -> Tensor:
    """As `DiffusionStep.forward`, with `step_size` over the degree as the rate."""
    squares, work = torch.empty_like(w), len(w) * (x.size(1) + WIDTH)
    measure = Measure(Measure.unit_for(x) if width.relative else 1.0, float(width.scale))
    launch(_squares, len(w), work, squares, x, measure.unit, ends)
    if width.relative:
        links = int(np.count_nonzero(np.not_equal(*as_array(ends))))
        measure = Measure.of(squares, links, measure.unit, width)
    # Each thread reads all edges, and sums those into its own nodes.
    parts, limits = min(torch.get_num_threads(), 4), torch.finfo(x.dtype)
    flux, degree = x.new_zeros(len(x), -(-x.size(1) // WIDTH) * WIDTH), np.zeros(len(x))
    launch(_scatter, parts, work, parts, flux, degree, x, w, squares, measure.scale, ends)
    rate = step_size / np.where(degree > limits.tiny / limits.eps, degree, np.inf)
    return torch.addcmul(x, x.new_tensor(rate)[:, None], flux[:, : x.size(1)], value=-1)


@borrowing_kernel
def _squares(start: int, stop: int, out: ndarray, x: ndarray, unit: float, ends: ndarray) -> None:
    for e in range(start, stop):
        for side in range(2):
            prefetch(x, ends[side, min(e + _AHEAD, stop - 1)], 0)
        out[e] = square(x, ends[1, e], ends[0, e], unit)


@kernel
def _scatter(
    start: int,
    stop: int,
    parts: int,
    flux: ndarray,
    degree: ndarray,
    x: ndarray,
    w: ndarray,
    squares: ndarray,
    scale: float,
    ends: ndarray,
) -> None:
    low, high = start * len(x) // parts, stop * len(x) // parts
    own, q = np.zeros(_EDGES + _AHEAD, np.uint32), np.zeros((1, _EDGES), x.dtype)
    for first in range(0, len(w), _EDGES):
        count = 0
        for e in range(first, min(first + _EDGES, len(w))):
            own[count], q[0, count] = e, squares[e]
            count += (low <= ends[1, e]) & (ends[1, e] < high)
        for k in range(0, count, WIDTH):
            store(q, 0, k, gaussian(load(q, 0, k), scale))
        for k in range(count):
            later = own[k + _AHEAD]
            prefetch(x, ends[0, later], 0)
            prefetch(x, ends[1, later], 0)
            prefetch(flux, ends[1, later], 0)
            e = own[k]
            i, j = np.uint32(ends[1, e]), np.uint32(ends[0, e])
            degree[i] += w[e]
            for c in range(0, x.shape[1], WIDTH):
                term = (load(x, i, c) - load(x, j, c)) * (w[e] * q[0, k])
                store(flux, i, c, load(flux, i, c) + term)
