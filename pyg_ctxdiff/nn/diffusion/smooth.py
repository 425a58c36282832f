from __future__ import annotations

from torch import Tensor

from pyg_ctxdiff import ops
from pyg_ctxdiff.graph.adjacency import Graph, require_simple
from pyg_ctxdiff.graph.derived import triangles
from pyg_ctxdiff.nn.diffusion.diffusivity import Diffusivity


class SmoothDiffusivity(Diffusivity):
    r"""Diffusivity that an edge's common neighbours must confirm:

    .. math:: q_{ij} = \min\Big(1, \sum_{k \in N[i] \cap N[j]}
        \frac{q(i,j) + q(i,k)\,q(k,j)}{s_i + s_j}\Big), \qquad s_i = \sum_{k \in N[i]} q(i,k),

    where :math:`q(k,l) = \exp(-\|f_k - f_l\|^2 / \sigma^2)` and N[i] is i with its neighbours.
    Even for a constant `f` it weakens edges that lie on few triangles.

    The graph must be undirected, with no self-loops or repeated edges. An edge costs
    O(C + min(deg i, deg j)) time, so hubs are harmless. Memory is O(N C + E).

    The formula is ours, after Kim et al. (ICCV 2015), https://arxiv.org/abs/1602.06439.

    Args:
        sigma: The difference in `f` at which an edge starts to close, `"auto"` or `"robust"`.
        relative: Count `sigma` in typical differences, as `Diffusivity` says.
        learn_sigma: Make `sigma` the start of a trained parameter.
        fuse: Use compiled kernels for q(i, j). With `False`, `edge_update` is called.

    Shapes:
        - **input:** `f` `[N, *]`, `edge_index` `[2, E]`
        - **output:** `[E]`

    Example:
        >>> import torch
        >>> SmoothDiffusivity(1.0)(torch.zeros(3), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]))
        tensor([0.8000, 0.8000, 0.8000, 0.8000])
    """

    def from_similarity(self, q: Tensor, f: Tensor, graph: Graph) -> Tensor:
        graph = require_simple(graph, "The smooth diffusivity")
        source, target = graph.edge_index
        s = 1 + ops.edge_sum(q, graph)
        # k = i and k = j add 2 q(i, j) each.
        support = (4 + triangles(graph)) * q + ops.common_neighbor_sum(q, q, graph)
        return (support / (s.index_select(0, source) + s.index_select(0, target))).clamp(max=1)
