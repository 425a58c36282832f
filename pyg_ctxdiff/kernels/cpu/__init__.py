"""The CPU back end: Numba kernels, compiled on first use and cached on disk."""

from pyg_ctxdiff.kernels.cpu.contour import Stencil
from pyg_ctxdiff.kernels.cpu.descent import Descent
from pyg_ctxdiff.kernels.cpu.distances import exact_sqdist
from pyg_ctxdiff.kernels.cpu.nonlinear import (
    edge_score,
    layer_max,
    layer_max_backward,
    matching_sum,
    neighbor_max,
    slope_sum,
)
from pyg_ctxdiff.kernels.cpu.one_hop import (
    difference_sum,
    edge_dot,
    edge_max,
    edge_softmax,
    edge_sqdist,
    edge_sum,
    neighbor_sum,
)
from pyg_ctxdiff.kernels.cpu.regions import region_force
from pyg_ctxdiff.kernels.cpu.sampling import farthest_points
from pyg_ctxdiff.kernels.cpu.sort import sort_edges
from pyg_ctxdiff.kernels.cpu.stencil import level_set_step, level_set_step_backward
from pyg_ctxdiff.kernels.cpu.step import Step
from pyg_ctxdiff.kernels.cpu.two_hop import (
    best_match_sum,
    best_match_sum_backward,
    common_neighbor_sum,
)
from pyg_ctxdiff.kernels.cpu.unsorted import unsorted_step
from pyg_ctxdiff.kernels.protocol import Extras

EXTRAS = Extras(
    steps_per_check=1,
    edge_softmax=edge_softmax,
    diffusion_step=Step,
    unsorted_step=unsorted_step,
    conjugate_gradients=Descent,
    region_force=region_force,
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
