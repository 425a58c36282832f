"""Conjugate gradients on every group of nodes at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pyg_ctxdiff._devices import widest
from pyg_ctxdiff._foreign import is_transformed
from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.nn.poisson.multilevel import Level
from pyg_ctxdiff.ops.steps import steps_per_check

_LANES = 16  # The CPU's kernels take this many columns at once.
_MOST_BLOCKS = 7
_PATIENCE = 100  # A multilevel solve, with its set-up, costs about so many plain iterations.
_SLIGHT_LEAK = 1e-9  # Of the degree. With less, f can be so smooth that float32 loses its slope.


def column_blocks(values: Tensor) -> list[slice]:
    """Cut many columns into blocks, whose temporaries are small and stay in the cache."""
    width = _LANES * max(-(-values.size(1) // (_LANES * _MOST_BLOCKS)), 1)
    return [slice(first, first + width) for first in range(0, values.size(1), width)]


@dataclass(frozen=True)
class PoissonSystem:
    """The equations flux(f)_i + leak_i f_i = b_i, for a symmetric Laplacian `flux`.

    Each group has its own step lengths and stops on its own, so it gets the result that it would
    get alone: once ‖b − A f‖ ≤ tol ‖b‖, but not before a source has come into its `reach`.

    A plain iteration carries the flow one edge further. Groups for which that is too slow go on
    with a multilevel preconditioner, except on a sharded graph or under `torch.func`.

    Attributes:
        flux: Maps f `[N, C]` to Σ_j w_ij (f_i − f_j), for the `weight` w on the `graph`.
        leak: The screening `[N]`.
        inverse_degree: The preconditioner of the plain iterations `[N]`.
        groups: Sets of nodes that no edge joins.
        reach: How many edges the flow must travel, for each group `[G, 1]`.
    """

    flux: Callable[[Tensor], Tensor]
    graph: Graph
    weight: Tensor
    leak: Tensor
    inverse_degree: Tensor
    groups: Groups
    tol: float
    max_iter: int
    reach: Tensor | int = 0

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

    @cached_property
    def _levels(self) -> Level:
        weight, leak, groups = self.weight, self.leak, self.groups
        if (groups.sum(leak * self.inverse_degree) < _SLIGHT_LEAK * groups.size).any():
            weight, leak = widest(weight), widest(leak)
        return Level(self.graph, weight, leak, groups)

    def _iterate(self, f: Tensor, b: Tensor) -> tuple[int, bool]:
        scale, reach = self.groups.dot(b, b), torch.as_tensor(self.reach, device=f.device)
        residual = b.sub_(self.flux(f)).addcmul_(self.leak[:, None], f, value=-1)
        patience = self.max_iter if self.graph.halo or is_transformed() else _PATIENCE
        far = (scale > 0) & (reach > patience) & (patience < self.max_iter)
        count, slow = self._plain(f, residual, scale * ~far, reach, min(patience, self.max_iter))
        active = slow | far
        if count < self.max_iter and active.any():
            more, active = self._multilevel(f, residual, scale * active, self.max_iter - count)
            count += more
        return count, not active.any()

    def _plain(
        self, f: Tensor, residual: Tensor, scale: Tensor, reach: Tensor, limit: int
    ) -> tuple[int, Tensor]:
        """Iterate on the groups with a `scale` ‖b‖². Return the count, and those not yet done."""
        groups, check_every = self.groups, steps_per_check(f)
        leak, inverse = self.leak[:, None], self.inverse_degree[:, None]
        if f.size(1) < _LANES:  # Broadcasting a column over short rows is slow.
            leak, inverse = leak.expand_as(f).contiguous(), inverse.expand_as(f).contiguous()
        goal, noise = self.tol**2 * scale, (8 * torch.finfo(f.dtype).eps) ** 2 * scale

        direction = residual * inverse
        energy = groups.dot(residual, direction)
        active = scale > 0
        for iteration in range(limit + 1):
            error = groups.dot(residual, residual)
            active &= error > torch.where(reach > iteration, noise, goal)
            if iteration == limit or (iteration % check_every == 0 and not active.any()):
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
        return iteration, active

    def _multilevel(
        self, f: Tensor, residual: Tensor, scale: Tensor, limit: int
    ) -> tuple[int, Tensor]:
        """Like `_plain`. A smooth error leaves little residual, so a group also goes on until a
        step adds less than `tol` to f, in the norm of A."""
        groups, levels, active, count = self.groups, self._levels, scale > 0, 0
        found, residual = f.to(levels.weight.dtype), residual.to(levels.weight.dtype)
        energy, unsolved = groups.dot(found, levels.apply(found)), active.clone()
        for gain in levels.descend_(found, residual, active):
            count, energy = count + 1, energy + gain
            large = groups.dot(residual, residual) > self.tol**2 * scale
            unsolved &= large | (gain > self.tol**2 * energy)
            active &= unsolved & (gain > 0)
            if count == limit or not active.any():
                break
        f.copy_(found)
        return count, unsolved
