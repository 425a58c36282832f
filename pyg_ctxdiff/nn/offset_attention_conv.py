from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import ReLU, Sequential
from torch.nn.functional import dropout, pad
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import reset
from torch_geometric.utils import scatter

from pyg_ctxdiff import ops
from pyg_ctxdiff._checks import check_count
from pyg_ctxdiff._features import check_features, weight_dtype
from pyg_ctxdiff.graph.adjacency import Adjacency, Graph
from pyg_ctxdiff.nn.base import FusedMessagePassing
from pyg_ctxdiff.nn.defaults import VersionedDefaults
from pyg_ctxdiff.nn.sizes import check_dropout, check_width, check_widths, no_rows, project

_SLOW = 0.1  # At full pace, the paths of a node's own features would learn its label by heart.


class OffsetAttentionConv(VersionedDefaults, FusedMessagePassing):
    r"""Offset attention (Guo et al., *PCT*, 2021) as a convolution, with heads and edge features:

    .. math:: x'_i = o_i + a_i + 0.1\, \mathrm{MLP}(o_i - a_i), \qquad o_i = 0.1\, (W_o x_i + b),

    .. math:: a_i = \big\Vert_h
        \frac{W^h_v x_i + n_i \sum_j \alpha^h_{ij} (W^h_v x_j + U^h_v e_{ij})}{1 + n_i},

    .. math:: \alpha^h_{ij} = \operatorname{softmax}_j
        \big(W^h_q x_i \cdot (W^h_k x_j + U^h_k e_{ij}) / \sqrt{d}\big).

    Node i has :math:`n_i` edges, and counts as one more neighbour, unless sources and targets
    differ in width. Each head is d = `ceil(out_channels / heads)` wide, and any surplus channels
    are summed into the first ones. The MLP has one hidden layer and no batch statistics, and starts
    at 0. With C output channels and D edge features, it costs O(E (C + `heads` D)) time beside the
    linear maps, and O(N C + E `heads` D) memory.

    Paper: https://doi.org/10.1007/s41095-021-0229-5. Only the offset is taken from it.

    Args:
        in_channels: The width of `x`, or a pair: that of the sources and of the targets. With -1,
            the first call sets it.
        out_channels: The width of the result, whatever the number of heads.
        heads: The number of heads.
        edge_dim: The width D of `edge_attr`, or -1. A sparse matrix's values can stand in for it.
        dropout: The chance that an attention weight is dropped, in training.
        fuse: Use compiled kernels that store no messages. With `False`, `message` is called.

    Shapes:
        - **input:** `x` `[N, in_channels]`, dense or sparse, or a pair (sources, targets);
          `edge_index` `[2, E]`, `edge_attr` `[E, D]`
        - **output:** `[targets, out_channels]`; with `return_attention_weights`, also the edges
          `[2, E]` and their weights `[E, heads]`

    Example:
        >>> users, items, bought = torch.randn(3, 8), torch.randn(2, 5), torch.tensor([[2], [0]])
        >>> OffsetAttentionConv(-1, 16, heads=4)((users, items), bought).shape
        torch.Size([2, 16])
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        *,
        heads: int = 1,
        edge_dim: int | None = None,
        dropout: float = 0.0,
        fuse: bool = True,
    ) -> None:
        super().__init__(fuse)
        source, target = check_widths(in_channels)
        self.in_channels, self.out_channels = in_channels, check_count("out_channels", out_channels)
        self.heads, self.dropout = check_count("heads", heads), check_dropout(dropout)
        self.edge_dim = None if edge_dim is None else check_width("edge_dim", edge_dim)
        width = -(-out_channels // heads) * heads
        self.own, self.query = Linear(target, out_channels), Linear(target, width)
        self.key, self.value = Linear(source, width, False), Linear(source, width, False)
        self.edge = None if edge_dim is None else Linear(edge_dim, 2 * width, False)
        hidden = max(out_channels, 16)
        self.mlp = Sequential(Linear(out_channels, hidden), ReLU(), Linear(hidden, out_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for module in (self.own, self.query, self.key, self.value, self.edge, self.mlp):
            reset(module)
        for parameter in self.mlp[-1].parameters():
            torch.nn.init.zeros_(parameter)

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Adjacency,
        edge_attr: Tensor | None = None,
        *,
        return_attention_weights: bool | None = None,
    ) -> Tensor | tuple[Tensor, tuple[Tensor, Tensor]]:
        source, target, graph = self.read_pair(x, edge_index, sparse=True)
        count, pace = target.size(0), _SLOW if self._defaults > 1 else 1
        own = pace * project(self.own, "x", target, count)
        query, key, value = (
            project(linear, "x", rows, graph.num_nodes).unflatten(1, (self.heads, -1))
            for linear, rows in ((self.query, target), (self.key, source), (self.value, source))
        )
        attr, for_keys, for_values = self._read_edges(edge_attr, graph, target, value)

        logits = self.edge_updater(graph, query=query, key=key)
        if attr is not None:  # q · U e = Uᵀ q · e, so no edge needs all channels.
            taste = torch.einsum("nhc,dhc->nhd", query, for_keys).to(attr.dtype)
            logits = logits + (taste[graph.edge_index[1]] * attr[:, None]).sum(2)
        alpha = ops.edge_softmax(logits * query.size(2) ** -0.5, graph)

        kept = dropout(alpha, self.dropout, self.training)
        sums = self.propagate(graph, value=value, alpha=kept, attr=attr)[:count]
        sums = sums.unflatten(1, (self.heads, -1))
        attended = sums[:, :, : value.size(2)]
        if attr is not None:
            attended = attended + torch.einsum(
                "nhd,dhc->nhc", sums[:, :, value.size(2) :], for_values
            )
        attended = attended.flatten(1)
        if self._defaults > 1 and source.size(1) == target.size(1):
            mine = value.flatten(1) if source is target else project(self.value, "x", target, count)
            degree = ops.edge_sum(mine.new_ones(graph.num_edges), graph)[:count, None]
            attended = attended + (mine - attended) / (1 + degree)
        attended = self._fold(attended)
        out = self.mlp((own - attended).to(weight_dtype(self, own)))
        out = (own + attended).add(out, alpha=pace).to(target.dtype)
        weights = graph.edge_index, alpha.to(out.dtype)
        return (out, weights) if return_attention_weights else out

    def edge_update(self, query_i: Tensor, key_j: Tensor) -> Tensor:
        return (query_i * key_j).sum(2)

    def fused_edge_update(self, graph: Graph, query: Tensor, key: Tensor) -> Tensor:
        return ops.edge_dot(query, key, graph)

    def message(self, value_j: Tensor, alpha: Tensor, attr: Tensor | None) -> Tensor:
        if attr is not None:
            value_j = torch.cat([value_j, attr[:, None].expand(-1, self.heads, -1)], 2)
        return (alpha[:, :, None] * value_j).flatten(1)

    def message_and_aggregate(
        self, graph: Graph, value: Tensor, alpha: Tensor, attr: Tensor | None
    ) -> Tensor:
        sums = ops.neighbor_sum(value, alpha, graph)
        if attr is not None:
            terms = alpha[:, :, None] * attr[:, None]
            sums = torch.cat([sums, scatter(terms, graph.edge_index[1], 0, value.size(0))], 2)
        return sums.flatten(1)

    def _fold(self, joined: Tensor) -> Tensor:
        """Wrap the channels beyond `out_channels` round, so that every head counts."""
        if joined.size(1) == self.out_channels:
            return joined
        joined = pad(joined, (0, -joined.size(1) % self.out_channels))
        return joined.unflatten(1, (-1, self.out_channels)).sum(1)

    def _read_edges(
        self, attr: Tensor | None, graph: Graph, x: Tensor, value: Tensor
    ) -> tuple[Tensor | None, ...]:
        """The features `[E, D]`, and their maps to the keys and to the values `[D, heads, d]`."""
        if self.edge is None:
            if attr is not None:
                raise ValueError("'edge_attr' was given, but the layer has no 'edge_dim'")
            return None, None, None
        attr = graph.edge_weight if attr is None else attr
        attr = attr[:, None] if isinstance(attr, Tensor) and attr.dim() == 1 else attr
        attr = check_features("edge_attr", attr, None, x.device)
        if attr.size(0) != graph.num_edges:
            raise ValueError(f"'edge_attr' must have {graph.num_edges} rows (got {len(attr)})")
        project(self.edge, "edge_attr", no_rows(attr).to(x.dtype), 0)  # To check or set its width.
        maps = self.edge.weight.T.unflatten(1, (2, self.heads, -1)).to(value.dtype)
        return attr.to(value.dtype), *maps.unbind(1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"
