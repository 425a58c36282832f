"""The equations of the missing values, in columns that each have their own gaps."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_ctxdiff import ops
from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.nn import PoissonPropagation

_PATIENCE, _CHECK_EVERY = 100, 5  # In steps. More than the first are left to coarser graphs.
_BLOCK = 1 << 18  # The numbers in a block of columns, whose temporaries then stay in the cache.
_NO_LEAK = 1e-14


@dataclass(frozen=True)
class Gaps:
    """Each missing value is the weighted mean of its neighbours, of which known ones count more.

    Attributes:
        values: The known values `[N, C]`, about 1 in size and 0 on average; and 0 elsewhere.
        missing: `[N, C]`.
        flux: Maps `f` and `weight` to Σ_j w_ij (f_i − f_j).
        tol: How far a value may still be from that mean.
    """

    values: Tensor
    missing: Tensor
    graph: Graph
    graphs: Groups
    flux: Callable[..., Tensor]
    tol: float
    fuse: bool

    def solve_(self, f: Tensor, weight: Tensor, escape: Tensor) -> None:
        """Improve `f`, which is 0 at the known values.

        Such a value counts 1 + `escape` × (missing / known), for its node's `escape` `[N]` and its
        column's counts. Shi, Osher and Zhu (2017) use an escape of 1.
        """
        width = max(_BLOCK // max(len(f), 1) // 16, 1) * 16
        for columns in (slice(first, first + width) for first in range(0, f.size(1), width)):
            free = self.missing[:, columns].to(f.dtype).contiguous()
            count = self.graphs.sum(free)
            odds = count / (self.graphs.size[:, None] - count).clamp(min=1)
            extra = (1 - free) * escape[:, None] * self.graphs.spread(odds)
            given = (1 + extra) * self.values[:, columns]
            # On the missing nodes, the flux of values that lie on known nodes is minus their sum.
            anchor, sources = (-self.flux(f=v, weight=weight) * free for v in (extra, given))
            block = f[:, columns].contiguous()
            unsolved = self._descend_(block, weight, free, anchor, sources)
            for column in unsolved.any(0).nonzero()[:, 0].tolist():
                parts = (part[:, column] for part in (block, free, anchor, sources))
                found = self._on_coarser_graphs(weight, *parts)
                block[:, column] = found.where(
                    self.graphs.spread(unsolved[:, column]), block[:, column]
                )
            f[:, columns] = block

    def _descend_(
        self, f: Tensor, weight: Tensor, free: Tensor, anchor: Tensor, sources: Tensor
    ) -> Tensor:
        """Conjugate gradients on each column of each graph. Return which are unsolved `[G, C]`."""
        graphs, tiny = self.graphs, torch.finfo(f.dtype).tiny
        diagonal = anchor + ops.edge_sum(weight, self.graph)[:, None]
        inverse = free / diagonal.where(diagonal > 0, 1)
        residual = sources - self.flux(f=f, weight=weight).addcmul_(anchor, f)
        descent = residual * inverse
        direction, energy = descent.clone(), graphs.sum(residual * descent)
        for step in range(_PATIENCE + 1):
            if step % _CHECK_EVERY == 0:
                active = graphs.sum(descent.abs_().sub_(self.tol).relu_()) > 0
                if step == _PATIENCE or not active.any():
                    break
            change = self.flux(f=direction, weight=weight).addcmul_(anchor, direction)
            curvature = graphs.sum(torch.mul(direction, change, out=descent))
            length = graphs.spread(energy * active / curvature.where(curvature > tiny, torch.inf))
            f.addcmul_(direction, length)
            torch.mul(residual.addcmul_(change, length, value=-1), inverse, out=descent)
            before, energy = energy, graphs.sum(torch.mul(residual, descent, out=change))
            kept = graphs.spread(energy * active / before.where(before > tiny, torch.inf))
            torch.addcmul(descent, direction, kept, out=direction)
        return active

    def _on_coarser_graphs(
        self, weight: Tensor, f: Tensor, free: Tensor, anchor: Tensor, sources: Tensor
    ) -> Tensor:
        """One column, on the graph of its missing nodes alone."""
        anchor = anchor - self.flux(f=1 - free[:, None], weight=weight)[:, 0] * free
        weight = weight * free[self.graph.edge_index].prod(0)
        solver = PoissonPropagation(leak=_NO_LEAK, tol=self.tol / 10, fuse=self.fuse)
        return solver(sources, self.graph, weight, batch=self.graphs.index, anchor=anchor, init=f)
