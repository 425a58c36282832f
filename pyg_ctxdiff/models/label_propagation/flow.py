"""The steps of the context-guided flow, named as on the manual's page on the method.

Steps that end in `_` work in place, so that no more than three `[n, C]` arrays live at once.
On a sharded graph, `ops`, `flux` and `Groups` do all the exchanging.
"""

import copy
from functools import partial

import torch
from torch import Tensor

from pyg_ctxdiff import ops
from pyg_ctxdiff.models.label_propagation.balance import odds_, size_factors
from pyg_ctxdiff.models.label_propagation.problem import Problem
from pyg_ctxdiff.models.label_propagation.settings import PropagationSettings
from pyg_ctxdiff.nn.messages import Flux
from pyg_ctxdiff.nn.numerics import normalize_rows
from pyg_ctxdiff.nn.poisson.solver import PoissonSystem, column_blocks


class Flow:
    """The steps on one problem. Building it takes the first two: context and sources.

    Args:
        prior: The known proportions of the classes on each component `[G, C]`, or None.
        layer: Its `propagate` maps `f=` and edge weights `weight=` to Σ_j w_ij (f_i − f_j).
        resting: The diffusivity of a constant f.
    """

    def __init__(
        self,
        problem: Problem,
        prior: Tensor | None,
        settings: PropagationSettings,
        layer: Flux,
        tol: float,
        max_iter: int,
        resting: Tensor,
    ) -> None:
        self.tol, self.max_iter = tol, max_iter
        self.settings, self.resting = settings, resting
        self.flux, self.fused = partial(layer.propagate, problem.part.graph), layer.uses_kernels
        self.graph, self.components = problem.part.graph, problem.part.components
        self.weight = self._restore_degrees(problem.part.weight, resting + settings.floor)
        self.context = self.weight * (resting + settings.floor)
        self.context_degree = ops.edge_sum(self.context, self.graph)
        self._take_labels(problem, prior)

    def with_labels(self, problem: Problem, prior: Tensor | None) -> "Flow":
        """The flow of another problem on the same part, which shares this one's weights."""
        out = copy.copy(self)
        out._take_labels(problem, prior)
        return out

    def solve_(self, f: Tensor, q: Tensor) -> tuple[int, bool]:
        """Solve Σ_j w_ij q_ij (f_i − f_j) + τ d_i f_i = b_i from `f`. Return how that went."""
        components, hops = self.components, self.problem.hops
        weight = self.weight * (q + self.settings.floor)
        degree = ops.edge_sum(weight, self.graph)
        # The leak τ keeps a label in a closed pocket from flooding the graph. Scaling it by the
        # distance from the labels lets the flow still reach the far end of a long, thin graph.
        leak = self.settings.leak / (1 + components.mean(hops**4)).sqrt()
        flux = partial(self.flux, weight=weight)
        system = PoissonSystem(
            lambda f: flux(f=f),
            self.graph,
            weight,
            degree * components.spread(leak),
            degree.reciprocal(),
            components,
            self.tol,
            self.max_iter,
            reach=components.max(hops)[:, None] + 1,
            fused=self.fused,
        )
        status = system.solve_(f, self._source_columns)
        mean = components.sum(f, degree) / components.sum(degree)[:, None]
        components.update(Tensor.sub_, f, mean)
        return status

    def directions(self, f: Tensor) -> Tensor:
        """Flatten the peaks at the labels, so that only a change of class is a large change."""
        components, size = self.components, torch.linalg.vector_norm(f, dim=1)
        # The geometric mean ignores the peaks, and the floor keeps it from following exact zeros.
        floor = components.spread(1e-3 * components.mean(size))
        typical = components.mean((size + floor).log_()).exp().clamp(min=1e-18)
        g = self._shift_(f / components.spread(typical)[:, None])
        size = torch.linalg.vector_norm(g, dim=1, keepdim=True)
        return g.mul_((size.square_() + self.settings.softness).rsqrt_())

    def contrast(self, g: Tensor) -> Tensor:
        """The root mean square difference across an edge, on each node's component."""
        energy = ops.edge_sum(self.context * ops.edge_sqdist(g, g, self.graph), self.graph)
        mean = self.components.sum(energy) / self.components.sum(self.context_degree)
        return self.components.spread(mean.sqrt().clamp(min=1e-6))[:, None]

    def vote_(self, g: Tensor) -> Tensor:
        """Let neighbours vote on the winning classes, which settles borders where they belong."""
        settings = self.settings
        votes_each = settings.label_votes * self.problem.label_weight.clamp(max=1)
        given = votes_each[:, None] * self.problem.labels
        votes = normalize_rows(self._odds_(self._shift_(g).mul_(settings.vote_sharpness)), out=g)
        step = self._pace(votes) * settings.vote_step_size / self.context_degree
        weight = self.context * step.index_select(0, self.graph.edge_index[1])
        for columns in column_blocks(votes):
            block = votes[:, columns].contiguous()
            for _ in range(settings.vote_steps):
                block[self.problem.labelled] = given[:, columns]
                block -= self.flux(f=block, weight=weight)
            votes[:, columns] = block
        return normalize_rows(votes.clamp_(min=0), out=votes)

    def _shift_(self, scores: Tensor) -> Tensor:
        """Add a constant to each class, which moves doubtful nodes towards the classes' sizes."""
        components, allowed, sharpness = self.components, self.allowed, self.settings.hint_sharpness
        factor = size_factors(self._odds_(scores * sharpness), self.sizes, components, 6, pull=0.5)
        shift = factor.log_().mul_(allowed).div_(sharpness)
        centre = shift.sum(1, keepdim=True) / allowed.sum(1, keepdim=True).clamp(min=1)
        return components.update(Tensor.add_, scores, shift - centre * allowed)

    def _odds_(self, logits: Tensor) -> Tensor:
        """Those of a softmax over the classes that a node's component has labels of."""
        self.components.update(Tensor.add_, logits, (self.allowed - 1) * 1e30)
        return self.components.update(Tensor.mul_, odds_(logits), self.allowed)

    def _pace(self, votes: Tensor) -> Tensor:
        """Slow the vote in classes with many edges to others, which would soon be outvoted."""
        components, settings = self.components, self.settings
        blocks = (votes[:, columns].contiguous() for columns in column_blocks(votes))
        cuts = [components.sum(self.flux(f=v, weight=self.context).mul_(v)) for v in blocks]
        volume = components.sum(votes, self.context_degree).clamp(min=1e-30)
        share = components.project(votes, torch.cat(cuts, dim=1) / volume)
        return (settings.vote_cut / share.clamp(min=settings.vote_cut)).clamp(
            min=settings.least_pace
        )

    def _take_labels(self, problem: Problem, prior: Tensor | None) -> None:
        self.problem, counts = problem, problem.counts
        self.allowed = (counts > 0).to(counts.dtype)
        typical = counts.where(counts > 0, torch.nan).nanquantile(0.5, dim=1, keepdim=True)
        self.sizes = counts.fmin(self.settings.largest_hint * typical) if prior is None else prior
        self.sources = self._sources()

    def _restore_degrees(self, weight: Tensor, q: Tensor) -> Tensor:
        """Context rates the edges of hubs low. That should pick among edges, not mute the hub."""
        graph = self.graph
        gain = ops.edge_sum(weight, graph) / ops.edge_sum(weight * q, graph)
        gain **= self.settings.hub_power
        source, target = graph.edge_index
        return weight * (gain.index_select(0, source) * gain.index_select(0, target))

    def _sources(self) -> Tensor:
        """Each class emits a total of 1 at its labels, and absorbs what the others emit there."""
        nodes = self.problem.labelled
        components = self.components.among(nodes)
        trust = self.problem.label_weight * self.context_degree[nodes] ** self.settings.trust_power
        trust = trust[:, None] * self.problem.labels
        total = components.sum(trust)
        emitted = trust / components.spread(torch.where(total > 0, total, 1))
        return emitted - emitted.sum(1, keepdim=True) * components.spread(
            normalize_rows(self.allowed)
        )

    def _source_columns(self, columns: slice) -> Tensor:
        rows = self.sources[:, columns]
        b = rows.new_zeros(self.graph.num_nodes, rows.size(1))
        return b.index_copy_(0, self.problem.labelled, rows)
