"""Steering class sizes, by adding a constant to each class's scores."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_ctxdiff.models.label_propagation.groups import Groups
from pyg_ctxdiff.models.label_propagation.problem import Problem
from pyg_ctxdiff.nn.base import normalize_rows

# The sharpness of the softmax that stands in for the argmax when sizes are counted.
_HINT_SHARPNESS, _PRIOR_SHARPNESS = 12.0, 20.0
# Times the median class's count. Far more labels of one class say more about who labelled them.
_LARGEST_HINT = 3.0


@dataclass(frozen=True)
class ClassSizes:
    """How many nodes of each group each class should get.

    Attributes:
        groups: The nodes that are counted together.
        target: The sizes `[G, C]`, in any units.
        allowed: 1 for the classes that each node may take, else 0: `[n, C]` or `[1, C]`.
        insist: Whether the sizes are known, or only a hint.
    """

    groups: Groups
    target: Tensor
    allowed: Tensor
    insist: bool

    def balance(self, scores: Tensor) -> Tensor:
        """Shift each class's scores, so that the sizes under their softmax near the target."""
        sharpness = _PRIOR_SHARPNESS if self.insist else _HINT_SHARPNESS
        odds = soft_argmax(scores, self.allowed, sharpness)
        shift = self._meet(odds) if self.insist else self._nudge(odds)
        shift = self.groups.spread(shift / sharpness) * self.allowed
        centre = shift.sum(1, keepdim=True) / self.allowed.sum(1, keepdim=True)
        return scores + (shift - centre * self.allowed)

    def enforce(self, scores: Tensor) -> Tensor:
        """Turn non-negative scores into rows that sum to 1, and that meet sizes insisted on."""
        scores = normalize_rows(scores.clamp(min=0))
        if not self.insist:
            return scores
        return normalize_rows(soft_argmax(self.balance(scores), self.allowed, _PRIOR_SHARPNESS))

    def _nudge(self, odds: Tensor) -> Tensor:
        """Sinkhorn's scaling damped by a square root, which moves only doubtful nodes."""
        groups, factor = self.groups, torch.ones_like(self.target)
        for _ in range(6):
            size = groups.weighted_sum(odds, groups.project(odds, factor).reciprocal_())
            factor = torch.where(self.target > 0, self.target / size, 1).sqrt_()
        return factor.log_()

    def _meet(self, odds: Tensor) -> Tensor:
        """Damped Newton steps, which unlike Sinkhorn's do not stall when few nodes are in doubt."""
        groups, shift, squares = self.groups, torch.zeros_like(self.target), odds.square()
        target = normalize_rows(self.target) * groups.size[:, None]
        for _ in range(10):
            factor = shift.exp()
            scale = groups.project(odds, factor).reciprocal_()
            size = factor * groups.weighted_sum(odds, scale)
            slope = size - factor.square() * groups.weighted_sum(squares, scale.square())
            shift += (0.5 * (target - size) / (slope + 0.01 * target + 1e-6)).clamp_(-1.5, 1.5)
        return shift


def sizes_from_labels(problem: Problem) -> ClassSizes:
    """Take each component's label counts as a hint at its class sizes."""
    count = problem.components.sum(problem.labels)
    allowed = problem.components.spread((count > 0).to(count.dtype))
    typical = count.where(count > 0, torch.nan).nanquantile(0.5, dim=1, keepdim=True)
    count = count.minimum(_LARGEST_HINT * typical)
    return ClassSizes(problem.components, count, allowed, insist=False)


def sizes_from_prior(problem: Problem, prior: Tensor, settled: Tensor, batch: Tensor) -> ClassSizes:
    """Share each graph's reached nodes by `prior` `[graphs, C]`, less those already `settled`."""
    graphs = Groups(batch[problem.nodes])
    number = batch[problem.nodes[graphs.first]]
    taken = torch.zeros_like(prior).index_add_(0, batch, settled)
    return share_out(problem, graphs, prior[number], taken[number])


def share_out(problem: Problem, graphs: Groups, prior: Tensor, taken: Tensor) -> ClassSizes:
    """The same, with a row of `prior` and of the `taken` nodes for each of the problem's graphs."""
    hint, count = sizes_from_labels(problem), graphs.sum(problem.labels)
    share = prior * (count + taken > 0)
    reached = graphs.size[:, None] + taken.sum(1, keepdim=True)
    left = reached * share / share.sum(1, keepdim=True) - taken
    return ClassSizes(graphs, left.maximum(count) * (count > 0), hint.allowed, insist=True)


def soft_argmax(scores: Tensor, allowed: Tensor, sharpness: float) -> Tensor:
    """exp(sharpness × (score − the row's best)) on the allowed classes, never subnormal."""
    logits = torch.add((allowed - 1) * 1e30, scores, alpha=sharpness)
    return logits.sub_(logits.amax(1, keepdim=True)).clamp_(min=-30).exp_().mul_(allowed)
