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
        present: The classes that have a label or a guess in each graph `[G, C]`.
        guesses: Another model's probabilities `[N, C]`, with zeros for no guess, or None.
    """

    prepared: Prepared
    labels: Labels
    counts: Tensor
    prior: Tensor | None
    present: Tensor
    guesses: Tensor | None = None

    @staticmethod
    def of(
        prepared: Prepared, labels: Labels, prior: Tensor | None, guesses: Tensor | None = None
    ) -> "Task":
        graphs, rows, weight = prepared.graphs.among(labels.nodes), labels.rows, labels.weight
        usual = graphs.sum(rows, weight.square()) / graphs.sum(rows, weight).clamp(min=1e-30)
        weight = weight / graphs.project(rows, usual)
        counts = graphs.sum(rows, weight)
        present = counts > 0 if guesses is None else counts + prepared.graphs.sum(guesses) > 0
        return Task(prepared, labels._replace(weight=weight), counts, prior, present, guesses)

    @property
    def sizes(self) -> Tensor:
        """The best guess at the classes' proportions `[G, C]`, before any node was labelled."""
        return (self.counts + 0.5 if self.prior is None else self.prior) * self.present
