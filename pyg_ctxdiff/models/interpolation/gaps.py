"""The equations of the missing values, in columns that each have their own gaps."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_ctxdiff import ops
from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.nn import PoissonPropagation

_PATIENCE, _CHECK_EVERY = 100, 4  # In steps. More than the first are left to coarser graphs.
_BLOCK = 1 << 18  # The numbers in a block of columns, whose temporaries then stay in the cache.
_NO_LEAK = 1e-14


@dataclass(frozen=True)
class Gaps:
    """Each missing value is the weighted mean of its neighbours, of which known ones count more.

    Attributes:
        values: The known values `[N, C]`, about 1 in size and 0 on average; and 0 elsewhere.
        missing: `[N, C]`.
        flux: Maps `f` and `weight` to Σ_j w_ij (f_i − f_j).
        span: The range of each graph's known values `[G, C]`.
    """

    values: Tensor
    missing: Tensor
    graph: Graph
    graphs: Groups
    flux: Callable[..., Tensor]
    span: Tensor
    fuse: bool

    def solve_(self, f: Tensor, wanted: Tensor, weight: Tensor, escape: Tensor, tol: float) -> None:
        """Improve the `wanted` columns of `f`, until their error seems under `tol` spans.

        `f` is 0 at the known values. One counts 1 + `escape` × (missing / known), for its node's
        `escape` `[N]` and its column's counts.
        """
        width = max(_BLOCK // max(len(f), 1) // 16, 1) * 16
        for columns in wanted.split(width):
            free = self.missing[:, columns].to(f.dtype)
            count = self.graphs.sum(free)
            odds = count / (self.graphs.size[:, None] - count).clamp(min=1)
            extra = (1 - free) * escape[:, None] * self.graphs.spread(odds)
            given = (1 + extra) * self.values[:, columns]
            # On the missing nodes, the flux of values that lie on known nodes is minus their sum.
            anchor, sources = (-self.flux(f=v, weight=weight) * free for v in (extra, given))
            block = f[:, columns]
            unsolved = self._descend_(
                block, weight, free, anchor, sources, tol * self.span[:, columns]
            )
            for column in unsolved.any(0).nonzero()[:, 0].tolist():
                parts = (part[:, column] for part in (block, free, anchor, sources))
                found = self._on_coarser_graphs(weight, tol, *parts)
                block[:, column] = found.where(
                    self.graphs.spread(unsolved[:, column]), block[:, column]
                )
            f[:, columns] = block

    def _descend_(
        self, f: Tensor, weight: Tensor, free: Tensor, anchor: Tensor, sources: Tensor, tol: Tensor
    ) -> Tensor:
        """Conjugate gradients on each column of each graph. Return which are unsolved `[G, C]`."""
        graphs = self.graphs
        diagonal = anchor + ops.edge_sum(weight, self.graph)[:, None]
        inverse = free / diagonal.where(diagonal > 0, 1)
        residual = sources - self.flux(f=f, weight=weight).addcmul_(anchor, f)
        descent = residual * inverse
        direction, energy = descent.clone(), graphs.sum(residual * descent)
        active, checked, move = energy > 0, f.clone(), torch.zeros_like(energy)
        whole, unsolved, columns = f, active.clone(), torch.arange(f.size(1), device=f.device)
        f = f.clone()
        for _ in range(_PATIENCE // _CHECK_EVERY):
            for _ in range(_CHECK_EVERY):
                change = self.flux(f=direction, weight=weight).addcmul_(anchor, direction)
                curvature = graphs.sum(torch.mul(direction, change, out=descent))
                length = graphs.spread(_ratio(energy * active, curvature))
                f.addcmul_(direction, length)
                torch.mul(residual.addcmul_(change, length, value=-1), inverse, out=descent)
                before, energy = energy, graphs.sum(torch.mul(residual, descent, out=change))
                kept = graphs.spread(_ratio(energy * active, before))
                torch.addcmul(descent, direction, kept, out=direction)
            # A small residual would not show that the values have crossed a wide gap. So the
            # error is taken as the sum of the moves to come, if they shrink as the last one did.
            last, move = move, extreme(checked.sub_(f).abs_(), graphs, "amax")
            active &= (move.square() > tol * (last - move)) & (move > tol / _PATIENCE)
            unsolved[:, columns], left = active, active.any(0).nonzero()[:, 0]
            if len(left) == 0:
                break
            if 2 * len(left) <= len(columns):  # Go on without the columns that are done.
                whole[:, columns], columns = f, columns[left]
                state = f, residual, direction, descent, anchor, inverse, energy, active, move, tol
                f, residual, direction, descent, anchor, inverse, energy, active, move, tol = (
                    part[:, left] for part in state
                )
            checked = f.clone()
        whole[:, columns] = f
        return unsolved

    def _on_coarser_graphs(
        self, weight: Tensor, tol: float, f: Tensor, free: Tensor, anchor: Tensor, sources: Tensor
    ) -> Tensor:
        """One column, on the graph of its missing nodes alone."""
        anchor = anchor - self.flux(f=1 - free[:, None], weight=weight)[:, 0] * free
        weight = weight * free[self.graph.edge_index].prod(0)
        solver = PoissonPropagation(leak=_NO_LEAK, tol=tol / 50, fuse=self.fuse)
        return solver(sources, self.graph, weight, batch=self.graphs.index, anchor=anchor, init=f)


def extreme(values: Tensor, graphs: Groups, name: str) -> Tensor:
    """The "amin" or "amax" of each graph's columns `[G, C]`."""
    if len(graphs.size) == 1:
        return getattr(values, name)(0, keepdim=True)
    out, index = values.new_zeros(len(graphs.size), values.size(1)), graphs.index[:, None]
    return out.scatter_reduce_(0, index.expand_as(values), values, name, include_self=False)


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    return a / torch.threshold(b, torch.finfo(b.dtype).tiny, torch.inf)
