"""What the diffusivities that compare node values have in common."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from pyg_ctxdiff._checks import check_batch, check_finite
from pyg_ctxdiff._features import as_matrix, widen
from pyg_ctxdiff._waits import one_wait
from pyg_ctxdiff.graph.adjacency import Adjacency, Graph, prepare_for
from pyg_ctxdiff.nn.diffusion.width import check_sigma
from pyg_ctxdiff.nn.messages import SquaredDistance
from pyg_ctxdiff.nn.numerics import gaussian
from pyg_ctxdiff.nn.scale import Scale

_AUTO = 2.0  # In typical differences. Most edges stay open, and one twice as rough as this closes.


class Diffusivity(SquaredDistance):
    r"""The base of the diffusivities, which map node values f to a number on each edge.

    It finds each edge's similarity :math:`q(i,j) = \exp(-\|f_i - f_j\|^2 / \sigma^2)`, and a
    subclass's `from_similarity` makes of that a non-negative diffusivity. One that looks at an
    edge's two ends, and sums over neighbours only with `ops`, also works on a sharded graph.

    Args:
        sigma: The difference in `f` at which an edge starts to close. `"auto"` stands for 2, with
            `relative`. So does `"robust"`, and a few huge differences then do not set the scale.
        relative: Count `sigma` in typical differences: the root mean square across the edges of
            each graph of `batch`, loops aside. Then the units and the width of `f` do not matter.
        learn_sigma: Make `sigma` the start of a trained parameter.
        fuse: Use compiled kernels that save memory. With `False`, `edge_update` is called.

    Example:
        >>> class PeronaMalik(Diffusivity):
        ...     def from_similarity(self, q, f, graph):
        ...         return 1 / (1 - q.log())
        >>> PeronaMalik(1.0)(torch.tensor([0.0, 1.0]), torch.tensor([[0], [1]]))
        tensor([0.5000])
    """

    returns_edges = True

    def __init__(
        self,
        sigma: float | str,
        *,
        relative: bool = False,
        learn_sigma: bool = False,
        fuse: bool = True,
    ) -> None:
        super().__init__(fuse)
        self._set_sigma(sigma, relative)
        self.log_sigma = torch.nn.Parameter(torch.empty(())) if learn_sigma else None
        self.reset_parameters()

    def _set_sigma(self, sigma: float | str, relative: bool = False) -> None:
        self.relative = isinstance(check_sigma(sigma), str) or relative
        self._robust = sigma == "robust"
        self._sigma = _AUTO if isinstance(sigma, str) else float(sigma)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.log_sigma is not None:
            torch.nn.init.constant_(self.log_sigma, math.log(self._sigma))

    @property
    def sigma(self) -> float | Tensor:
        """The current σ, as a tensor if it is learned."""
        return self._sigma if self.log_sigma is None else widen(self.log_sigma).exp()

    def forward(
        self,
        f: Tensor,
        edge_index: Adjacency,
        *,
        batch: Tensor | None = None,
        _trusted: bool = False,
    ) -> Tensor:
        with one_wait():
            x = as_matrix("f", f)
            if not _trusted:  # A step loop has checked its values once, and must not synchronise.
                x = check_finite("f", x)
                batch = None if batch is None else check_batch("batch", batch, len(x), x.device)
            graph = prepare_for(x, edge_index)
        scale = Scale(graph, batch, constant=bool(self.explain)) if self.relative else None
        x = x if scale is None else scale.in_range(x)
        sqdist = self.edge_updater(graph, x=x)
        if scale is not None:
            unit, sqdist = scale.per_typical_difference(sqdist, self._robust)
            x = x * unit
        return self.from_similarity(gaussian(sqdist, self.sigma), x, graph).to(f.dtype)

    def from_similarity(self, q: Tensor, f: Tensor, graph: Graph) -> Tensor:
        """The diffusivity `[E]`, from the similarities `q` `[E]` and the values `f` `[N, C]`.

        `f` is in the units of `self.sigma`.
        """
        return q

    def __repr__(self) -> str:
        return f"{type(self).__name__}(sigma={self.sigma:g}{', relative=True' * self.relative})"
