"""What the diffusivities that compare node values have in common."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from pyg_ctxdiff._checks import check_finite, check_positive
from pyg_ctxdiff._features import as_matrix, widen
from pyg_ctxdiff.graph.adjacency import Adjacency, Graph, prepare_for
from pyg_ctxdiff.nn.messages import SquaredDistance
from pyg_ctxdiff.nn.numerics import gaussian


class Diffusivity(SquaredDistance):
    r"""The base of the diffusivities, which map node values f to a number on each edge.

    It finds each edge's similarity :math:`q(i,j) = \exp(-\|f_i - f_j\|^2 / \sigma^2)`, and a
    subclass's `from_similarity` makes of that a non-negative diffusivity. One that looks at an
    edge's two ends, and sums over neighbours only with `ops`, also works on a sharded graph.

    Args:
        sigma: The difference in `f` at which an edge starts to close.
        learn_sigma: Make `sigma` the start of a trained parameter.
        fuse: Use the fused kernels, not `edge_update`.

    Example:
        >>> class PeronaMalik(Diffusivity):
        ...     def from_similarity(self, q, f, graph):
        ...         return 1 / (1 - q.log())
        >>> PeronaMalik(1.0)(torch.tensor([0.0, 1.0]), torch.tensor([[0], [1]]))
        tensor([0.5000])
    """

    def __init__(self, sigma: float, *, learn_sigma: bool = False, fuse: bool = True) -> None:
        super().__init__(fuse)
        self._sigma = check_positive("sigma", sigma)
        if not 1e-15 <= sigma <= 1e15:
            raise ValueError(f"'sigma' must lie between 1e-15 and 1e15 (got {sigma}); rescale 'f'")
        self.log_sigma = torch.nn.Parameter(torch.empty(())) if learn_sigma else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.log_sigma is not None:
            torch.nn.init.constant_(self.log_sigma, math.log(self._sigma))

    @property
    def sigma(self) -> float | Tensor:
        """The current σ, as a tensor if it is learned."""
        return self._sigma if self.log_sigma is None else widen(self.log_sigma).exp()

    def forward(self, f: Tensor, edge_index: Adjacency, *, _trusted: bool = False) -> Tensor:
        x = as_matrix("f", f)
        if not _trusted:  # A step loop has checked its values once, and must not synchronise.
            x = check_finite("f", x)
        graph = prepare_for(x, edge_index)
        similarity = gaussian(self.edge_updater(graph, x=x), self.sigma)
        return self.from_similarity(similarity, x, graph).to(f.dtype)

    def from_similarity(self, q: Tensor, f: Tensor, graph: Graph) -> Tensor:
        """The diffusivity `[E]`, from the similarities `q` `[E]` and the values `f` `[N, C]`."""
        return q

    def __repr__(self) -> str:
        return f"{type(self).__name__}(sigma={self.sigma:g})"
