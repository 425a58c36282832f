"""Conjugate gradients in three passes a step. Sums go by blocks, so threads change nothing."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn.functional import pad

from pyg_ctxdiff.kernels.cpu.lanes import WIDTH, load, store, total, zeros
from pyg_ctxdiff.kernels.cpu.launch import as_array, borrowing_kernel, launch
from pyg_ctxdiff.kernels.rows import Rows

_BLOCK = 256
_CURVE, _MOVE, _TURN = range(3)


class Descent:
    """See `ConjugateGradients` in `protocol`."""

    def __init__(
        self, f: Tensor, residual: Tensor, w: Tensor, leak: Tensor, inverse: Tensor, rows: Rows
    ) -> None:
        count, channels = f.shape
        # A row that straddles two cache lines takes twice as long to read.
        width = min(1 << (channels - 1).bit_length(), -(-channels // WIDTH) * WIDTH)
        self._given = f, residual
        self._own = [
            t if width == channels else pad(t, (0, width - channels)) for t in (f, residual)
        ]
        vectors = *self._own, f.new_zeros(count, width), f.new_zeros(count, width)
        matrix = rows.ptr, rows.col, w.index_select(0, rows.edge), leak, inverse
        self._operands = as_array((*vectors, *matrix))
        self._sums, self._number = np.empty((-(-count // _BLOCK), 2)), self._operands[0].dtype.type
        # All passes split alike, so rows stay in one cache.
        self._work = max(width, WIDTH) * len(w)
        self._error, self._energy = self._run(_MOVE, 0)
        self._run(_TURN, 0)

    def advance(self, goals: Tensor) -> Tensor:
        log = []
        for goal in goals.flatten().tolist():
            length = 0.0
            if self._error > goal and self._energy > 0 and (curvature := self._run(_CURVE)[0]) > 0:
                previous, length = self._energy, self._energy / curvature
                self._error, self._energy = self._run(_MOVE, length)
                self._run(_TURN, self._energy / previous)
            log.append((self._error, length))
        for given, own in zip(self._given, self._own, strict=True):
            given.copy_(own[:, : given.size(1)])
        return torch.tensor(log, dtype=torch.float64, device="cpu")

    def _run(self, phase: int, factor: float = 0) -> list[float]:
        inputs = phase, self._number(factor), self._sums, *self._operands
        launch(_pass, len(self._sums), self._work, *inputs)
        return self._sums.sum(0).tolist()


@borrowing_kernel
def _pass(
    start: int, stop: int, phase: int, factor: Any, sums: ndarray, *operands: ndarray
) -> None:
    """One kernel serves all three, since each kernel takes a while to compile."""
    f, residual, direction, change, ptr, col, w, leak, inverse = operands
    for block in range(start, stop):
        first, second = zeros(f), zeros(f)
        for i in range(block * _BLOCK, len(f) if block + 1 == len(sums) else (block + 1) * _BLOCK):
            for c in range(0, f.shape[1], WIDTH):
                own = load(direction, i, c)
                if phase == _CURVE:
                    acc = own * leak[i]
                    for p in range(ptr[i], ptr[i + 1]):
                        acc = acc + (own - load(direction, col[p], c)) * w[p]
                    store(change, i, c, acc)
                    first = first + own * acc
                elif phase == _MOVE:
                    left = load(residual, i, c) - load(change, i, c) * factor
                    store(f, i, c, load(f, i, c) + own * factor)
                    store(residual, i, c, left)
                    first, second = first + left * left, second + left * inverse[i] * left
                else:
                    store(direction, i, c, load(residual, i, c) * inverse[i] + own * factor)
        sums[block, 0], sums[block, 1] = total(first), total(second)
