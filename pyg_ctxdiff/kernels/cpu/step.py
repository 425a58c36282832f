"""A whole step of diffusion under the plain diffusivity, in one pass over the edges each way.

A few nodes at a time, it finds the squared differences, turns 16 at once into diffusivities, and
sums while the rows are still in the cache. A relative width needs a pass to measure it first.
Differences are multiplied by a `unit`, a power of 2 that keeps their squares in range.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.lanes import WIDTH, exp, if_greater, load, sqrt, store, total, zeros
from pyg_ctxdiff.kernels.cpu.launch import (
    as_array,
    borrowing_kernel,
    embedded,
    kernel,
    launch,
    reordering_kernel,
)
from pyg_ctxdiff.kernels.protocol import CAP, LOWEST_LOGIT, Width
from pyg_ctxdiff.kernels.rows import Rows

_NODES = 16
# Each entry's s, u · d and two weights. Then its q, 2 scale q u · d, ψ, and share.
_S, _ALONG, _W_IN, _W_OUT, _Q, _SLOPE, _PSI, _SHARE = range(8)


class Measure(NamedTuple):
    """The diffusivity is exp(`scale` s), of the squared difference s in the `unit`.

    The logarithm of the typical s grows by `below` with each s under the `cap`, and by `through`
    s^(−3/4) with any s, since that moves the cap.
    """

    unit: float
    scale: float
    cap: float = math.inf
    below: float = 0.0
    through: float = 0.0

    @staticmethod
    def unit_for(x: Tensor) -> float:
        largest = max(map(abs, map(float, x.aminmax())))
        return 2.0 ** min(max(16 - math.frexp(largest)[1], -120), 120)

    @staticmethod
    def of(squares: Tensor, count: int, unit: float, width: Width) -> "Measure":
        """From the squares on all edges, of which `count` are no loops."""
        values, count = as_array(squares), max(count, 1)
        root = _sum_of_fourth_roots(values) / count if width.robust else math.inf
        cap = CAP * root**4
        total, capped = _capped_sum(values, values.dtype.type(min(cap, 1e38)))
        if not total / count > torch.finfo(squares.dtype).tiny ** 0.5:  # Nothing varies.
            return Measure(unit, float(width.scale))
        through = capped * CAP * root**3 / count / total if capped else 0.0
        return Measure(unit, float(width.scale) * count / total, cap, 1 / total, through)


class Step:
    """See `DiffusionStep` in `protocol`."""

    def __init__(
        self, w: Tensor, rate: Tensor, width: Width | None, rows: Rows, turned: Rows
    ) -> None:
        assert width is not None
        self._w, self._rate, self._width, self._rows, self._turned = w, rate, width, rows, turned

    @staticmethod
    def suits(x: Tensor, width: Width | None, rows: Rows) -> bool:
        return width is not None and not width.smooth and x.numel() > 0

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        rows, measure, squares = self._rows, Measure(1.0, float(self._width.scale)), x.new_empty(0)
        if self._width.relative:
            unit, squares = Measure.unit_for(x), self._squares
            launch(_squares, len(x), self._work(x), squares, x, unit, rows.ptr, rows.col)
            measure = Measure.of(squares, self._num_links, unit, self._width)
        out, inputs = x.new_empty(x.shape), (self._w, self._rate, squares[None], *measure[:2])
        launch(_forward, len(x), self._work(x), out, x, *inputs, rows.lists)
        return out, torch.tensor(measure, dtype=torch.float64, device="cpu")

    def backward(self, grad: Tensor, x: Tensor, *saved: Tensor) -> Tensor:
        """On an undirected graph, an edge and its reverse share a visit."""
        rows, turned, measure = self._rows, self._turned, tuple(saved[0].tolist())
        sides = [(rows, rows, 1.0, 0.0), (turned, turned, 0.0, 1.0)]
        sides = [(rows, turned, 1.0, 1.0)] if self._is_undirected else sides
        out, pull = grad.clone(memory_format=torch.contiguous_format), grad * self._rate[:, None]
        # The gradient of the typical square's logarithm, and each node's part in its factor.
        spread, shares = x.new_zeros(len(x) * self._width.relative, x.size(1)), np.zeros(len(x))
        for into, out_of, *counts in sides:
            lists = *into.lists, out_of.edge
            inputs = x, pull, self._w, tuple(counts), measure, lists
            launch(_backward, len(x), 2 * self._work(x), out, spread, shares, *inputs)
        return out.add_(spread, alpha=shares.sum() * 2 / len(sides)) if len(spread) else out

    def _work(self, x: Tensor) -> int:
        return len(self._rows.col) * (x.size(1) + WIDTH)

    @cached_property
    def _squares(self) -> Tensor:
        """All steps share it, since fresh memory costs a fifth of a step."""
        return torch.empty_like(self._w, memory_format=torch.contiguous_format)

    @cached_property
    def _num_links(self) -> int:
        return int(np.count_nonzero(np.not_equal(*as_array(self._rows.ends))))

    @cached_property
    def _is_undirected(self) -> bool:
        pairs = zip(self._rows.lists[:2], self._turned.lists[:2], strict=True)
        return all(np.array_equal(*as_array(pair)) for pair in pairs)


@embedded
def square(x: ndarray, i: int, j: int, unit: float) -> float:
    d = (load(x, i, 0) - load(x, j, 0)) * unit
    acc = d * d
    for c in range(WIDTH, x.shape[1], WIDTH):
        d = (load(x, i, c) - load(x, j, c)) * unit
        acc = acc + d * d
    return total(acc)


@embedded
def _squares_of(
    out: ndarray, base: int, x: ndarray, i: int, unit: float, ptr: ndarray, col: ndarray
) -> None:
    """Those of a node's entries, at their places less `base`."""
    if x.shape[1] > WIDTH:
        for p in range(ptr[i], ptr[i + 1]):
            out[np.uint64(p - base)] = square(x, i, col[p], unit)
        return
    own = load(x, i, 0) * unit
    for p in range(ptr[i], ptr[i + 1]):
        d = own - load(x, col[p], 0) * unit
        out[np.uint64(p - base)] = total(d * d)


