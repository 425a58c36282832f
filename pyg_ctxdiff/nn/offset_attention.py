from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import Linear
from torch_geometric.nn.inits import reset

from pyg_ctxdiff import ops
from pyg_ctxdiff._checks import check_choice, check_count
from pyg_ctxdiff._features import check_dtype, check_features, widen
from pyg_ctxdiff._foreign import edge_mask
from pyg_ctxdiff._waits import one_wait
from pyg_ctxdiff.graph.adjacency import Adjacency, Graph, prepare_for
from pyg_ctxdiff.graph.derived import with_loops
from pyg_ctxdiff.nn.base import FusedMessagePassing
from pyg_ctxdiff.nn.dense import dense_block
from pyg_ctxdiff.ops.primitives import edge_log_softmax

NORMALIZATIONS = ("softmax", "pct")


class OffsetAttention(FusedMessagePassing):
    r"""The offset attention of Guo et al., *PCT: Point cloud transformer* (2021), along edges:

    .. math:: x'_i = x_i + \mathrm{FF}\Big(x_i - \sum_j \alpha_{ij} W_v x_j\Big),

    where FF is a linear layer, batch normalisation and ReLU. With `"softmax"`,

    .. math:: \alpha_{ij} = \operatorname{softmax}_j (W_q x_i \cdot W_k x_j / \sqrt{d}),
        \qquad d = \mathrm{channels} / 4.

    With `"pct"`, as in PCT's code, :math:`W_q = W_k` and nothing is scaled; a softmax runs over
    each source's outgoing edges, and each target's incoming weights are then divided by their sum.

    Each point attends to itself: missing self-loops are added after the given edges. The values of
    a sparse adjacency matrix are ignored. It costs O(N C² + E C) time and O(N C + E) memory.

    Paper: https://doi.org/10.1007/s41095-021-0229-5. The form along given edges is ours.

    Args:
        channels: The number of features C.
        normalization: `"softmax"` or `"pct"`.
        fuse: Use compiled kernels that store no messages. With `False`, `message` is called.

    Shapes:
        - **input:** `x` `[N, C]`, `edge_index` `[2, E]`
        - **output:** `[N, C]`; with `return_attention_weights`, also the edges with their loops
          `[2, E']` and their weights `[E']`

    Example:
        >>> x, one_edge = torch.ones(2, 8), torch.tensor([[0], [1]])
        >>> out, (edges, alpha) = OffsetAttention(8)(x, one_edge, return_attention_weights=True)
        >>> edges.tolist(), alpha.tolist()
        ([[0, 0, 1], [1, 0, 1]], [0.5, 1.0, 0.5])
    """

    def __init__(self, channels: int, *, normalization: str = "softmax", fuse: bool = True) -> None:
        super().__init__(fuse)
        self.channels = check_count("channels", channels)
        self.normalization = check_choice("normalization", normalization, NORMALIZATIONS)
        self.query = Linear(channels, max(channels // 4, 1), bias=False)
        self.key = (
            None if normalization == "pct" else Linear(channels, max(channels // 4, 1), False)
        )
        self.value = Linear(channels, channels, bias=False)
        self.feed_forward = dense_block(channels, channels)

    @property
    def in_channels(self) -> int:
        """The same as `channels`, under the name that PyG's wrappers read."""
        return self.channels

    out_channels = in_channels

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for module in (self.query, self.key, self.value, self.feed_forward):
            reset(module)

    def forward(
        self, x: Tensor, edge_index: Adjacency, *, return_attention_weights: bool = False
    ) -> Tensor | tuple[Tensor, tuple[Tensor, Tensor]]:
        with one_wait():
            x = check_features("x", x, self.channels)
            check_dtype("x", x, self.query)
            query = self.query(x)
            key = query if self.key is None else self.key(x)
            attended, weights = self.attend(query, key, self.value(x), edge_index)
        out = x + self.feed_forward(x - attended.to(x.dtype))
        return (out, weights) if return_attention_weights else out

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, edge_index: Adjacency
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Return Σ_j α_ij value_j, and the pair (edges, α). A subclass may override it."""
        with one_wait():
            query, key, values = _check_core(query, key, value)
            graph = prepare_for(values, edge_index)
        graph, needless = with_loops(graph)
        logits = self.edge_updater(graph, query=query, key=key)
        if needless is not None:
            logits = logits.masked_fill(needless, -1e30)
        if self.normalization == "pct":  # In logarithms, since the literal form gives 0 / 0.
            alpha = ops.edge_softmax(edge_log_softmax(logits, graph.transpose()), graph)
        else:
            alpha = ops.edge_softmax(logits * query.size(1) ** -0.5, graph)
        out = self.propagate(graph, value=values, alpha=alpha)
        return out.to(value.dtype), (graph.edge_index, alpha.to(value.dtype))

    def edge_update(self, query_i: Tensor, key_j: Tensor) -> Tensor:
        return (query_i * key_j).sum(1)

    def fused_edge_update(self, graph: Graph, query: Tensor, key: Tensor) -> Tensor:
        return ops.edge_dot(query, key, graph)

    def message(self, value_j: Tensor, alpha: Tensor) -> Tensor:
        return alpha[:, None] * value_j

    def message_and_aggregate(self, graph: Graph, value: Tensor, alpha: Tensor) -> Tensor:
        return ops.neighbor_sum(value, alpha, graph)

    def explain_message(self, inputs: Tensor, dim_size: int | None) -> Tensor:
        """PyG's own version expects all loops to have been replaced, not the missing ones added."""
        mask = edge_mask(self)
        return (
            inputs
            * torch.nn.functional.pad(mask, (0, inputs.size(0) - mask.size(0)), value=1)[:, None]
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.channels}, normalization={self.normalization!r})"


def _check_core(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    query = widen(check_features("query", query))
    key = check_features("key", key, query.size(1), query.device).to(query.dtype)
    value = check_features("value", value, None, query.device).to(query.dtype)
    if not query.size(0) == key.size(0) == value.size(0):
        raise ValueError("'query', 'key' and 'value' must each have a row per node")
    return query, key, value
