"""Conjugate gradients on every group of nodes at once."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.ops.steps import steps_per_check

_LANES = 16  # The CPU's kernels take this many columns at once.
_MOST_BLOCKS = 7


def column_blocks(values: Tensor) -> list[slice]:
    """Cut many columns into blocks, whose temporaries are small and stay in the cache."""
    width = _LANES * max(-(-values.size(1) // (_LANES * _MOST_BLOCKS)), 1)
    return [slice(first, first + width) for first in range(0, values.size(1), width)]


@dataclass(frozen=True)
class PoissonSystem:
    """The equations flux(f)_i + leak_i f_i = b_i, for a symmetric Laplacian `flux`.

    Each group has its own step lengths and stops on its own, so it gets the result that it would
    get alone: once ‖b − A f‖ ≤ tol ‖b‖, but not before its `min_iter`.

    Attributes:
        flux: Maps f `[N, C]` to Σ_j w_ij (f_i − f_j).
        leak: The screening `[N]`.
        inverse_degree: The preconditioner 1 / Σ_j w_ij `[N]`.
        groups: Sets of nodes that no edge joins.
    """

    flux: Callable[[Tensor], Tensor]
    leak: Tensor
    inverse_degree: Tensor
    groups: Groups
    tol: float
    max_iter: int
    min_iter: Tensor | int = 0

    def solve_(self, f: Tensor, sources: Callable[[slice], Tensor]) -> tuple[int, bool]:
        """Improve `f` in place, a block of columns at a time, so that the solver's vectors
        together take less memory than `f`. `sources` gives a new copy of those columns of b.

        Returns:
            The most iterations that a block took, and whether all converged.
        """
        most, converged = 0, True
        for columns in column_blocks(f):
            block = f[:, columns].contiguous()
            count, done = self._iterate(block, sources(columns))
            f[:, columns] = block
            most, converged = max(most, count), converged and done
        return most, converged

    def _iterate(self, f: Tensor, b: Tensor) -> tuple[int, bool]:
        groups, check_every = self.groups, steps_per_check(f)
        leak, inverse = self.leak[:, None], self.inverse_degree[:, None]
        if f.size(1) < _LANES:  # Broadcasting a column over short rows is slow.
            leak, inverse = leak.expand_as(f).contiguous(), inverse.expand_as(f).contiguous()
        scale = groups.dot(b, b)
        goal, noise = self.tol**2 * scale, (8 * torch.finfo(b.dtype).eps) ** 2 * scale
        min_iter = torch.as_tensor(self.min_iter, device=f.device)

        residual = b.sub_(self.flux(f)).addcmul_(leak, f, value=-1)
        direction = residual * inverse
        energy = groups.dot(residual, direction)
        active = scale > 0
        for iteration in range(self.max_iter + 1):
            error = groups.dot(residual, residual)
            active &= error > torch.where(min_iter > iteration, noise, goal)
            if iteration == self.max_iter or (iteration % check_every == 0 and not active.any()):
                break
            change = self.flux(direction).addcmul_(leak, direction)
            curvature = groups.dot(direction, change)
            active &= energy.minimum(curvature) > 0  # Huge weights let them underflow.
            step = groups.spread(torch.where(active, energy / curvature, 0))
            f.addcmul_(direction, step)
            residual.addcmul_(change, step, value=-1)
            descent = torch.mul(residual, inverse, out=change)
            previous, energy = energy, groups.dot(residual, descent)
            momentum = groups.spread(torch.where(active, energy / previous, 0))
            torch.addcmul(descent, direction, momentum, out=direction)
            del change, descent
        return iteration, not active.any()
