"""The read-out's last part, for rows that were not in the graph."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import pad

from pyg_ctxdiff.models.label_propagation.evidence import Evidence
from pyg_ctxdiff.models.label_propagation.features import SMOOTH_RANK, Views
from pyg_ctxdiff.models.label_propagation.readout.facts import of_others, of_rows
from pyg_ctxdiff.models.label_propagation.readout.layers import Context, Finish, Start, Weigh
from pyg_ctxdiff.models.label_propagation.sources import OF_FEATURES
from pyg_ctxdiff.models.label_propagation.sources.base import (
    Rows,
    Scores,
    Source,
    log_score,
    score,
)
from pyg_ctxdiff.models.label_propagation.sources.means import Discriminant


class NewRows(Module):
    """One round, in which the neighbours' probabilities stand for all that the graph says."""

    BY_MEANS = "even angle", "even distance", "smooth angle", "smooth distance"
    NAMES = ("near", "log near", *BY_MEANS, *(n for s in OF_FEATURES.values() for n in s.names()))

    def __init__(self) -> None:
        super().__init__()
        self.start, self.weigh, self.finish = Start(self.NAMES), Weigh(self.NAMES, 3), Finish()

    def forward(
        self,
        near: Tensor,
        views: Views | None,
        scores: Scores,
        discriminants: Sequence[Discriminant],
        context: Context,
    ) -> tuple[Tensor, Evidence, Tensor]:
        """The arguments of `widen`, from the neighbours' mean and the `scores` `[n, C]`."""
        possible = near > 0
        if views is not None:
            possible |= (possible.any(1) | views.smooth.any(1))[:, None]
        evidence = Evidence.of({"near": 2 * near, "log near": log_score(near)} | scores, possible)
        others = of_others(evidence, near)[:, None]
        if views is None:
            facts = pad(others, (0, 2))
        else:
            facts = torch.cat([others, of_rows(views)], 1)
            rows = views.even[:, :SMOOTH_RANK], views.smooth
            evidence.scores.update(by_means(discriminants, rows, evidence.classes))
        graph = torch.zeros_like(evidence.others)
        belief = self.weigh(self.start(evidence), evidence, facts, context, graph)
        return self.finish(belief, evidence), evidence, possible


def score_new(sources: Mapping[str, Source], views: Views, num_classes: int) -> Scores:
    nowhere = torch.full_like(views.key, -1, dtype=torch.long)
    return score(sources, Rows(views, nowhere, views.key.new_zeros(len(nowhere), num_classes)))


def by_means(
    discriminants: Sequence[Discriminant], rows: Sequence[Tensor], classes: Tensor
) -> Scores:
    """How near each of two views of some rows lies to the means of their candidate `classes`."""
    scores = []
    for discriminant, view in zip(discriminants, rows, strict=True):
        angles = discriminant.angles(view).gather(1, classes)
        nearness = discriminant.nearness(angles, classes)
        scores += [(2 * angles).asinh(), (2 * (nearness - nearness.amax(1, True))).asinh() + 1]
    return dict(zip(NewRows.BY_MEANS, scores, strict=True))
