from __future__ import annotations

from torch import Tensor

from pyg_ctxdiff._checks import check_edge_values, check_finite
from pyg_ctxdiff.graph.adjacency import Adjacency, edge_weights, prepare_for
from pyg_ctxdiff.kernels import difference_sum, inverse_degree
from pyg_ctxdiff.nn.base import FusedMessagePassing, as_matrix


class AnisotropicLaplacian(FusedMessagePassing):
    r"""The anisotropic graph Laplacian of Kim et al., *Context-guided diffusion for label
    propagation on graphs* (ICCV 2015):

    .. math:: (L^D f)_i = \frac{1}{d_i} \sum_j w_{ij} q_{ij} (f_i - f_j),
        \qquad d_i = \sum_j w_{ij},

    and 0 where :math:`d_i = 0` (in float32, below 10⁻³¹). The sums run over the edges into i as
    they are given: a one-way edge acts one way, and self-loops and repeated edges count. It costs
    O(E C) time and O(N C + E) memory.

    Args:
        fuse: Use the fused kernels, not `message`.

    Shapes:
        - **input:** `f` `[N, *]`, `edge_index` `[2, E]`, `edge_weight` (w) `[E]`,
          `diffusivity` (q) `[E]`; both default to ones
        - **output:** `[N, *]`

    Example:
        >>> import torch
        >>> AnisotropicLaplacian()(torch.tensor([1.0, 4.0]), torch.tensor([[0, 1], [1, 0]]))
        tensor([-3.,  3.])
    """

    def __init__(self, *, fuse: bool = True) -> None:
        super().__init__(fuse)

    def forward(
        self,
        f: Tensor,
        edge_index: Adjacency,
        edge_weight: Tensor | None = None,
        diffusivity: Tensor | None = None,
    ) -> Tensor:
        x = check_finite("f", as_matrix("f", f))
        graph = prepare_for(x, edge_index)
        wq = w = edge_weights(graph, edge_weight, x)
        if diffusivity is not None:
            wq = w * check_edge_values("diffusivity", diffusivity, x, graph.num_edges)

        if self._fused:
            flux = difference_sum(x, wq, *graph._csr)
        else:
            # propagate_type: (f: Tensor, wq: Tensor)
            flux = self.propagate(graph.edge_index, f=x, wq=wq)
        return (flux * inverse_degree(w, graph._csr)[:, None]).view(f.shape).to(f.dtype)

    def message(self, f_i: Tensor, f_j: Tensor, wq: Tensor) -> Tensor:
        return wq[:, None] * (f_i - f_j)
