"""What one forward and backward call asks of the host: operators, and waits for the device."""

import warnings
from functools import partial

import torch

from device_checks.bench import BACK_ENDS
from device_checks.cases import CASES
from device_checks.layers import SIZES
from device_checks.samples import sample
from device_checks.tally import Tally


def items(bench):
    for route in BACK_ENDS:
        for case in CASES:
            yield f"{case.name}, {route}", partial(count, bench, case, route)


def count(bench, case, route):
    bench.use(route)
    size = bench.size(route, **SIZES)
    run, _ = case.step(sample(*size), bench.device, route)
    run()  # It compiles kernels and fills the graph's caches.
    figures = Tally.of(run).totals()
    return figures | ({"host_syncs": _cuda_syncs(run)} if bench.is_cuda else {})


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
