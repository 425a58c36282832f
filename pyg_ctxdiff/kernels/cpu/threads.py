"""Running one function on several threads at once.

After each of its operations, torch's OpenMP threads spin for milliseconds, and would take the cores
from any other pool. So the function runs on those very threads, where the OpenMP runtime lets it.
Numba's `parallel=True` is no way out: it aborts in forked `DataLoader` workers.
"""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from pyg_ctxdiff._foreign import openmp_team

_fork_team = openmp_team()


def run_on_threads(function: Callable[[], None], num_threads: int) -> None:
    """Call `function` on this thread and on up to `num_threads - 1` others, and wait for all."""
    errors: list[BaseException] = []

    def guarded() -> None:
        try:
            function()
        except BaseException as error:  # A C callback cannot raise.
            errors.append(error)

    if _fork_team is not None:
        _fork_team(guarded, num_threads)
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
