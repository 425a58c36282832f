"""The one rule for class sizes: Sinkhorn's scaling of each class's odds."""

import torch
from torch import Tensor

from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.nn.numerics import normalize_rows

_STEPS_TO_MEET = 100


def size_factors(odds: Tensor, sizes: Tensor, groups: Groups, steps: int, pull: float) -> Tensor:
    """Factors `[G, C]` on the `odds` `[N, C]` that move each group's classes towards `sizes`.

    With a `pull` of 1 they come to meet the sizes. With less, only doubtful nodes move.
    """
    factor = torch.ones_like(sizes)
    for _ in range(steps):
        total = groups.project(odds, factor)
        found = groups.sum(odds, total.where(total > 0, torch.inf).reciprocal_())
        factor = (sizes / found).where(found > 0, 0).pow_(pull)
        factor = (factor / factor.amax(1, keepdim=True).clamp(min=1e-30)).clamp_(min=1e-15)
    return factor


def meet_sizes_(p: Tensor, sizes: Tensor, groups: Groups) -> Tensor:
    """Scale probabilities in place, so that they add up to known `sizes`. Return the factors."""
    factor = size_factors(p, sizes, groups, _STEPS_TO_MEET, pull=1)
    normalize_rows(groups.update(Tensor.mul_, p, factor), out=p)
    return factor


def odds_(logits: Tensor) -> Tensor:
    """exp(logit − the row's largest) in place, and never subnormal, which would be slow."""
    return logits.sub_(logits.amax(1, keepdim=True)).clamp_(min=-30).exp_()
