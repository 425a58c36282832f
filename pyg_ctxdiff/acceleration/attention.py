"""The attention layers. Their dropout acts on `[E, heads]` as in PyG, and so drops the same."""

from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch.nn.functional import dropout, leaky_relu
from torch.utils.checkpoint import checkpoint

from pyg_ctxdiff import ops
from pyg_ctxdiff._foreign import hand_over_attention
from pyg_ctxdiff.acceleration.base import Accelerated, Edges, Left, is_stock


class Attending(Accelerated):
    aggregations = ("sum",)

    def fused_propagate(self, edge_index: Any, size: Any, x: Any, alpha: Tensor) -> Tensor:
        return self.attend(self.edges(edge_index, size, *x), x[0], alpha)

    def attend(self, edges: Edges, values: Tensor, alpha: Tensor) -> Tensor:
        values = edges.padded(values.to(torch.promote_types(values.dtype, alpha.dtype)))
        return edges.cut(ops.neighbor_sum(values, alpha, edges.graph))

    def width(self, source: Tensor) -> int:
        return self.heads * self.out_channels

    def dropped(self, alpha: Tensor) -> Tensor:
        return dropout(alpha, self.dropout, self.training)

    def edge_features(self, edges: Edges, edge_attr: Tensor) -> tuple[Tensor, Tensor]:
        """Them as `[E, D]`, and the matrix of `lin_edge` as `[D, heads, C]`."""
        attr = edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr
        if self.lin_edge is None or attr.shape[:-1] != (edges.graph.num_edges,):
            raise Left("'edge_attr' does not fit the layer or the edges")
        if not is_stock(self.lin_edge, pyg.Linear) or self.lin_edge.bias is not None:
            raise Left("'lin_edge' is not a plain linear map")
        identity = torch.eye(attr.size(1), dtype=attr.dtype, device=attr.device)
        return attr, self.lin_edge(identity).unflatten(1, (self.heads, -1))


class GATConv(Attending, pyg.GATConv):
    break_even = 2

    def fused_edge_updater(
        self, edge_index: Any, size: Any, alpha: Any, edge_attr: Tensor | None
    ) -> Tensor:
        edges = self.edges(edge_index, size, *alpha)
        graph, source = edges.graph, edges.padded(alpha[0])
        target = torch.zeros_like(source) if alpha[1] is None else edges.padded(alpha[1])
        if edge_attr is None or self.lin_edge is None:
            ends, ones = (target[..., None], source[..., None]), source.new_ones(self.heads, 1)
            score = ops.edge_score(*ends, ones, graph, self.negative_slope)
        else:
            attr, matrix = self.edge_features(edges, edge_attr)
            j, i = graph.edge_index
            score = source.index_select(0, j) + target.index_select(0, i)
            score = leaky_relu(score + attr @ (matrix * self.att_edge).sum(2), self.negative_slope)
        return self.dropped(ops.edge_softmax(score, graph))


class GATv2Conv(Attending, pyg.GATv2Conv):
    def fused_edge_updater(
        self, edge_index: Any, size: Any, x: Any, edge_attr: Tensor | None
    ) -> Tensor:
        edges, dtype = (
            self.edges(edge_index, size, *x),
            torch.promote_types(x[0].dtype, self.att.dtype),
        )
        graph, (source, target) = edges.graph, (edges.padded(rows.to(dtype)) for rows in x)
        if edge_attr is None:
            score = ops.edge_score(target, source, self.att[0], graph, self.negative_slope)
            return self.dropped(ops.edge_softmax(score, graph))
        (attr, matrix), att = self.edge_features(edges, edge_attr), self.att

        def scores(ends: Tensor, attr: Tensor) -> Tensor:
            total = source.index_select(0, ends[0]) + target.index_select(0, ends[1])
            total += (attr @ matrix.flatten(1)).view_as(total)
            return (leaky_relu(total, self.negative_slope) * att).sum(2)

        # Here each edge needs all channels, so it goes in parts, which the backward pass repeats.
        step = max(graph.num_nodes, 1 << 14)
        parts = zip(graph.edge_index.split(step, 1), attr.split(step), strict=True)
        score = torch.cat([checkpoint(scores, *part, use_reentrant=False) for part in parts])
        return self.dropped(ops.edge_softmax(score, graph))


class TransformerConv(Attending, pyg.TransformerConv):
    def fused_propagate(  # type: ignore[override]
        self,
        edge_index: Any,
        size: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        edge_attr: Tensor | None,
    ) -> Tensor:
        edges = self.edges(edge_index, size, key, query)
        graph, i, query = edges.graph, edges.graph.edge_index[1], query * self.out_channels**-0.5
        score = ops.edge_dot(edges.padded(query), edges.padded(key), graph)
        if edge_attr is not None:  # q · U e = Uᵀ q · e, so no edge needs all channels.
            attr, matrix = self.edge_features(edges, edge_attr)
            taste = torch.einsum("nhc,dhc->nhd", query, matrix).index_select(0, i)
            score = score + (taste * attr[:, None]).sum(2).to(score.dtype)
        elif self.lin_edge is not None:
            raise Left("'edge_attr' is missing")
        hand_over_attention(self, alpha := ops.edge_softmax(score, graph))
        out = self.attend(edges, value, alpha := self.dropped(alpha))
        if edge_attr is None:
            return out
        terms = alpha[..., None] * attr[:, None]
        sums = terms.new_zeros(len(out), *terms.shape[1:]).index_add_(0, i, terms)
        return out + torch.einsum("nhd,dhc->nhc", sums, matrix)
