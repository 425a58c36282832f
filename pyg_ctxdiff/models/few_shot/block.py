"""One layer of the edge-labeling GNN.

Its two networks start as a clustering rule, to which training adds: near nodes are alike, and a
node moves towards those like it. From a random start the edge loss learns far more slowly.
"""

import torch
from torch import Tensor
from torch.nn import LeakyReLU, Linear, Module, Parameter, Sequential
from torch.nn.functional import layer_norm
from torch_geometric.nn.inits import reset

from pyg_ctxdiff._features import weight_dtype
from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.nn import EdgeLabelUpdate, EdgeNormalizedConv, TMDLayer


class Block(Module):
    """A node update, then TMD if asked for, then an edge update."""

    def __init__(self, channels: int, first: bool, tmd: bool, fuse: bool) -> None:
        super().__init__()
        # Before the first edge update, a query's like neighbours are all of its neighbours.
        self.nodes = EdgeNormalizedConv(_NodeNetwork(channels, 0.0 if first else 1.5), fuse=fuse)
        self.tmd = TMDLayer(channels, fuse=fuse) if tmd else None
        self.edges = EdgeLabelUpdate(channels, nn=_EdgeNetwork(channels), fuse=fuse)

    def forward(
        self, x: Tensor, graph: Graph, edge_attr: Tensor, batch: Tensor
    ) -> tuple[Tensor, Tensor]:
        out = self.nodes(x, graph, edge_attr).to(x.dtype)
        if self.tmd is not None:
            out = self.tmd(x.to(self.tmd.step_size.dtype), out, graph, batch)
        return out, self.edges(out, graph, edge_attr)


class _Correction(Sequential):
    """An MLP whose output starts small."""

    def __init__(self, in_channels: int, width: int, out_channels: int) -> None:
        super().__init__(
            Linear(in_channels, width), LeakyReLU(inplace=True), Linear(width, out_channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        return 0.1 * super().forward(x.to(weight_dtype(self, x)))


class _NodeNetwork(Module):
    """From [own ‖ like mean ‖ unlike mean] to their weighted sum, corrected and standardised."""

    def __init__(self, channels: int, pull: float) -> None:
        super().__init__()
        self.pull, self.mix = pull, Parameter(torch.empty(3, 1))
        self.correction = _Correction(3 * channels, channels, channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.mix.data.copy_(self.mix.new_tensor([[1.0], [self.pull], [0.0]]))
        reset(self.correction)

    def forward(self, parts: Tensor) -> Tensor:
        out = (self.mix * parts.unflatten(1, (3, -1))).sum(1) + self.correction(parts)
        return layer_norm(out, out.shape[1:])


class _EdgeNetwork(Module):
    """From |x_i − x_j| to a logit that falls with the distance, and a correction."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.log_slope, self.threshold = Parameter(torch.empty(())), Parameter(torch.empty(()))
        self.correction = _Correction(channels, 32, 1)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.constant_(self.log_slope, 2.0)
        torch.nn.init.constant_(self.threshold, -0.5)
        reset(self.correction)

    def forward(self, difference: Tensor) -> Tensor:
        nearness = self.threshold - difference.square().mean(1, keepdim=True)
        return self.log_slope.exp() * nearness + self.correction(difference)
