from __future__ import annotations

from torch import Tensor

from pyg_ctxdiff.graph.adjacency import Adjacency
from pyg_ctxdiff.nn.base import FusedMessagePassing
from pyg_ctxdiff.nn.numerics import safe_sqrt


class GraphGradient(FusedMessagePassing):
    r"""The gradient of node values, on the edge from j to i:

    .. math:: (\nabla f)_{ij} = \sqrt{w_{ij}} \, (f_j - f_i).

    Its result has a row per edge, so it costs O(E C) time and memory and has nothing to fuse.
    `AnisotropicLaplacian` is the divergence of the gradient without that cost.

    Paper: Kim et al. (ICCV 2015), https://arxiv.org/abs/1602.06439.

    Shapes:
        - **input:** `f` `[N, *]`, `edge_index` `[2, E]`, `edge_weight` `[E]`
        - **output:** `[E, *]`

    Example:
        >>> import torch
        >>> GraphGradient()(torch.tensor([1.0, 4.0]), torch.tensor([[0, 1], [1, 0]]))
        tensor([-3.,  3.])
    """

    returns_edges = True

    def __init__(self) -> None:
        super().__init__(fuse=False)

    def forward(
        self, f: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None
    ) -> Tensor:
        x, graph, w = self.read(f, edge_index, edge_weight, name="f")
        out = self.edge_updater(graph, f=x, w=w)
        return out.reshape(graph.num_edges, *f.shape[1:]).to(f.dtype)

    def edge_update(self, f_i: Tensor, f_j: Tensor, w: Tensor) -> Tensor:
        return safe_sqrt(w)[:, None] * (f_j - f_i)
