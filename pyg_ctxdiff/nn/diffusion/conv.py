from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import dropout
from torch_geometric.nn import Linear

from pyg_ctxdiff import ops
from pyg_ctxdiff._checks import check_count
from pyg_ctxdiff._features import widen
from pyg_ctxdiff._waits import one_wait
from pyg_ctxdiff.graph.adjacency import Adjacency, Graph, edge_weights
from pyg_ctxdiff.nn.base import FusedMessagePassing
from pyg_ctxdiff.nn.defaults import VersionedDefaults
from pyg_ctxdiff.nn.numerics import gaussian, unit_rows
from pyg_ctxdiff.nn.sizes import check_dropout, check_widths, is_lazy, no_rows, project

_KEY_CHANNELS = 16
_LOOP = 0.25  # About the q of a typical edge. At 1, a node's own features would drown the others.


class ContextDiffusionConv(VersionedDefaults, FusedMessagePassing):
    r"""A convolution that learns which edges to close, and keeps a node's own features apart:

    .. math:: x'_i = \frac{W_o x_i + b}{\sqrt{1 + d_i}}
        + \frac{s W_n x_i + \sum_j w_{ij} q_{ij} W_n x_j}{s + \sum_j w_{ij} q_{ij}}, \qquad
        q_{ij} = \exp(-\|a(x_i) - c(x_j)\|^2 / \sigma^2),

    where :math:`d_i = \sum_j w_{ij}`, and a and c are linear maps to 16 channels, scaled to length
    1. On inputs of one width they start equal and with no bias, so q starts as an edge-stopping
    diffusivity, at any scale of `x`. σ is learned too, and :math:`W_o` starts at 0. The layer is
    ours, and stands in for `GCNConv` or `SAGEConv`.

    A node counts as its own neighbour, with the weight s = ¼. If sources and targets differ in
    width, a row of zeros with weight 1 takes its place. So edge weights should be about 1. It costs
    O(E C) time beside the linear maps, and O(N C + E) memory.

    Args:
        in_channels: The width of `x`, or a pair: that of the sources and of the targets. With -1,
            the first call sets it.
        out_channels: The width C of the result.
        dropout: The chance that an edge is left out of the mean, in training.
        fuse: Use compiled kernels that store no messages. With `False`, `message` is called.

    Shapes:
        - **input:** `x` `[N, in_channels]`, dense or sparse, or a pair (sources, targets);
          `edge_index` `[2, E]`, `edge_weight` `[E]`
        - **output:** `[targets, out_channels]`; with `return_diffusivity`, also q `[E]`

    Example:
        >>> x, edges = torch.tensor([[1.0], [1.0], [-9.0]]), torch.tensor([[1, 2], [0, 0]])
        >>> out, q = ContextDiffusionConv(-1, 8)(x, edges, return_diffusivity=True)
        >>> out.shape, (q > 0.99).tolist()
        (torch.Size([3, 8]), [True, False])
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        *,
        dropout: float = 0.0,
        fuse: bool = True,
    ) -> None:
        super().__init__(fuse)
        source, target = check_widths(in_channels)
        self.in_channels, self.out_channels = in_channels, check_count("out_channels", out_channels)
        self.own, self.neighbor = Linear(target, out_channels), Linear(source, out_channels, False)
        self.target_key = Linear(target, _KEY_CHANNELS)
        self.source_key = Linear(source, _KEY_CHANNELS)
        self.dropout = check_dropout(dropout)
        self.log_sigma = torch.nn.Parameter(torch.empty(()))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for linear in (self.own, self.neighbor, self.target_key, self.source_key):
            linear.reset_parameters()
        torch.nn.init.constant_(self.log_sigma, 0.35)  # Keys at right angles give q = 1 / e.
        if not self._is_lazy():
            self._start()

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Adjacency,
        edge_weight: Tensor | None = None,
        *,
        return_diffusivity: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        with one_wait():
            source, target, graph = self.read_pair(x, edge_index, sparse=True)
            w = edge_weights(graph, edge_weight, widen(no_rows(target)))
        maps = (self.own, target), (self.neighbor, source)
        keys = (self.target_key, target), (self.source_key, source)
        if self._is_lazy():
            for linear, rows in (*maps, *keys):
                project(linear, "x", no_rows(rows), 0)
            self._start()

        own, value = (project(linear, "x", rows, graph.num_nodes) for linear, rows in maps)
        a, c = (unit_rows(project(key, "x", rows, graph.num_nodes)) for key, rows in keys)
        q = gaussian(self.edge_updater(graph, a=a, c=c), widen(self.log_sigma).exp())
        weight = dropout(w * q, self.dropout, self.training)
        total = self.propagate(graph, value=value, weight=weight)
        loop = 1.0
        if self._defaults > 1 and source.size(1) == target.size(1):
            mine = value if source is target else project(self.neighbor, "x", target, value.size(0))
            total, loop = total.add(mine, alpha=_LOOP), _LOOP
        out = own * (1 + ops.edge_sum(w, graph)).rsqrt()[:, None]
        out = torch.addcdiv(out, total, loop + ops.edge_sum(weight, graph)[:, None])
        out = out[: target.size(0)].to(target.dtype)
        return (out, q.to(out.dtype)) if return_diffusivity else out

    def edge_update(self, a_i: Tensor, c_j: Tensor) -> Tensor:
        return (a_i - c_j).square().sum(1)

    def fused_edge_update(self, graph: Graph, a: Tensor, c: Tensor) -> Tensor:
        return ops.edge_sqdist(a, c, graph)

    def message(self, value_j: Tensor, weight: Tensor) -> Tensor:
        return weight[:, None] * value_j

    def message_and_aggregate(self, graph: Graph, value: Tensor, weight: Tensor) -> Tensor:
        return ops.neighbor_sum(value, weight, graph)

    def _is_lazy(self) -> bool:
        return is_lazy(self.own) or is_lazy(self.neighbor)

    def _start(self) -> None:
        """What the initial weights need beyond the random ones, once their sizes are known."""
        for parameter in (self.own.weight, self.source_key.bias, self.target_key.bias):
            torch.nn.init.zeros_(parameter)
        if self.source_key.weight.shape == self.target_key.weight.shape:
            self.source_key.load_state_dict(self.target_key.state_dict())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels})"
