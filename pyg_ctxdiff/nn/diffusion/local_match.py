from __future__ import annotations

from torch import Tensor

from pyg_ctxdiff._checks import check_count, require_range
from pyg_ctxdiff._devices import widest
from pyg_ctxdiff.graph.adjacency import Graph, require_simple
from pyg_ctxdiff.graph.derived import degrees
from pyg_ctxdiff.nn.diffusion.diffusivity import Diffusivity
from pyg_ctxdiff.ops.primitives import best_match_sum


class LocalMatchDiffusivity(Diffusivity):
    r"""Diffusivity that is high where the neighbourhoods of an edge's ends look alike:

    .. math:: q_{ij} = q(i,j) \, \frac{m_{ij} + m_{ji}}{2}, \qquad
        m_{ij} = \operatorname*{mean}_{k \in N[i]} \frac{1 + \max_{l \in N[j]} q(k,l)}{2},

    where :math:`q(k,l) = \exp(-\|f_k - f_l\|^2 / \sigma^2)` and N[i] is i with its neighbours.

    The graph must be undirected, with no self-loops or repeated edges. An edge costs
    O(C deg i deg j) time, and memory is O(N C + E). It has first derivatives only.

    The formula is ours, after Kim et al. (ICCV 2015), https://arxiv.org/abs/1602.06439.

    Args:
        sigma: The difference in `f` at which an edge starts to close, `"auto"` or `"robust"`.
        relative: Count `sigma` in typical differences, as `Diffusivity` says.
        learn_sigma: Make `sigma` the start of a trained parameter.
        max_pairs: Refuse a graph on which more pairs (k, l) than this would be compared. A CPU core
            compares about 10⁹ a second.
        fuse: Use compiled kernels for q(i, j). With `False`, `edge_update` is called.

    Shapes:
        - **input:** `f` `[N, *]`, `edge_index` `[2, E]`
        - **output:** `[E]`

    Example:
        >>> import torch
        >>> f, path = torch.tensor([0.0, 0.0, 9.0]), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
        >>> LocalMatchDiffusivity(1.0)(f, path)[:2]
        tensor([0.9167, 0.9167])
    """

    def __init__(
        self,
        sigma: float | str,
        *,
        relative: bool = False,
        learn_sigma: bool = False,
        max_pairs: int = 10**10,
        fuse: bool = True,
    ) -> None:
        super().__init__(sigma, relative=relative, learn_sigma=learn_sigma, fuse=fuse)
        self.max_pairs = check_count("max_pairs", max_pairs)

    def from_similarity(self, q: Tensor, f: Tensor, graph: Graph) -> Tensor:
        graph = require_simple(graph, "The local-match diffusivity")
        size_j, size_i = (degrees(graph) + 1)[graph.edge_index]
        room = require_range(
            self.max_pairs - (widest(size_i) * size_j).sum(),
            0,
            f"'edge_index' has hubs that would make the local-match diffusivity compare more than "
            f"{self.max_pairs} pairs; use the smooth diffusivity, or raise 'max_pairs'",
        )
        scale = (room >= 0).to(f.dtype) / self.sigma  # Under torch.compile, check before the work.
        m = (1 + best_match_sum(f * scale, graph) / size_i) / 2
        return q * (m + m[graph.reverse()]) / 2
