"""The back end in plain torch, for any device."""

from pyg_ctxdiff.kernels.portable.edges import (
    best_match_sum,
    best_match_sum_backward,
    common_neighbor_sum,
    difference_sum,
    edge_dot,
    edge_max,
    edge_sqdist,
    edge_sum,
    exact_sqdist,
    farthest_points,
    neighbor_sum,
    segment_sum,
    sort_edges,
)
from pyg_ctxdiff.kernels.portable.stencil import level_set_step, level_set_step_backward
from pyg_ctxdiff.kernels.protocol import Extras

EXTRAS = Extras()

__all__ = [
    "EXTRAS",
    "best_match_sum",
    "best_match_sum_backward",
    "common_neighbor_sum",
    "difference_sum",
    "edge_dot",
    "edge_max",
    "edge_sqdist",
    "edge_sum",
    "exact_sqdist",
    "farthest_points",
    "level_set_step",
    "level_set_step_backward",
    "neighbor_sum",
    "segment_sum",
    "sort_edges",
]