@embedded
def gaussian(squares: Any, scale: float) -> Any:
    logit = squares * scale
    return exp(if_greater(logit, LOWEST_LOGIT, logit, LOWEST_LOGIT))


@embedded
def _most_entries(ptr: ndarray, start: int, stop: int) -> int:
    most: Any = 0
    for first in range(start, stop, _NODES):
        most = max(most, np.int64(ptr[min(first + _NODES, stop)] - ptr[first]))
    return most + WIDTH


@reordering_kernel
def _sum_of_fourth_roots(squares: ndarray) -> float:
    acc = 0.0
    for p in range(len(squares)):
        acc += np.sqrt(np.sqrt(squares[p]))
    return acc


@reordering_kernel
def _capped_sum(squares: ndarray, cap: float) -> tuple[float, int]:
    acc, capped = 0.0, 0
    for p in range(len(squares)):
        acc += min(squares[p], cap)
        capped += squares[p] > cap
    return acc, capped


@borrowing_kernel
def _squares(
    start: int, stop: int, out: ndarray, x: ndarray, unit: float, ptr: ndarray, col: ndarray
) -> None:
    for i in range(start, stop):
        _squares_of(out, 0, x, i, unit, ptr, col)


@kernel
def _forward(
    start: int,
    stop: int,
    out: ndarray,
    x: ndarray,
    w: ndarray,
    rate: ndarray,
    squares: ndarray,
    unit: float,
    scale: float,
    lists: Any,
) -> None:
    """`squares` `[1, E]` are those of the entries, or else empty."""
    (ptr, col, edge), known = lists, squares.size > 0
    q = np.zeros((1, _most_entries(ptr, start, stop)), x.dtype)
    for first in range(start, stop, _NODES):
        last, base = min(first + _NODES, stop), ptr[first]
        for i in range(first, first if known else last):
            _squares_of(q[0], base, x, i, unit, ptr, col)
        for k in range(0, ptr[last] - base, WIDTH):
            store(q, 0, k, gaussian(load(squares, 0, base + k) if known else load(q, 0, k), scale))
        for i in range(first, last):
            for c in range(0, x.shape[1], WIDTH):
                acc, own = zeros(x), load(x, i, c)
                for p in range(ptr[i], ptr[i + 1]):
                    acc = acc + (own - load(x, col[p], c)) * (w[edge[p]] * q[0, p - base])
                store(out, i, c, own - acc * rate[i])


@kernel
def _backward(
    start: int,
    stop: int,
    out: ndarray,
    spread: ndarray,
    shares: ndarray,
    x: ndarray,
    pull: ndarray,
    w: ndarray,
    counts: Any,
    measure: Any,
    lists: Any,
) -> None:
    """An entry takes q (u + 2 scale (u · d) d) from its node, for d = x_i − x_j and
    u = w_ij pull_i − w_ji pull_j. `counts` say whether each of the two edges is there."""
    (ptr, col, edge, reverse), (unit, scale, cap, below, through) = lists, measure
    inward, outward, relative = x.dtype.type(counts[0]), x.dtype.type(counts[1]), len(spread) > 0
    kept = np.zeros((8, _most_entries(ptr, start, stop)), x.dtype)
    for first in range(start, stop, _NODES):
        last, base = min(first + _NODES, stop), ptr[first]
        for i in range(first, last):
            for p in range(ptr[i], ptr[i + 1]):
                j, k, w_in, w_out = col[p], p - base, inward * w[edge[p]], outward * w[reverse[p]]
                s = along = zeros(x)
                for c in range(0, x.shape[1], WIDTH):
                    d = (load(x, i, c) - load(x, j, c)) * unit
                    s = s + d * d
                    along = along + (load(pull, i, c) * w_in - load(pull, j, c) * w_out) * d
                kept[_S, k], kept[_ALONG, k] = total(s), total(along)
                kept[_W_IN, k], kept[_W_OUT, k] = w_in, w_out
        for k in range(0, ptr[last] - base, WIDTH):
            s = load(kept, _S, k)
            q = gaussian(s, scale)
            slope = if_greater(s * scale, LOWEST_LOGIT, q * load(kept, _ALONG, k) * scale, 0)
            store(kept, _Q, k, q)
            store(kept, _SLOPE, k, slope * 2)
            if relative:
                root = sqrt(sqrt(s))
                moved = if_greater(s, 0, root * through / s, 0)
                store(kept, _PSI, k, if_greater(s, cap, moved, moved + below))
                store(kept, _SHARE, k, slope * s)
        for i in range(first, last):
            for c in range(0, x.shape[1], WIDTH):
                acc = wider = zeros(x)
                own, own_pull = load(x, i, c), load(pull, i, c)
                for p in range(ptr[i], ptr[i + 1]):
                    k, d = p - base, (own - load(x, col[p], c)) * unit
                    u = own_pull * kept[_W_IN, k] - load(pull, col[p], c) * kept[_W_OUT, k]
                    acc = acc + (u * kept[_Q, k] + d * kept[_SLOPE, k])
                    wider = wider + d * kept[_PSI, k]
                store(out, i, c, load(out, i, c) - acc)
                if relative:
                    store(spread, i, c, load(spread, i, c) + wider)
        if relative:
            for i in range(first, last):
                share = 0.0
                for p in range(ptr[i], ptr[i + 1]):
                    share += kept[_SHARE, p - base]
                shares[i] += share
