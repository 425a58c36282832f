"""Steering class sizes, by adding a constant to each class's scores."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.graph.halo import reduced
from pyg_ctxdiff.models.label_propagation.inputs import Inputs
from pyg_ctxdiff.models.label_propagation.problem import Problem
from pyg_ctxdiff.models.label_propagation.settings import PropagationSettings
from pyg_ctxdiff.nn.numerics import normalize_rows
from pyg_ctxdiff.nn.poisson.solver import column_blocks


class _Odds(NamedTuple):
    """A matrix `[n, C]` in blocks of columns, which fit into the memory that the solver freed."""

    groups: Groups
    columns: list[slice]
    blocks: list[Tensor]

    def row_scale(self, factor: Tensor) -> Tensor:
        """What makes each row sum to 1, after its columns were multiplied by `factor` `[G, C]`."""
        parts = map(self.groups.project, self.blocks, (factor[:, c] for c in self.columns))
        return reduce(torch.add, parts).reciprocal_()

    def sum(self, scale: Tensor, squared: bool = False) -> Tensor:
        """Each group's sum of the scaled rows, or of their squares."""
        blocks = map(torch.square, self.blocks) if squared else self.blocks
        scale = scale.square() if squared else scale
        sums = [self.groups.sum(block, scale) for block in blocks]
        return sums[0] if len(sums) == 1 else torch.cat(sums, dim=1)


@dataclass(frozen=True)
class ClassSizes:
    """How many nodes of each group each class should get. Methods that end in `_` work in place.

    Attributes:
        components: The connected components.
        allowed: 1 for the classes that each of them has a label of, else 0: `[components, C]`.
        groups: The nodes that are counted together: components, or graphs.
        parent: Each component's group.
        target: The sizes `[groups, C]`, in any units.
        sharpness: That of the softmax which stands in for the argmax when sizes are counted.
        insist: Whether the sizes are known, or only a hint.
    """

    components: Groups
    allowed: Tensor
    groups: Groups
    parent: Tensor
    target: Tensor
    sharpness: float
    insist: bool

    def balance_(self, scores: Tensor) -> Tensor:
        """Shift each class's scores, so that the sizes under their softmax near the target."""
        columns = column_blocks(scores)
        odds = _Odds(self.groups, columns, [scores[:, c] * self.sharpness for c in columns])
        self._exponentiate_(odds.blocks, columns)
        shift = self._meet(odds) if self.insist else self._nudge(odds)
        shift = shift[self.parent] / self.sharpness * self.allowed
        centre = shift.sum(1, keepdim=True) / self.allowed.sum(1, keepdim=True)
        return self.components.update(Tensor.add_, scores, shift - centre * self.allowed)

    def enforce_(self, scores: Tensor) -> Tensor:
        """Turn non-negative scores into rows that sum to 1, and that meet sizes insisted on."""
        scores = normalize_rows(scores.clamp_(min=0), out=scores)
        if self.insist:
            self.softmax_(self.balance_(scores), self.sharpness)
        return scores

    def softmax_(self, scores: Tensor, sharpness: float) -> Tensor:
        """The softmax of `sharpness` × `scores` over the allowed classes."""
        self._exponentiate_([scores.mul_(sharpness)], [slice(None)])
        return normalize_rows(scores, out=scores)

    def _exponentiate_(self, logits: list[Tensor], columns: list[slice]) -> None:
        """exp(logit − the row's largest) on the allowed classes, never subnormal."""
        blocks = [(block, self.allowed[:, c]) for block, c in zip(logits, columns, strict=True)]
        for block, allowed in blocks:
            self.components.update(Tensor.add_, block, (allowed - 1) * 1e30)
        largest = reduce(torch.maximum, (block.amax(1, keepdim=True) for block in logits))
        for block, allowed in blocks:
            self.components.update(Tensor.mul_, block.sub_(largest).clamp_(min=-30).exp_(), allowed)

    def _nudge(self, odds: _Odds) -> Tensor:
        """Sinkhorn's scaling damped by a square root, which moves only doubtful nodes."""
        factor = torch.ones_like(self.target)
        for _ in range(6):
            size = odds.sum(odds.row_scale(factor))
            factor = (self.target / size).nan_to_num_(1).sqrt_()  # A class with no label has 0 / 0.
        return factor.log_()

    def _meet(self, odds: _Odds) -> Tensor:
        """Damped Newton steps, which unlike Sinkhorn's do not stall when few nodes are in doubt."""
        shift = torch.zeros_like(self.target)
        target = normalize_rows(self.target) * self.groups.size[:, None]
        for _ in range(10):
            factor = shift.exp()
            scale = odds.row_scale(factor)
            size = factor * odds.sum(scale)
            slope = size - factor.square() * odds.sum(scale, squared=True)
            shift += (0.5 * (target - size) / (slope + 0.01 * target + 1e-6)).clamp_(-1.5, 1.5)
        return shift


def sizes_from_labels(problem: Problem, settings: PropagationSettings) -> ClassSizes:
    """Take each component's label counts as a hint at its class sizes."""
    components, counts = problem.part.components, problem.counts
    typical = counts.where(counts > 0, torch.nan).nanquantile(0.5, dim=1, keepdim=True)
    hint = counts.minimum(settings.largest_hint * typical)
    allowed, own = (counts > 0).to(counts.dtype), torch.arange(len(counts), device=counts.device)
    return ClassSizes(components, allowed, components, own, hint, settings.hint_sharpness, False)


def sizes_from_prior(
    problem: Problem, settings: PropagationSettings, inputs: Inputs, settled: Tensor
) -> ClassSizes:
    """Share each graph's reached nodes by its prior, less the `settled` ones."""
    prior, batch, halo = inputs.prior, inputs.batch, inputs.graph.halo
    assert prior is not None
    components, allowed = problem.part.components, (problem.counts > 0).to(prior.dtype)
    nodes = (settled[: None if halo is None else halo.num_own] >= 0).nonzero()[:, 0]
    taken = (batch[nodes] * prior.size(1) + settled[nodes]).bincount(minlength=prior.numel())
    taken = reduced(taken, halo).view(prior.shape).to(prior.dtype)
    numbers, parent = components.max(batch[problem.part.nodes]).unique(return_inverse=True)
    graphs = Groups(parent[components.index], len(numbers), problem.part.graph.halo)
    counts, taken = Groups(parent, len(numbers)).sum(problem.counts), taken[numbers]
    share = normalize_rows(prior[numbers] * (counts + taken > 0))
    left = (graphs.size[:, None] + taken.sum(1, keepdim=True)) * share - taken
    target = left.maximum(counts) * (counts > 0)
    return ClassSizes(components, allowed, graphs, parent, target, settings.prior_sharpness, True)
