"""A multilevel preconditioner for any graph: the K-cycle of Notay and Vassilevski (2008)."""

from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor

from pyg_ctxdiff import ops
from pyg_ctxdiff._devices import on_host_if_limited, widest
from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.graph.coarsen import aggregate
from pyg_ctxdiff.graph.groups import Groups

_DENSE = 700  # So few nodes are solved for directly.
_DAMPING = 0.75


class Level:
    """The matrix A of Σ_j w_ij (f_i − f_j) + leak_i f_i, with ever coarser copies of itself.

    A coarser level has one value for about four nodes. It corrects the smooth part of an error,
    which steps between neighbours barely change. All levels take O(N + E) memory.
    """

    def __init__(self, graph: Graph, weight: Tensor, leak: Tensor, groups: Groups) -> None:
        self.graph, self.weight, self.leak, self.groups = graph, weight, leak[:, None], groups
        diagonal = ops.edge_sum(weight, graph) + leak
        self.rate = (_DAMPING / diagonal).nan_to_num_(posinf=0)[:, None]
        self.inverse = _invert(graph.edge_index, weight, leak) if len(leak) <= _DENSE else None
        self.coarser: Level | None = None
        if self.inverse is not None or graph.num_edges == 0:
            return
        parent, coarse, sums, _ = aggregate(graph, weight, diagonal)
        if coarse.num_edges < 0.95 * graph.num_edges:
            self.merged = Groups(parent, coarse.num_nodes)
            index = parent.new_empty(coarse.num_nodes).scatter_(0, parent, groups.index)
            coarse_groups = Groups(index, len(groups.size))
            self.coarser = Level(coarse, sums, self.merged.sum(leak), coarse_groups)

    def apply(self, f: Tensor) -> Tensor:
        """A f."""
        return ops.difference_sum(f, self.weight, self.graph).addcmul_(self.leak, f)

    def descend_(
        self, f: Tensor, residual: Tensor, active: Tensor | bool = True
    ) -> Iterator[Tensor]:
        """Take steps of flexible conjugate gradients in place, and yield each one's energy.

        The caller may switch `active` groups `[G, 1]` off between steps.
        """
        dot, spread = self.groups.dot, self.groups.spread
        direction = self._precondition(residual)
        while True:
            change = self.apply(direction)
            curvature, slope = dot(direction, change), dot(direction, residual)
            inverse = torch.where((curvature > 0) & active, 1 / curvature, 0)
            step = spread(slope * inverse)
            f.addcmul_(direction, step)
            residual.addcmul_(change, step, value=-1)
            yield slope * inverse * slope
            guess = self._precondition(residual)
            direction = guess.addcmul_(direction, spread(dot(guess, change) * inverse), value=-1)

    def _precondition(self, residual: Tensor) -> Tensor:
        """Roughly A⁻¹ `residual`: a Jacobi step, a coarse correction, and another Jacobi step."""
        if self.inverse is not None:
            return (self.inverse @ widest(residual)).to(residual.dtype)
        f = residual * self.rate
        if self.coarser is None:
            return f
        rest = self.merged.sum(self.apply(f).neg_().add_(residual))
        f += self.merged.spread(self.coarser._solve_roughly(rest, self.graph))
        return f.addcmul_(self.apply(f).sub_(residual), self.rate, value=-1)

    def _solve_roughly(self, b: Tensor, finer: Graph) -> Tensor:
        if self.inverse is not None:
            return self._precondition(b)
        # Two steps on every level stay O(E) only if the levels shrink by more than half.
        count, f = 2 if 2.2 * self.graph.num_edges < finer.num_edges else 1, torch.zeros_like(b)
        for _ in islice(self.descend_(f, b), count):
            pass
        return f


@on_host_if_limited
def _invert(edge_index: Tensor, weight: Tensor, leak: Tensor) -> Tensor:
    """A⁻¹, with enough added to the diagonal that it exists."""
    count, (source, target) = len(leak), edge_index
    w = (
        leak.new_zeros(count * count)
        .double()
        .index_add_(0, target * count + source, weight.double())
    )
    w = w.view(count, count)
    w = (w + w.T).fill_diagonal_(0) / 2
    diagonal = w.sum(1) * (1 + 1e-10) + leak
    return torch.cholesky_inverse(torch.linalg.cholesky(diagonal.where(diagonal > 0, 1).diag() - w))
