"""Differentiable primitives on a sorted graph. Internal: `ops` is their public face.

No primitive allocates an `[edges, channels]` tensor, forward or backward, and none checks its
input: node values are float32 or float64 matrices, edge values are vectors of the same dtype in
the caller's edge order, and the graph comes from `sort_edges`.
"""

from pyg_ctxdiff.kernels.csr import CSR, sort_and_cut, sort_edges, sorted_csr, unsorted_csr
from pyg_ctxdiff.kernels.nonlinear import edge_score, layer_max, neighbor_max
from pyg_ctxdiff.kernels.primitives import (
    difference_sum,
    edge_dot,
    edge_max,
    edge_softmax,
    edge_sqdist,
    edge_sqdist_between,
    edge_sum,
    neighbor_sum,
)
from pyg_ctxdiff.kernels.stencil import level_set_step
from pyg_ctxdiff.kernels.two_hop import best_match_sum, common_neighbor_sum

__all__ = [
    "CSR",
    "best_match_sum",
    "common_neighbor_sum",
    "difference_sum",
    "edge_dot",
    "edge_max",
    "edge_score",
    "edge_softmax",
    "edge_sqdist",
    "edge_sqdist_between",
    "edge_sum",
    "layer_max",
    "level_set_step",
    "neighbor_max",
    "neighbor_sum",
    "sort_and_cut",
    "sort_edges",
    "sorted_csr",
    "unsorted_csr",
]
