from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import LeakyReLU, Linear, Module, Sequential
from torch.nn.functional import logsigmoid
from torch_geometric.nn.inits import reset

from pyg_ctxdiff import ops
from pyg_ctxdiff._checks import check_count, check_edge_values
from pyg_ctxdiff._features import check_dtype, check_features, widen
from pyg_ctxdiff._waits import one_wait
from pyg_ctxdiff.exceptions import warn_unused
from pyg_ctxdiff.graph.adjacency import Adjacency, Graph, prepare_for
from pyg_ctxdiff.graph.derived import pairs
from pyg_ctxdiff.nn.base import FusedMessagePassing
from pyg_ctxdiff.nn.numerics import normalize_rows

# Logarithms of ratios that keep products and gradients within float32. Only an edge whose label is
# 0 can have a ratio above 1. No bound may lie at 1, where each node's strongest edge sits.
_LEAST, _MOST = -40.0, 20.0


class EdgeLabelUpdate(FusedMessagePassing):
    r"""The edge update of Kim et al., *Edge-labeling graph neural network for few-shot learning*
    (CVPR 2019). With :math:`s_{ij1} = \operatorname{sigmoid}(\mathrm{MLP}(|x_i - x_j|))` and
    :math:`s_{ij2} = 1 - s_{ij1}`,

    .. math:: \bar e_{ijd} = s_{ijd} e_{ijd} \frac{\sum_k e_{ikd}}{\sum_k s_{ikd} e_{ikd}}, \qquad
        e'_{ijd} = \bar e_{ijd} / (\bar e_{ij1} + \bar e_{ij2}).

    A zero denominator gives zeros, and no s counts as less than e⁻⁴⁰ of the largest into its node.
    The values of a sparse adjacency matrix are ignored. It costs O(E C H) time and O(E (C + H))
    memory, for an MLP of width H. On an undirected graph the MLP runs once for an edge and its
    reverse.

    Paper: https://arxiv.org/abs/1905.01436.

    Args:
        channels: The number of features C.
        hidden_channels: The width H of the default MLP.
        nn: Your own MLP, from `[*, C]` to a logit per row.
        fuse: Share the work of an edge and its reverse, and so bypass `edge_update`.

    Shapes:
        - **input:** `x` `[N, C]`, `edge_index` `[2, E]`, non-negative `edge_attr` `[E, 2]`
        - **output:** `[E, 2]`

    Example:
        >>> edge, known = torch.tensor([[0], [1]]), torch.tensor([[1.0, 0.0]])
        >>> EdgeLabelUpdate(4)(torch.randn(2, 4), edge, known).tolist()
        [[1.0, 0.0]]
    """

    returns_edges = True

    def __init__(
        self,
        channels: int,
        *,
        hidden_channels: int = 32,
        nn: Module | None = None,
        fuse: bool = True,
    ) -> None:
        super().__init__(fuse)
        self.channels = check_count("channels", channels)
        width = check_count("hidden_channels", hidden_channels)
        self._default_nn = nn is None
        warn_unused("beside 'nn'", hidden_channels=nn is not None and width != 32)
        if nn is None:
            nn = Sequential(Linear(channels, width), LeakyReLU(inplace=True), Linear(width, 1))
        self.nn = nn
        self.explain = False  # It sends no messages for an edge mask to weigh.

    def reset_parameters(self) -> None:
        super().reset_parameters()
        reset(self.nn)

    def forward(self, x: Tensor, edge_index: Adjacency, edge_attr: Tensor) -> Tensor:
        with one_wait():
            x = check_features("x", x, self.channels)
            if self._default_nn:
                check_dtype("x", x, self.nn)
            graph, like = prepare_for(x, edge_index), widen(x[:0])
            edge_attr = check_edge_values("edge_attr", edge_attr, like, graph.num_edges, 2)
        same, different = edge_attr.unbind(1)
        logit = self.edge_updater(graph, x=x).to(like.dtype)
        same, different = _reweigh(same, logit, graph), _reweigh(different, -logit, graph)
        return normalize_rows(torch.stack([same, different], dim=1)).to(x.dtype)

    def edge_update(self, x_i: Tensor, x_j: Tensor) -> Tensor:
        logit = self.nn((x_i - x_j).abs())
        if logit.shape not in ((x_i.size(0),), (x_i.size(0), 1)):
            raise ValueError(f"'nn' must return one logit per row (got {list(logit.shape)})")
        return logit.flatten()

    def fused_edge_update(self, graph: Graph, x: Tensor) -> Tensor:
        shared = graph.is_simple and not torch.compiler.is_compiling()
        (source, target), pair = pairs(graph) if shared else (graph.edge_index, None)
        logit = self.edge_update(x.index_select(0, target), x.index_select(0, source))
        return logit if pair is None else logit.index_select(0, pair)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.channels})"


def _reweigh(e: Tensor, logit: Tensor, graph: Graph) -> Tensor:
    """Multiply a channel by s = sigmoid(logit), and restore its sum into each node."""
    log_s, target = logsigmoid(logit), graph.edge_index[1]
    largest = ops.edge_max(log_s.masked_fill(e == 0, -1e30), graph)  # It cancels.
    weighed = e * (log_s - largest.index_select(0, target)).clamp(_LEAST, _MOST).exp()
    scale = ops.edge_sum(e, graph) * ops.inverse_degree(weighed, graph)
    return weighed * scale.index_select(0, target)
