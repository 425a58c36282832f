"""Time, peak memory, and the speed of a plain copy."""

import statistics
import time
from functools import cache

import torch


def measure(bench, function):
    """The median time of up to 10 calls after the first, and on CUDA their peak memory."""
    function()  # It compiles kernels and fills the graph's caches.
    bench.wait()
    if bench.is_cuda:
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
    times, budget = [], 0.05 if bench.is_rehearsal else 1
    while len(times) < 10 and sum(times) < budget:
        start = time.perf_counter()
        function()
        bench.wait()
        times.append(time.perf_counter() - start)
    figures = {"ms": 1e3 * statistics.median(times), "calls": len(times)}
    if bench.is_cuda:
        figures["peak_mb"] = (torch.cuda.max_memory_allocated() - held) / 1e6
    return figures


@cache
def copy_speed(bench):
    """Bytes read and written a millisecond, in a block that outgrows the cache."""
    block = torch.ones(1 << (24 if bench.is_rehearsal else 27), device=bench.device)
    into = torch.empty_like(block)
    copies = measure(bench, lambda: [into.copy_(block) for _ in range(10)])
    return 10 * 2 * block.nbytes / copies["ms"]


def copy_share(bench, num_bytes, ms):
    """The speed at which these bytes were moved, as a share of a copy's."""
    return num_bytes / ms / copy_speed(bench)
