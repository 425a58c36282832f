"""The layers whose message is a neighbour's row, at most weighted."""

from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from pyg_ctxdiff import ops
from pyg_ctxdiff.acceleration.base import Accelerated, Left, pair
from pyg_ctxdiff.graph.adjacency import kept
from pyg_ctxdiff.graph.derived import degrees


class Summing(Accelerated):
    def fused_propagate(
        self, edge_index: Any, size: Any, x: Any, edge_weight: Tensor | None = None
    ) -> Tensor:
        source, target = pair(x)
        edges = self.edges(edge_index, size, source, target)
        graph, rows = edges.graph, edges.padded(source)
        if edge_weight is not None:
            if self.aggregation == "max" or edge_weight.numel() != graph.num_edges:
                raise Left("there is no kernel for these edge weights")
            rows = rows.to(torch.promote_types(rows.dtype, edge_weight.dtype))
            edge_weight = edge_weight.view(-1).to(torch.promote_types(rows.dtype, torch.float32))
        if self.aggregation == "max":
            return edges.cut(ops.neighbor_max(rows, graph))
        if self.aggregation == "mean":
            dtype = torch.promote_types(rows.dtype, torch.float32)
            share = kept(
                graph,
                f"share in {dtype}",
                lambda: 1 / degrees(graph).to(dtype)[graph.edge_index[1]],
            )
            edge_weight = share if edge_weight is None else edge_weight * share
        return edges.cut(ops.neighbor_sum(rows, edge_weight, graph))


class GCNConv(Summing, pyg.GCNConv):
    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        """Without weights, the layers also share the normalisation, which costs more than a sum."""
        is_usual = self.normalize and not self.cached and edge_weight is None
        if not (is_usual and isinstance(x, Tensor) and self._suits(edge_index)):
            return pyg.GCNConv.forward(self, x, edge_index, edge_weight)
        options = x.size(self.node_dim), self.improved, self.add_self_loops, self.flow, x.dtype
        own = self.memo(edge_index)
        edges, weight = own.get(("norm", *options), lambda: gcn_norm(own.edges, None, *options))
        out = self.propagate(edges, x=self.lin(x), edge_weight=weight)
        return out if self.bias is None else out + self.bias

    def _suits(self, edge_index: Any) -> bool:
        try:
            self.check(edge_index, self.out_channels)
        except Left:
            return False
        return True


class SAGEConv(Summing, pyg.SAGEConv):
    break_even = 4


class GraphConv(Summing, pyg.GraphConv):
    break_even = 4


class GINConv(Summing, pyg.GINConv):
    break_even = 4


class APPNP(Summing, pyg.APPNP):
    pass


class SGConv(Summing, pyg.SGConv):
    pass
