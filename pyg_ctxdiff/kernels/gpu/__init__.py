"""The Triton back end. What it has no kernel for comes from `portable`."""

from pyg_ctxdiff.kernels.gpu.contour import Stencil
from pyg_ctxdiff.kernels.gpu.descent import Descent
from pyg_ctxdiff.kernels.gpu.nonlinear import edge_score, matching_sum, neighbor_max, slope_sum
from pyg_ctxdiff.kernels.gpu.one_hop import (
    difference_sum,
    edge_dot,
    edge_max,
    edge_softmax,
    edge_sqdist,
    edge_sum,
    neighbor_sum,
)
from pyg_ctxdiff.kernels.gpu.sampling import farthest_points
from pyg_ctxdiff.kernels.gpu.stencil import level_set_step, level_set_step_backward
from pyg_ctxdiff.kernels.gpu.step import Step
from pyg_ctxdiff.kernels.gpu.two_hop import common_neighbor_sum
from pyg_ctxdiff.kernels.portable import (
    best_match_sum,
    best_match_sum_backward,
    exact_sqdist,
    layer_max,
    layer_max_backward,
    sort_edges,
)
from pyg_ctxdiff.kernels.protocol import Extras

EXTRAS = Extras(
    edge_softmax=edge_softmax,
    diffusion_step=Step,
    conjugate_gradients=Descent,
    contour_stencil=Stencil,
)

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
    "slope_sum",
    "sort_edges",
]
