"""The primitives that every layer is made of, on a graph from `graph.prepare`.

Edge e runs from its source j to its target i. Node values are `[N, *]`, and edge values are `[E]`,
in the order of the graph's `edge_index`. With heads, they are `[N, heads, C]` and `[E, heads]`.
Sizes are checked, but values are not: a NaN reaches every result that depends on it. A result has
the dtype of the first argument, and half precision is accumulated in float32.

No function holds an `[edges, channels]` tensor, forward or backward, except under `torch.func`,
in an exported model, and for second derivatives of `edge_score` and `neighbor_layer_max`.
"""

from pyg_ctxdiff.ops.primitives import (
    common_neighbor_sum,
    difference_sum,
    edge_dot,
    edge_max,
    edge_score,
    edge_softmax,
    edge_sqdist,
    edge_sum,
    inverse_degree,
    neighbor_layer_max,
    neighbor_max,
    neighbor_sum,
)

__all__ = [
    "common_neighbor_sum",
    "difference_sum",
    "edge_dot",
    "edge_max",
    "edge_score",
    "edge_softmax",
    "edge_sqdist",
    "edge_sum",
    "inverse_degree",
    "neighbor_layer_max",
    "neighbor_max",
    "neighbor_sum",
]
