"""The CPU's kernels that draw up a shortlist from tiles of dot products."""

from typing import Any

import llvmlite.binding
import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.launch import inlined, kernel, launch

_RUN = 64  # Entries tested at once. Most runs hold no candidate, and that test vectorises.


def product_dtype() -> torch.dtype:
    """bfloat16 where the processor multiplies it natively; emulated, it is slower than float32."""
    native = llvmlite.binding.get_host_cpu_features().get("avx512bf16", False)
    return torch.bfloat16 if native and torch.backends.mkldnn.is_available() else torch.float32


def shortlist(dots: Tensor, offset: Tensor, first: int, key: Tensor, index: Tensor) -> None:
    """Offer each row r the points `first + c`, with keys `offset[c] − dots[r, c]`.

    Each row of `key` and `index` is a max-heap of the smallest keys so far. `dots` is bfloat16
    and contiguous, or the transpose of such a tile.
    """
    function, tile = (_offer_rows, dots) if dots.is_contiguous() else (_offer_columns, dots.T)
    bits = tile.view(torch.int16)
    launch(function, len(dots), 4 * dots.numel(), bits, offset, first, key, index)


@inlined
def _widen(bits: Any) -> Any:
    return np.int32(np.int32(bits) << 16).view(np.float32)


@kernel
def _replace_top(key: ndarray, index: ndarray, row: int, new_key: float, new_index: int) -> None:
    parent, child, size = 0, 1, key.shape[1]
    while child < size:
        child += child + 1 < size and key[row, child + 1] > key[row, child]
        if key[row, child] <= new_key:
            break
        key[row, parent], index[row, parent] = key[row, child], index[row, child]
        parent, child = child, 2 * child + 1
    key[row, parent], index[row, parent] = new_key, new_index


@kernel
def _offer_rows(
    start: int, stop: int, bits: ndarray, offset: ndarray, first: int, key: ndarray, index: ndarray
) -> None:
    for r in range(start, stop):
        for begin in range(0, bits.shape[1], _RUN):
            run = range(np.uint64(begin), np.uint64(min(begin + _RUN, bits.shape[1])))
            found, worst = False, key[r, 0]
            for c in run:
                found |= offset[c] - _widen(bits[r, c]) < worst
            if found:
                for c in run:
                    value = offset[c] - _widen(bits[r, c])
                    if value < key[r, 0]:
                        _replace_top(key, index, r, value, first + np.int64(c))


@kernel
def _offer_columns(
    start: int, stop: int, bits: ndarray, offset: ndarray, first: int, key: ndarray, index: ndarray
) -> None:
    worst = key[:, 0].copy()
    for c in range(bits.shape[0]):
        for begin in range(start, stop, _RUN):
            run = range(np.uint64(begin), np.uint64(min(begin + _RUN, stop)))
            found, own = False, offset[c]
            for r in run:
                found |= own - _widen(bits[c, r]) < worst[r]
            if found:
                for r in run:
                    value = own - _widen(bits[c, r])
                    if value < worst[r]:
                        _replace_top(key, index, np.int64(r), value, first + c)
                        worst[r] = key[r, 0]
