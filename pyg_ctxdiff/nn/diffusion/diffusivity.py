"""What the diffusivities that compare node values have in common."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from pyg_ctxdiff._checks import check_finite, check_positive
from pyg_ctxdiff.graph.adjacency import Adjacency, Graph, prepare_for
from pyg_ctxdiff.kernels import edge_sqdist
from pyg_ctxdiff.nn.base import FusedMessagePassing, as_matrix, widen


class Diffusivity(FusedMessagePassing):
    """A symmetric function of `f` with one value in [0, 1] per edge, built on the similarity
    q(k, l) = exp(−‖f_k − f_l‖² / σ²). Subclasses define `_from_similarity`."""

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
        if self._fused:
            sqdist = edge_sqdist(x, *graph._csr)
        else:
            # edge_updater_type: (f: Tensor)
            sqdist = self.edge_updater(graph.edge_index, f=x)
        similarity = gaussian(sqdist, self.sigma)
        return self._from_similarity(similarity, x, graph).to(f.dtype)

    def edge_update(self, f_i: Tensor, f_j: Tensor) -> Tensor:
        return (f_i - f_j).square().sum(1)

    def _from_similarity(self, q: Tensor, f: Tensor, graph: Graph) -> Tensor:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}(sigma={self.sigma:g})"


def gaussian(sqdist: Tensor, sigma: float | Tensor) -> Tensor:
    # Products of results below exp(−40) would be subnormal, which slows a CPU many times over.
    return torch.exp_((sqdist * (-1 / sigma**2)).clamp_(min=-40))
