from __future__ import annotations

from typing import Any

from torch import Tensor

from pyg_ctxdiff import ops
from pyg_ctxdiff._checks import check_finite
from pyg_ctxdiff._features import as_matrix
from pyg_ctxdiff._waits import one_wait
from pyg_ctxdiff.graph.adjacency import Adjacency, edge_weights, infer_num_nodes, prepare
from pyg_ctxdiff.nn.base import FusedMessagePassing
from pyg_ctxdiff.nn.numerics import safe_sqrt


class GraphDivergence(FusedMessagePassing):
    r"""The adjoint of `GraphGradient`, which takes a flux S on the edges back to the nodes:

    .. math:: (\nabla^* S)_i = \frac{1}{2 d_i} \sum_j (\sqrt{w_{ji}} S_{ji} - \sqrt{w_{ij}} S_{ij}),
        \qquad d_i = \sum_j w_{ij},

    and 0 where :math:`d_i = 0`. The sign is the paper's: for symmetric w and q,
    :math:`\nabla^* q \nabla` is `AnisotropicLaplacian`. Like its input, it costs O(E C).

    Paper: Kim et al. (ICCV 2015), https://arxiv.org/abs/1602.06439.

    Shapes:
        - **input:** `flux` `[E, *]`, `edge_index` `[2, E]`, `edge_weight` `[E]`. Give `num_nodes`
          if the last nodes of a plain `edge_index` may be isolated.
        - **output:** `[N, *]`

    Example:
        >>> import torch
        >>> GraphDivergence()(torch.tensor([-3.0, 3.0]), torch.tensor([[0, 1], [1, 0]]))
        tensor([-3.,  3.])
    """

    def __init__(self) -> None:
        super().__init__(fuse=False)

    def __getattr__(self, name: str) -> Any:
        # `to_hetero` and `HeteroConv` ask for this only if a relation joins two types of nodes,
        # which the layer cannot tell from its input.
        if name == "add_self_loops":
            raise TypeError("GraphDivergence cannot run on edges that join two types of nodes")
        return super().__getattr__(name)

    def forward(
        self,
        flux: Tensor,
        edge_index: Adjacency,
        edge_weight: Tensor | None = None,
        *,
        num_nodes: int | None = None,
    ) -> Tensor:
        with one_wait():
            s = check_finite("flux", as_matrix("flux", flux))
            graph = prepare(
                edge_index, infer_num_nodes(edge_index) if num_nodes is None else num_nodes
            )
            if s.size(0) != graph.num_edges or s.device != graph.edge_index.device:
                raise ValueError(
                    f"'flux' must have a row for each of the {graph.num_edges} edges, "
                    f"on their device (got {s.size(0)} rows on {s.device})"
                )
            w = edge_weights(graph, edge_weight, s)
        s = safe_sqrt(w)[:, None] * s
        outgoing = self.propagate(graph.transpose(), s=s)
        incoming = self.propagate(graph, s=s)
        out = (outgoing - incoming) * ops.inverse_degree(w, graph)[:, None] / 2
        return out.reshape(graph.num_nodes, *flux.shape[1:]).to(flux.dtype)

    def message(self, s: Tensor) -> Tensor:
        return s
