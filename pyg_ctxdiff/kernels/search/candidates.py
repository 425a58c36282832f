"""The shortlists of `scan`, and the kernels that keep them."""

from typing import Any

import llvmlite.binding
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.lanes import splat
from pyg_ctxdiff.kernels.cpu.launch import as_array, borrowing_kernel, helper, launch

RUN = 64  # Products that are tested at once.
_PATIENCE = 5  # A query gives up once more than one point in so many needed an exact distance.


def product_dtype() -> torch.dtype:
    """bfloat16 where the processor multiplies it natively; emulated, it is slower than float32."""
    native = llvmlite.binding.get_host_cpu_features().get("avx512bf16", False)
    return torch.bfloat16 if native and torch.backends.mkldnn.is_available() else torch.float32


class Shortlists:
    """For each query of `y`, the points of `x` that may be among its `k` nearest.

    A point's key is its offset less the product. A query's `bar` is the negative of the largest key
    that it still admits, and `uppers` holds its k smallest sums of a key and that point's margin.
    """

    def __init__(
        self, x: Tensor, y: Tensor, k: int, offset: ndarray, margin_x: ndarray, margin_y: ndarray
    ) -> None:
        bar = np.where(np.isfinite(margin_y), np.float32(-np.inf), np.float32(np.inf))
        self._index, self._bar = np.empty((len(y), 4 * k + 16), np.int32), bar[: len(y)]
        keys, count = np.empty(self._index.shape, np.float32), np.zeros(len(y), np.int64)
        allowance = np.full(len(y), len(x) // _PATIENCE + 4 * keys.shape[1])
        exact, self._k, self._features = np.empty((len(y), k + 1)), k, x.size(1)
        self._lists = self._index, keys, count, bar, allowance, exact, *as_array((x, y))
        self._bounds = np.full((len(y), k), np.inf, np.float32), offset, margin_x, margin_y

    def offer(self, dots: Tensor, i: int, j: int, mirrored: bool) -> None:
        """Take bfloat16 products of the queries from i and the points from j, or the reverse."""
        parts = dots.size(1) // RUN if mirrored else len(dots)
        inputs = dots.view(torch.int16), i, j, mirrored, self._bounds, self._lists
        launch(_offer, parts, 4 * dots.numel(), *inputs)

    def finish(self) -> tuple[Tensor, Tensor]:
        """The nearest points, and the queries that gave up."""
        work = 2 * self._index.size * self._features
        launch(_finish, len(self._index), work, self._k, self._lists)
        index, failed = self._index[:, : self._k], np.flatnonzero(self._bar == np.inf)
        return torch.from_numpy(index.astype(np.int64)), torch.from_numpy(failed)


@intrinsic
def _reaching(_: Any, bits: Any, row: Any, column: Any, own: Any, others: Any, first: Any) -> Any:
    """Bit c says whether the product at `[row, column + c]` reaches `own + others[first + c]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def run(of: int, place: Any, element: Any) -> Any:
            data = context.make_array(signature.args[of])(context, builder, args[of]).data
            pointer = ir.VectorType(element, RUN).as_pointer()
            return builder.load(builder.bitcast(builder.gep(data, [place]), pointer), align=1)

        shape = context.make_array(bits)(context, builder, args[0]).shape
        place = builder.add(builder.mul(args[1], builder.extract_value(shape, 1)), args[2])
        wide = builder.zext(run(0, place, ir.IntType(16)), ir.VectorType(ir.IntType(32), RUN))
        needed = builder.fadd(run(4, args[5], ir.FloatType()), splat(builder, args[3], RUN))
        dots = builder.bitcast(builder.shl(wide, ir.Constant(wide.type, [16] * RUN)), needed.type)
        return builder.bitcast(builder.fcmp_ordered(">=", dots, needed), ir.IntType(RUN))

    return types.int64(bits, types.intp, types.intp, types.float32, others, types.intp), generate


@intrinsic
def _lowest_bit(_: Any, mask: Any) -> Any:
    return mask(mask), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(1))


@intrinsic
def _widen(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = builder.zext(args[0], ir.IntType(32))
        return builder.bitcast(builder.shl(wide, wide.type(16)), ir.FloatType())

    return types.float32(bits), generate


@borrowing_kernel
def _offer(
    start: int, stop: int, bits: ndarray, i: int, j: int, mirrored: bool, bounds: Any, lists: Any
) -> None:
    """Threads share out the queries: the tile's rows or, if `mirrored`, its runs of columns."""
    (uppers, offset, margin_x, margin_y), (index, keys, count, bar, _, _, _, _) = bounds, lists
    rows = range(len(bits)) if mirrored else range(start, stop)
    runs = range(start, stop) if mirrored else range(bits.shape[1] // RUN)
    mine, theirs = (offset, bar) if mirrored else (bar, offset)
    for r in rows:
        for run in runs:
            found = _reaching(bits, r, run * RUN, mine[i + r], theirs, j + run * RUN)
            while found:
                c, found = run * RUN + _lowest_bit(found), found & (found - 1)
                q, p = (j + c, i + r) if mirrored else (i + r, j + c)
                key = offset[p] - _widen(bits[r, c])
                if key > -bar[q]:
                    continue
                index[q, count[q]], keys[q, count[q]] = p, key
                count[q] += 1
                upper, slot = key + margin_x[p], uppers.shape[1] - 1
                if upper < uppers[q, slot]:
                    while slot and upper < uppers[q, slot - 1]:
                        uppers[q, slot], slot = uppers[q, slot - 1], slot - 1
                    uppers[q, slot] = upper
                    bar[q] = -(uppers[q, -1] + margin_y[q])
                if count[q] == index.shape[1]:
                    _thin(q, uppers.shape[1], 3 * index.shape[1] // 4, lists)


@borrowing_kernel
def _finish(start: int, stop: int, k: int, lists: Any) -> None:
    for q in range(start, stop):
        _thin(q, k, np.int64(0), lists)


@helper
def _thin(q: int, k: int, most: int, lists: Any) -> None:
    """Drop the points beyond the bar. If over `most` remain, keep the `k` nearest, in order."""
    index, keys, count, bar, allowance, exact, x, y = lists
    size = 0
    for slot in range(count[q]):
        index[q, size], keys[q, size] = index[q, slot], keys[q, slot]
        size += keys[q, slot] <= -bar[q]
    count[q] = size
    if size <= most:
        return
    best = exact[q]
    for seen in range(size):
        p, key, sqdist, slot = index[q, seen], keys[q, seen], 0.0, seen if seen < k else k
        for d in range(x.shape[1]):
            difference = np.float64(y[q, d]) - np.float64(x[p, d])
            sqdist += difference * difference
        while slot and (
            sqdist < best[slot - 1] or (sqdist == best[slot - 1] and p < index[q, slot - 1])
        ):
            best[slot], index[q, slot], keys[q, slot] = (
                best[slot - 1],
                index[q, slot - 1],
                keys[q, slot - 1],
            )
            slot -= 1
        best[slot], index[q, slot], keys[q, slot] = sqdist, p, key
    count[q], allowance[q] = k, allowance[q] - size
    if most and allowance[q] < 0:
        bar[q] = np.inf
