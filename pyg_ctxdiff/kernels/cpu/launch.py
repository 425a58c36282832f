"""Compiling a kernel, and running it over ranges of rows on as many threads as torch uses."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from pyg_ctxdiff._foreign import WITHOUT_C_ENTRY, WITHOUT_NUMBA_RUNTIME, WITHOUT_PYTHON_ENTRY
from pyg_ctxdiff.kernels.cpu.threads import run_on_threads


def _jit(cache: bool = True, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    def compile_lazily(function: Callable[..., Any]) -> Any:
        compiled = numba.njit(nogil=True, error_model="numpy", **WITHOUT_C_ENTRY, **options)(
            function
        )
        if cache:
            with suppress(RuntimeError):  # No folder is writable, so each process compiles anew.
                compiled.enable_caching()
        return compiled

    return compile_lazily


kernel = _jit(fastmath={"contract"})
# Reordered sums vectorise. That pays along a row, but across neighbours it makes slow gathers.
reordering_kernel = _jit(fastmath={"contract", "reassoc"})
# Allocates nothing, and so need not count references, which slows threads and compiling.
borrowing_kernel = _jit(fastmath={"contract"}, **WITHOUT_NUMBA_RUNTIME)
# For a function that only kernels call, and that sums along rows.
helper = _jit(
    False, fastmath={"contract", "reassoc"}, **WITHOUT_NUMBA_RUNTIME, **WITHOUT_PYTHON_ENTRY
)
inlined = numba.njit(inline="always")
# Inlined by LLVM, which compiles deep nests of helpers much faster than Numba's own inlining does.
embedded = _jit(fastmath={"contract"}, forceinline=True, cache=False, **WITHOUT_NUMBA_RUNTIME)

# Waking a thread costs about as much as this many multiply-adds.
_WORK_PER_THREAD = 1 << 21
# Python hears Ctrl-C only between calls of a kernel, so no call does more than this.
WORK_PER_RANGE = 1 << 28


def as_array(value: Any) -> Any:
    """View a tensor as a C-contiguous array. Unsigned indices spare Numba its wraparound test."""
    if isinstance(value, tuple):
        return tuple(map(as_array, value))
    if not isinstance(value, Tensor):
        return value
    array = value.detach().contiguous().numpy()
    return array.view(np.uint32) if array.dtype == np.int32 else array


def launch(function: Callable[..., None], num_rows: int, work: int, *args: Any) -> None:
    """Call `function(start, stop, *args)` on ranges that cover the rows, and wait for it.

    `work` is a rough count of multiply-adds. Tensors that the kernel writes must be contiguous.
    """
    arrays = [as_array(arg) for arg in args]
    num_threads = max(min(torch.get_num_threads(), work // _WORK_PER_THREAD, num_rows), 1)
    if num_threads == 1 and work <= WORK_PER_RANGE:
        function(0, num_rows, *arrays)
        return

    # Threads claim ranges as they go, so hubs hold nobody up. Each claim takes the GIL.
    num_ranges = num_threads * min(max(work // (8 * _WORK_PER_THREAD * num_threads), 1), 4)
    step = -(-num_rows // max(num_ranges, work // WORK_PER_RANGE))
    starts = deque(range(0, num_rows, step))  # Unlike an iterator, it is safe without the GIL.

    def claim() -> int | None:
        try:
            return starts.popleft()
        except IndexError:
            return None

    def drain() -> None:
        try:
            while (start := claim()) is not None:
                function(start, min(start + step, num_rows), *arrays)
        finally:
            starts.clear()  # After an interruption, the other threads stop too.

    run_on_threads(drain, num_threads)
