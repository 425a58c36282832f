"""The default method's loop over its steps, from a fresh start or a warm one."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from pyg_ctxdiff.models.label_propagation.flow import Flow
from pyg_ctxdiff.models.label_propagation.problem import Problem
from pyg_ctxdiff.models.label_propagation.task import State


class Run:
    """A fresh start, which can pause after its first solve.

    Args:
        make_flow: Builds the steps from the diffusivity of a constant f.
        diffusivity: Maps f to q.
        old: The state of a run with other labels. On the same part, its resting q serves again.
        warm: If that run went no further than its first solve, go on from there.

    Attributes:
        directions: Those after the last solve `[n, C]`.
    """

    def __init__(
        self,
        problem: Problem,
        make_flow: Callable[[Tensor], Flow],
        diffusivity: Callable[[Tensor], Tensor],
        old: State | None,
        warm: bool,
    ) -> None:
        f = problem.labels.new_zeros(len(problem.part.nodes), len(problem.classes))
        resting = old.resting if old and old.problem.part is problem.part else None
        resting = diffusivity(f) if resting is None else resting
        self._f, self._flow, self._diffusivity = f, make_flow(resting), diffusivity
        self.state = State(problem, resting, 0, True, potential=f, resting=resting)
        if warm and old and old.winners is None and old.potential is not None and old.fits(problem):
            f.copy_(old.potential)
        self._solve(resting)
        self._contrast = self._flow.contrast(self.directions)

    def update(self) -> None:
        """Recompute the diffusivity, and solve again."""
        q = self._diffusivity(self.directions.div_(self._contrast))
        del self.directions
        self._solve(q)

    def finish(self) -> Tensor:
        """Return the scores."""
        self.state = replace(self.state, winners=self.directions.argmax(1))
        return self._flow.vote_(self.directions)

    def _solve(self, q: Tensor) -> None:
        count, done = self._flow.solve_(self._f, q)
        total, converged = self.state.num_iterations + count, self.state.converged and done
        self.state = replace(self.state, diffusivity=q, num_iterations=total, converged=converged)
        self.directions = self._flow.directions(self._f)


def resume(
    problem: Problem, make_flow: Callable[[Tensor], Flow], old: State, limit: float
) -> tuple[Tensor, State] | None:
    """Solve once more through the old diffusivity, unless over a share `limit` of nodes move."""
    if old.potential is None or old.resting is None or old.winners is None:
        return None
    if not old.fits(problem):
        return None
    f, flow = old.potential.clone(), make_flow(old.resting)
    count, done = flow.solve_(f, old.diffusivity)
    g = flow.directions(f)
    if problem.part.components.mean(g.argmax(1).ne(old.winners).to(g.dtype)).max() > limit:
        return None
    state = replace(old, problem=problem, num_iterations=count, converged=done, potential=f)
    return flow.vote_(g), state
