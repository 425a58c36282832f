"""The default method: labels are sources of a flow, and the flow closes the edges between classes.

The constants were chosen together, on the tuning data that the benchmarks page lists.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_ctxdiff.kernels import edge_sqdist, edge_sum
from pyg_ctxdiff.models.label_propagation.balance import ClassSizes, soft_argmax
from pyg_ctxdiff.models.label_propagation.problem import Problem
from pyg_ctxdiff.models.label_propagation.solver import conjugate_gradients
from pyg_ctxdiff.nn.base import normalize_rows

SIGMA = 1.25  # In units of the typical difference across an edge.
_FLOOR = 0.01  # Added to the diffusivity, so that no edge closes completely.
_HUB_POWER = 0.75  # How far each node's degree is restored after the context has thinned its edges.
_TRUST = 0.5  # A label counts by this power of its degree, so outliers count little.
_LEAK = 0.045  # The screening, times the squared distance from the labels.
_SOFTNESS = 0.7  # Potentials below about this squared size are not blown up to unit length.
_VOTE_SHARPNESS = 50.0
_VOTE_STEPS = 12
_VOTE_STEP_SIZE = 0.75
_LABEL_VOTES = 4.0  # What a given label counts for, against an inferred one.


@dataclass(frozen=True)
class Outcome:
    """Scores `[n, C]`, the diffusivity `[E]` that produced them, and how the solver fared."""

    scores: Tensor
    diffusivity: Tensor
    num_iterations: int
    converged: bool


@dataclass(frozen=True)
class PoissonFlow:
    """One run of the method on a problem.

    Attributes:
        flux: Maps f and edge weights w to Σ_j w_ij (f_i − f_j).
        diffusivity: Maps f to q.
    """

    problem: Problem
    sizes: ClassSizes
    flux: Callable[[Tensor, Tensor], Tensor]
    diffusivity: Callable[[Tensor], Tensor]
    tol: float
    max_iter: int

    def run(self, num_updates: int, on_solve: Callable[[], object]) -> Outcome:
        f = torch.zeros_like(self.problem.labels)
        q = self.diffusivity(f)
        weight = self._restore_degrees(q + _FLOOR)
        context = weight * (q + _FLOOR)
        sources = self._sources(context)

        total, converged = 0, True
        for update in range(num_updates + 1):
            f, count, done = self._solve(weight * (q + _FLOOR), sources, f)
            total, converged = total + count, converged and done
            g = self._directions(f)
            if update == 0:
                contrast = self._contrast(g, context)
            if update < num_updates:
                q = self.diffusivity(g / contrast)
            on_solve()
        return Outcome(self._vote(g, context), q, total, converged)

    def _sources(self, weight: Tensor) -> Tensor:
        """Each class emits a total of 1 at its labels, and absorbs what the others emit there."""
        components, allowed = self.problem.components, self.sizes.allowed
        trust = self.problem.labels * self._degree(weight)[:, None] ** _TRUST
        count = components.sum(trust)
        emitted = trust / components.spread(torch.where(count > 0, count, 1))
        return emitted - emitted.sum(1, keepdim=True) * allowed / allowed.sum(1, keepdim=True)

    def _restore_degrees(self, q: Tensor) -> Tensor:
        """Context rates the edges of hubs low. That should pick among edges, not mute the hub."""
        graph, weight = self.problem.graph, self.problem.weight
        gain = (self._degree(weight) / self._degree(weight * q)) ** _HUB_POWER
        source, target = graph.edge_index
        return weight * (gain.index_select(0, source) * gain.index_select(0, target))

    def _solve(self, weight: Tensor, sources: Tensor, start: Tensor) -> tuple[Tensor, int, bool]:
        """Solve the screened Poisson equation Σ_j w_ij (f_i − f_j) + τ d_i f_i = b_i."""
        components, hops = self.problem.components, self.problem.hops
        # The leak τ keeps a label in a closed pocket from flooding the graph. Scaling it by the
        # distance from the labels lets the flow still reach the far end of a long, thin graph.
        reach = (1 + components.sum(hops**4) / components.size).sqrt()
        degree = self._degree(weight)
        leak = (degree * components.spread(_LEAK / reach))[:, None].expand_as(start).contiguous()
        f, count, converged = conjugate_gradients(
            lambda f: self.flux(f, weight).addcmul_(leak, f),
            sources,
            start,
            degree,
            components,
            tol=self.tol,
            min_iter=components.max(hops)[:, None] + 1,  # The flow gains an edge an iteration.
            max_iter=self.max_iter,
        )
        mean = components.weighted_sum(f, degree) / components.sum(degree)[:, None]
        return f.sub_(components.spread(mean)), count, converged

    def _directions(self, f: Tensor) -> Tensor:
        """Flatten the peaks at the labels, so that only a change of class is a large change."""
        components = self.problem.components
        size = torch.linalg.vector_norm(f, dim=1)
        # The geometric mean ignores the peaks, and the floor keeps it from following exact zeros.
        floor = components.spread(1e-3 * components.sum(size) / components.size)
        typical = (components.sum((size + floor).log_()) / components.size).exp()
        g = self.sizes.balance(f / components.spread(typical.clamp(min=1e-18))[:, None])
        return g * (torch.linalg.vector_norm(g, dim=1, keepdim=True).square_() + _SOFTNESS).rsqrt_()

    def _contrast(self, g: Tensor, weight: Tensor) -> Tensor:
        """The root mean square difference across an edge, on each node's component."""
        components = self.problem.components
        energy = self._degree(weight * edge_sqdist(g, *self.problem.graph._csr))
        mean = components.sum(energy) / components.sum(self._degree(weight))
        return components.spread(mean.sqrt().clamp(min=1e-6))[:, None]

    def _vote(self, g: Tensor, weight: Tensor) -> Tensor:
        """Let neighbours vote on the winning classes, which settles borders where they belong."""
        sizes, labels = self.sizes, self.problem.labels
        nodes = labels.any(1).nonzero()[:, 0]
        given = _LABEL_VOTES * labels[nodes]
        rate = (_VOTE_STEP_SIZE / self._degree(weight))[:, None].expand_as(g).contiguous()
        votes = normalize_rows(soft_argmax(sizes.balance(g), sizes.allowed, _VOTE_SHARPNESS))
        for _ in range(_VOTE_STEPS):
            votes[nodes] = given
            votes.addcmul_(rate, self.flux(votes, weight), value=-1)
        return sizes.enforce(votes)

    def _degree(self, weight: Tensor) -> Tensor:
        return self.problem.graph._share(edge_sum(weight, *self.problem.graph._csr))
