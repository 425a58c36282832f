"""What one forward and backward call asks of the host: operators, and waits for the device."""

import warnings
from functools import partial

import torch
from torch.profiler import ProfilerActivity, profile

from device_checks.bench import BACK_ENDS
from device_checks.cases import CASES
from device_checks.layers import SIZES
from device_checks.samples import sample

# The operators whose results the host must see. Unlike CUDA's waits, they show on any device.
READS = ("item", "nonzero", "equal", "_unique2", "masked_select", "unique_consecutive")


def items(bench):
    for route in BACK_ENDS:
        for case in CASES:
            yield f"{case.name}, {route}", partial(count, bench, case, route)


def count(bench, case, route):
    bench.use(route)
    size = bench.size(route, **SIZES)
    run, _ = case.step(sample(*size), bench.device, route)
    run()  # It compiles kernels and fills the graph's caches.
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        run()
        bench.wait()
    events = profiler.events()
    figures = {
        "operators": sum(map(_is_outermost_operator, events)),
        "custom_ops": sum(event.name.startswith("pyg_ctxdiff::") for event in events),
        "host_reads": sum(event.name.removeprefix("aten::") in READS for event in events),
    }
    return figures | ({"host_syncs": _cuda_syncs(run)} if bench.is_cuda else {})


def _is_outermost_operator(event):
    """Whether it is one of torch's operators, and no part of another."""
    parent = event.cpu_parent
    return event.name.startswith("aten::") and not (parent and parent.name.startswith("aten::"))


def _cuda_syncs(run):
    """The waits that torch warns of. These include copies to and from the host."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            run()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing CUDA operation" in str(w.message) for w in caught)
