"""Peak memory as the allocators report it, so that the insides of custom ops count too."""

import tracemalloc

import torch
from torch.profiler import ProfilerActivity, profile


def peak_bytes(function, device):
    """The most that torch holds for `function`, plus the most that NumPy, Numba and Python do.

    Imports and compilation count as well, so call `function` once beforehand.
    """
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return _traced_peak(function) + torch.cuda.max_memory_allocated() - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        traced = _traced_peak(function)
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return traced + int(torch.tensor([0, *changes]).cumsum(0).max())


def _traced_peak(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
