"""The main job, from features to labels: in float32 on the device, against float64 on the CPU."""

from functools import cache, partial

import torch

from device_checks.bench import BACK_ENDS, switch_off_tf32, use_reference
from device_checks.samples import blobs, few_labels
from pyg_ctxdiff.models import ContextLabelPropagation
from pyg_ctxdiff.nn import KNNAffinity

LEAST_AGREEMENT = 0.98  # Rounding may move a node that lies between two classes.


def items(bench):
    switch_off_tf32()
    for route in BACK_ENDS:
        yield f"Features to labels, {route}", partial(check, bench, route)


def label(x, known):
    """Return the graph's edges, and each node's class."""
    edge_index, edge_weight = KNNAffinity()(x)
    return edge_index, ContextLabelPropagation().predict(known, edge_index, edge_weight=edge_weight)


def check(bench, route):
    bench.use(route)
    size = bench.size(route, card=(20_000, 64, 10), cpu=(2000, 64, 10), interpreter=(14, 8, 2))
    x, y = blobs(*size)
    edges, labels = label(x.to(bench.device), few_labels(y, 3).to(bench.device))
    edges, labels = _sorted(edges.cpu()), labels.cpu()
    expected_edges, expected = _reference(size)
    same_graph, agreement = torch.equal(edges, expected_edges), _share(labels == expected)
    return {
        "status": "ok" if same_graph and agreement >= LEAST_AGREEMENT else "wrong",
        "nodes": len(x),
        "same_graph": same_graph,
        "agreement": agreement,
        "accuracy": _share(labels == y),
        "cpu_accuracy": _share(expected == y),
    }


@cache
def _reference(size):
    use_reference()
    x, y = blobs(*size)
    edges, labels = label(x.double(), few_labels(y, 3))
    return _sorted(edges), labels


def _sorted(edges):
    return (edges[0] << 32 | edges[1]).sort().values


def _share(mask):
    return mask.double().mean().item()
