"""Prepared graphs with their labels."""

from typing import NamedTuple

from torch import Tensor

from pyg_ctxdiff.models.label_propagation.prepared import Prepared
from pyg_ctxdiff.models.labels import Labels


class Task(NamedTuple):
    """What every source of evidence starts from.

    Attributes:
        labels: Their weights are relative to the usual one of their class.
        counts: The weight of each class's labels `[G, C]`.
        prior: The known proportions of the classes `[G, C]`, or None.
    """

    prepared: Prepared
    labels: Labels
    counts: Tensor
    prior: Tensor | None

    @staticmethod
    def of(prepared: Prepared, labels: Labels, prior: Tensor | None) -> "Task":
        graphs, rows, weight = prepared.graphs.among(labels.nodes), labels.rows, labels.weight
        usual = graphs.sum(rows, weight.square()) / graphs.sum(rows, weight).clamp(min=1e-30)
        weight = weight / graphs.project(rows, usual)
        return Task(prepared, labels._replace(weight=weight), graphs.sum(rows, weight), prior)

    @property
    def sizes(self) -> Tensor:
        """The best guess at the classes' proportions `[G, C]`, before any node was labelled."""
        return (self.counts + 0.5 if self.prior is None else self.prior) * (self.counts > 0)
