"""Conjugate gradients on every group of nodes at once."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pyg_ctxdiff._devices import widest
from pyg_ctxdiff._foreign import is_transformed
from pyg_ctxdiff._waits import fetch, send
from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.nn.poisson.descent import LANES, Descent
from pyg_ctxdiff.nn.poisson.multilevel import Level
from pyg_ctxdiff.ops.steps import ConjugateGradients, conjugate_gradients, steps_per_check

_MOST_BLOCKS = 7
_PATIENCE = 100  # A multilevel solve, with its set-up, costs about so many plain iterations.
_SLIGHT_LEAK = 1e-9  # Of the degree. With less, f can be so smooth that float32 loses its slope.


def column_blocks(values: Tensor) -> list[slice]:
    """Cut many columns into blocks, whose temporaries are small and stay in the cache."""
    width = LANES * max(-(-values.size(1) // (LANES * _MOST_BLOCKS)), 1)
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
        fused: Whether a back end's own steps may stand in for those that call `flux`.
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
    fused: bool = False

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
        scale = self.groups.dot(b, b)
        residual = b.sub_(self.flux(f)).addcmul_(self.leak[:, None], f, value=-1)
        patience = self.max_iter if self.graph.halo or is_transformed() else _PATIENCE
        far = (scale > 0) & (self.reach > (patience if patience < self.max_iter else math.inf))
        count, active = self._plain(f, residual, scale, far, min(patience, self.max_iter))
        if count == self.max_iter or not active.any():
            return count, not active.any()
        scale = scale * send(active[:, None], f.device)
        more, unsolved = self._multilevel(f, residual, scale, self.max_iter - count)
        return count + more, not unsolved.any()

    def _plain(
        self, f: Tensor, residual: Tensor, scale: Tensor, far: Tensor, limit: int
    ) -> tuple[int, np.ndarray]:
        """Iterate on the groups that have a `scale` ‖b‖² and are not too `far` for it.

        Return the number of steps, and which groups are not yet done.
        """
        noise = min(8 * torch.finfo(f.dtype).eps, self.tol)
        scale = scale.where((scale > 0) & ~far, torch.inf)
        early, late = noise**2 * scale, self.tol**2 * scale
        descent, check_every = self._descent(f, residual), steps_per_check(f)
        taken, count, size = 0, 0, 2 * check_every
        if check_every == 1:  # On the CPU, only the kernel's idle steps are free.
            size = 1 if isinstance(descent, Descent) else limit
        while True:
            size = min(size, limit - taken)
            steps = torch.arange(taken, taken + size + 1, device=f.device)[:, None, None]
            goals = torch.where(self.reach > steps, early, late)
            log, goal, skipped = fetch(descent.advance(goals[:-1]), goals[-1, :, 0], far[:, 0])
            errors, lengths = log.reshape(size, 2, -1).swapaxes(0, 1)
            taken, count = taken + size, count + int((lengths > 0).any(1).sum())
            active = (errors[-1] > goal) & (lengths[-1] > 0)
            if taken == limit or not active.any():
                return count, active | skipped
            if check_every > 1:
                size = _steps_left(errors[:, active], goal[active], check_every)

    def _descent(self, f: Tensor, residual: Tensor) -> Descent | ConjugateGradients:
        terms, whole = (self.leak, self.inverse_degree), None
        if self.fused and len(self.groups.size) == 1:
            whole = conjugate_gradients(f, residual, self.weight, *terms, self.graph)
        return whole or Descent(f, residual, self.flux, *terms, self.groups)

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


def _steps_left(errors: np.ndarray, goal: np.ndarray, usual: int) -> int:
    """How many steps the slowest group needs, if its error keeps falling as it has."""
    with np.errstate(all="ignore"):
        rate = np.log(errors[0] / errors[-1]) / (len(errors) - 1)
        needed = np.where(rate > 0, np.log(errors[-1] / goal) / rate, np.inf).max()
    return int(np.fmin(needed + 3, 2 * usual))
