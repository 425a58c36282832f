"""The context-guided flow: its loop over the steps, from a fresh start or a warm one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_ctxdiff.models.label_propagation.flow import Flow
from pyg_ctxdiff.models.label_propagation.problem import Problem


@dataclass(frozen=True)
class FlowState:
    """Where a run stopped. The last three fields are what a warm start goes on from.

    Attributes:
        diffusivity: That of the last solve or step `[E]`.
        potential: The solution f `[n, C]`.
        guide: The values that `diffusivity` was computed from `[n, C]`, in half precision.
        winners: Each node's best class `[n]`, in the fresh run that gave `guide`.
    """

    problem: Problem
    diffusivity: Tensor
    num_iterations: int
    converged: bool
    potential: Tensor | None = None
    guide: Tensor | None = None
    winners: Tensor | None = None

    def fits(self, problem: Problem) -> bool:
        """Whether the same classes compete in the same components."""
        return (
            problem.part is self.problem.part
            and torch.equal(problem.classes, self.problem.classes)
            and torch.equal(problem.counts > 0, self.problem.counts > 0)
        )


class Flowed(NamedTuple):
    """The flow's directions and votes `[N, C]`. `state` is None if no classes competed."""

    directions: Tensor
    votes: Tensor
    state: FlowState | None


def start(
    flow: Flow, diffusivity: Callable[[Tensor], Tensor], updates: Iterable[int], keep: bool
) -> Flowed:
    """Solve, and for each of the `updates` recompute the diffusivity and solve again.

    With `keep`, the state holds what a warm start needs.
    """
    problem, q = flow.problem, flow.resting
    f = problem.labels.new_zeros(len(problem.part.nodes), len(problem.classes))
    total, converged = flow.solve_(f, q)
    g, guide = flow.directions(f), None
    contrast = flow.contrast(g)
    for _ in updates:
        q, guide = diffusivity(g.div_(contrast)), g.clamp_(-6e4, 6e4).half() if keep else None
        del g
        count, done = flow.solve_(f, q)
        total, converged, g = total + count, converged and done, flow.directions(f)
    state = FlowState(problem, q, total, converged, f if keep else None, guide, g.argmax(1))
    del f
    return Flowed(g, flow.vote_(g.clone()), state)


def resume(flow: Flow, diffusivity: Callable[[Tensor], Tensor], old: FlowState) -> Flowed | None:
    """Solve once, as guided before. Return None if that moves too many nodes to other classes."""
    problem = flow.problem
    if old.potential is None or old.winners is None or not old.fits(problem):
        return None
    f = old.potential.clone()
    q = flow.resting if old.guide is None else diffusivity(old.guide.to(f.dtype))
    count, done = flow.solve_(f, q)
    g = flow.directions(f)
    moved = problem.part.components.mean(g.argmax(1).ne(old.winners).to(g.dtype)).max()
    if old.guide is not None and moved > flow.settings.warm_limit:
        return None
    state = replace(old, problem=problem, diffusivity=q, num_iterations=count, converged=done)
    return Flowed(g, flow.vote_(g.clone()), replace(state, potential=f))
