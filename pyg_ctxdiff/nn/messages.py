"""The two formulas that several layers share, each on both paths."""

from __future__ import annotations

from torch import Tensor

from pyg_ctxdiff import ops
from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.nn.base import FusedMessagePassing


class Flux(FusedMessagePassing):
    """`propagate(graph, f=f, weight=w)` is Σ_j w_ij (f_i − f_j)."""

    def message(self, f_i: Tensor, f_j: Tensor, weight: Tensor) -> Tensor:
        return weight[:, None] * (f_i - f_j)

    def message_and_aggregate(self, graph: Graph, f: Tensor, weight: Tensor) -> Tensor:
        return ops.difference_sum(f, weight, graph)


class SquaredDistance(FusedMessagePassing):
    """`edge_updater(graph, x=x)` is ‖x_i − x_j‖²."""

    def edge_update(self, x_i: Tensor, x_j: Tensor) -> Tensor:
        return (x_i - x_j).square().sum(1)

    def fused_edge_update(self, graph: Graph, x: Tensor) -> Tensor:
        return ops.edge_sqdist(x, x, graph)
