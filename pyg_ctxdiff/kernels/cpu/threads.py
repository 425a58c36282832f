"""Running one function on several threads at once.

After each of its operations, torch's OpenMP threads spin for milliseconds, and would take the cores
from any other pool. So the function runs on those very threads, where the OpenMP runtime lets it.
Numba's `parallel=True` is no way out: it aborts in forked `DataLoader` workers.
"""

import ctypes
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

_Callback = ctypes.CFUNCTYPE(None, ctypes.py_object)
_fork_team = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)  # On Linux.
if _fork_team is not None:
    _fork_team.argtypes = (_Callback, ctypes.py_object, ctypes.c_uint, ctypes.c_uint)
    _fork_team.restype = None
_call = _Callback(lambda function: function())


def run_on_threads(function: Callable[[], None], num_threads: int) -> None:
    """Call `function` on this thread and on up to `num_threads - 1` others, and wait for all."""
    errors: list[BaseException] = []

    def guarded() -> None:
        try:
            function()
        except BaseException as error:  # A C callback cannot raise.
            errors.append(error)

    if _fork_team is not None:
        _fork_team(_call, guarded, num_threads, 0)
    else:
        helpers = [_pool(os.getpid()).submit(guarded) for _ in range(num_threads - 1)]
        guarded()
        for helper in helpers:
            helper.result()
    if errors:
        raise errors[0]


@functools.cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """One pool per process: threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="pyg_ctxdiff")
