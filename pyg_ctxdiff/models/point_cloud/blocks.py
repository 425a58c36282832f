"""The smaller parts of the point cloud transformer."""

import torch
from torch import Tensor
from torch.nn import Linear, Module
from torch_geometric.utils import scatter

from pyg_ctxdiff._devices import widest
from pyg_ctxdiff._features import widen
from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.nn import TMDLayer
from pyg_ctxdiff.nn.dense import dense_block


class OffsetTMD(Module):
    """`OffsetAttention`, with a step of TMD on the values in place of the attention."""

    def __init__(self, channels: int, *, fuse: bool) -> None:
        super().__init__()
        self.value = Linear(channels, channels, bias=False)
        self.tmd = TMDLayer(channels, fuse=fuse)
        self.feed_forward = dense_block(channels, channels)

    def forward(self, x: Tensor, graph: Graph, batch: Tensor) -> Tensor:
        return x + self.feed_forward(x - self.tmd(x, self.value(x), graph, batch))


def in_unit_ball(pos: Tensor, batch: Tensor, num_clouds: int) -> Tensor:
    """Each cloud centred on its mean, and scaled so that its farthest point lies at distance 1."""
    clouds, points = Groups(batch, num_clouds), widest(pos)
    points = points - clouds.spread(clouds.sum(points) / clouds.size.clamp(min=1)[:, None])
    extent = clouds.spread(clouds.max(torch.linalg.vector_norm(points, dim=1)))
    return (points / extent.where(extent > 0, 1)[:, None]).to(pos.dtype)


def pool(x: Tensor, batch: Tensor, num_clouds: int) -> Tensor:
    """Each cloud's maximum, or zeros if it has no points. `batch` must be sorted."""
    if len(x) == 0:
        return x.sum(0).expand(num_clouds, -1)
    rows = torch.arange(len(x), device=x.device)
    return gather_max(widen(x), rows, batch, num_clouds).to(x.dtype)


def gather_max(x: Tensor, rows: Tensor, owner: Tensor, count: int) -> Tensor:
    """The maximum of `x[rows]` for each of `count` owners. `owner` must be sorted."""
    if torch.are_deterministic_algorithms_enabled():  # embedding_bag's gradient would raise.
        return scatter(x.index_select(0, rows), owner, dim_size=count, reduce="max")
    starts = torch.searchsorted(owner, torch.arange(count, device=x.device))
    return torch.nn.functional.embedding_bag(rows, x, starts, mode="max")
