"""The primitives that every layer is made of, on a graph from `graph.prepare`.

Edge e runs from its source j to its target i. Node values are `[N, *]`, and edge values are `[E]`,
in the order of the graph's `edge_index`. `edge_dot` and `edge_sqdist` take only `[N]` or `[N, C]`.
Sizes are checked, but values are not: a NaN reaches every result that depends on it. A result has
the dtype of the first argument, and half precision is accumulated in float32.

No function holds an `[edges, channels]` tensor, forward or backward, except under `torch.func`.
"""

from pyg_ctxdiff.ops.primitives import (
    common_neighbor_sum,
    difference_sum,
    edge_dot,
    edge_max,
    edge_softmax,
    edge_sqdist,
    edge_sum,
    inverse_degree,
    neighbor_sum,
)

__all__ = [
    "common_neighbor_sum",
    "difference_sum",
    "edge_dot",
    "edge_max",
    "edge_softmax",
    "edge_sqdist",
    "edge_sum",
    "inverse_degree",
    "neighbor_sum",
]
