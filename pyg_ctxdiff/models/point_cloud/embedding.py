from __future__ import annotations

import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import Linear, ReLU, Sequential
from torch_geometric.nn import BatchNorm
from torch_geometric.nn.inits import reset

from pyg_ctxdiff._features import widen
from pyg_ctxdiff.graph.neighbors import neighbors
from pyg_ctxdiff.graph.sampling import sample
from pyg_ctxdiff.models.point_cloud.blocks import gather_max
from pyg_ctxdiff.nn.base import FusedMessagePassing
from pyg_ctxdiff.nn.dense import dense_block


class NeighborEmbedding(FusedMessagePassing):
    """Thin a cloud to well-spread centres, each of which pools its k nearest points:

    x'_i = MLP(max_j W [f_j − f_i ‖ f_i]), where f is a point's features and position.

    W is linear and the MLP comes after the maximum, so the edges need no features of their own.
    """

    def __init__(
        self, in_channels: int, out_channels: int, ratio: float, k: int, fuse: bool
    ) -> None:
        super().__init__(fuse, aggr="max")
        self.ratio, self.k = ratio, k
        self.offset = Linear(in_channels + 3, out_channels, bias=False)
        self.centre = Linear(in_channels + 3, out_channels, bias=False)
        norm = BatchNorm(out_channels, allow_single_element=True)
        self.mlp = Sequential(norm, ReLU(), dense_block(out_channels, out_channels))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for module in (self.offset, self.centre, self.mlp):
            reset(module)

    def forward(self, x: Tensor, pos: Tensor, batch: ndarray) -> tuple[Tensor, Tensor, ndarray]:
        """Return the centres' features, indices and clouds."""
        points = widen(pos.detach())
        centres, clouds = sample(
            points, batch, self.ratio, "random" if self.training else "outermost"
        )
        edges = neighbors(points.contiguous(), points[centres], self.k, batch, clouds)
        f = torch.cat([x, pos.to(x.dtype)], dim=1)
        own = self.centre(f[centres])
        h = widen(self.offset(f))
        if self.uses_kernels and len(h):
            pooled = gather_max(h, edges[0], edges[1], len(centres)) - h[centres]
        else:
            pooled = self.propagate(edges, h=(h, h[centres]))
        return self.mlp(pooled.to(own.dtype) + own), centres, clouds

    def message(self, h_i: Tensor, h_j: Tensor) -> Tensor:
        return h_j - h_i
