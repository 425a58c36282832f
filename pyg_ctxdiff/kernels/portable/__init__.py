"""The back end in plain torch, for any device."""

from pyg_ctxdiff.kernels.portable.contour import Stencil
from pyg_ctxdiff.kernels.portable.edges import (
    difference_sum,
    edge_dot,
    edge_max,
    edge_sqdist,
    edge_sum,
    neighbor_sum,
    segment_sum,
    sort_edges,
)
from pyg_ctxdiff.kernels.portable.nonlinear import (
    edge_score,
    layer_max,
    layer_max_backward,
    matching_sum,
    neighbor_max,
    slope_sum,
)
from pyg_ctxdiff.kernels.portable.points import exact_sqdist, farthest_points
from pyg_ctxdiff.kernels.portable.stencil import level_set_step, level_set_step_backward
from pyg_ctxdiff.kernels.portable.step import Step
from pyg_ctxdiff.kernels.portable.two_hop import (
    best_match_sum,
    best_match_sum_backward,
    common_neighbor_sum,
)
from pyg_ctxdiff.kernels.protocol import Extras

EXTRAS = Extras(diffusion_step=Step, contour_stencil=Stencil)

__all__ = [
    "EXTRAS",
    "best_match_sum",
    "best_match_sum_backward",
    "common_neighbor_sum",
    "difference_sum",
    "edge_dot",
    "edge_max",
    "edge_score",
    "edge_sqdist",
    "edge_sum",
    "exact_sqdist",
    "farthest_points",
    "layer_max",
    "layer_max_backward",
    "level_set_step",
    "level_set_step_backward",
    "matching_sum",
    "neighbor_max",
    "neighbor_sum",
    "segment_sum",
    "slope_sum",
    "sort_edges",
]
