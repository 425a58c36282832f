"""The time and peak memory of each route, in float32 and with torch's default settings."""

from functools import cache, partial

import numpy as np
import torch

from device_checks.bench import BACK_ENDS, Unavailable
from device_checks.cases import CASES
from device_checks.clock import copy_share, copy_speed, measure
from device_checks.labels import label
from device_checks.samples import blobs, few_labels, sample
from pyg_ctxdiff.graph import fps, knn_graph, prepare
from pyg_ctxdiff.nn import ContextDiffusion

CHANNELS = 64
ROUTES = (*BACK_ENDS, "message()")
JOBS = {
    "Features to labels": label,
    "Exact kNN": lambda x, _: knn_graph(x, 10),
    "Sampling a quarter of 70 clouds": lambda x, _: fps(
        torch.rand(len(x), 3, device=x.device), torch.arange(len(x), device=x.device) % 70, 0.25
    ),
}


def items(bench):
    def on(routes, name, function, *arguments):
        for route in routes:
            yield f"{name}, {route}", partial(_time, bench, route, function, *arguments)

    small, large, huge = (200, 1000, 5000) if bench.is_rehearsal else (4096, 65_000, 500_000)
    yield "A copy", lambda: {"gigabytes_a_second": copy_speed(bench) / 1e6}
    for name, job in JOBS.items():
        yield from on(BACK_ENDS, name, whole_job, job)
    yield from on(ROUTES, f"A plain step with no gradient, {huge} nodes", plain_step, huge)
    for case in CASES:
        if case.dense:
            yield from on((*ROUTES, "dense"), f"{case.name}, {small} nodes", layer, case, small)
    for case in CASES:
        yield from on(ROUTES, f"{case.name}, {large} nodes", layer, case, large)


def layer(bench, route, case, num_nodes):
    """Forward and backward. Each way, any route must move the inputs and the output once."""
    run, input_bytes = case.step(sample(num_nodes, CHANNELS), bench.device, route)
    least, figures = 2 * (input_bytes + run().nbytes), measure(bench, run)
    return figures | {"copy_share": copy_share(bench, least, figures["ms"])}


@torch.no_grad()
def plain_step(bench, route, num_nodes, num_steps=20):
    """The share of a copy's speed if each row is read once, and if it is read for each edge."""
    inputs = sample(num_nodes, CHANNELS)
    x, edges, w = (inputs[name].to(bench.device) for name in ("x", "edge_index", "edge_weight"))
    diffuse = ContextDiffusion(num_steps=num_steps, sigma=1.0, fuse=route != "message()")
    figures = measure(bench, partial(diffuse.to(bench.device), x, prepare(edges, num_nodes), w))
    ms, once = figures["ms"] / num_steps, 2 * x.nbytes + 12 * len(w)
    return figures | {
        "ms": ms,
        "copy_share": copy_share(bench, once, ms),
        "copy_share_row_an_edge": copy_share(bench, once + len(w) * x[0].nbytes, ms),
    }


def whole_job(bench, route, job):
    x, known = (value.to(bench.device) for value in _data(bench))
    return {"nodes": len(x), "features": x.size(1)} | measure(bench, partial(job, x, known))


def _time(bench, route, function, *arguments):
    bench.use(route)
    if route == "Triton" and bench.is_rehearsal:
        raise Unavailable("the interpreter's time says nothing of a card's")
    return function(bench, route, *arguments)


@cache
def _data(bench):
    if bench.data:
        arrays = np.load(bench.data)
        x, y = torch.tensor(arrays["x"]).flatten(1).float(), torch.tensor(arrays["y"]).long()
    else:
        x, y = blobs(1000 if bench.is_rehearsal else 70_000, 784)  # The size of MNIST.
    return x, few_labels(y, 1)
