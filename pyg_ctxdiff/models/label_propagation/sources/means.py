"""Class means under one covariance, fitted to all rows. TransCLIP (Zanella et al., NeurIPS 2024)
also joins such a model to a graph."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_ctxdiff.models.label_propagation.balance import odds_, size_factors
from pyg_ctxdiff.models.label_propagation.features import Space
from pyg_ctxdiff.models.label_propagation.nodes import Nodes
from pyg_ctxdiff.models.label_propagation.sources.base import Rows, Sample, Scores, Source, solve
from pyg_ctxdiff.nn.numerics import normalize_rows

_STEPS, _FLOW_SHARPNESS, _SHARPNESS, _PULL = 6, 25.0, 8.0, 0.9


class Discriminant(NamedTuple):
    """Fisher's linear discriminant, with a covariance that is shrunk halfway to a sphere.

    Attributes:
        weight: Each class's direction `[s, C]`.
        offset: With it, the mean of the class means scores 0 `[C]`.
        length: Each mean's distance from there `[C]`, in units of their mean.
    """

    weight: Tensor
    offset: Tensor
    length: Tensor

    @staticmethod
    def fit(space: Space, p: Tensor, nodes: Nodes) -> "Discriminant":
        """To the rows of a `space`, which belong to the classes with probabilities `p`."""
        total = nodes.cross(p, space.rows)
        means = total / (nodes.sum(p)[:, None] + 1e-3)
        within = (space.moment - total.T @ means) / nodes.count
        within.diagonal().add_(within.diagonal().mean() + 1e-3)
        centre = means.mean(0)  # Not the mean of the rows, which lies inside a large class.
        weight = solve(within, (means - centre).T)
        length = ((means - centre).T * weight).sum(0).clamp(min=1e-4).sqrt()
        weight = weight / (length * length.mean())
        return Discriminant(weight, -centre @ weight, length / length.mean())

    def angles(self, rows: Tensor) -> Tensor:
        """How far rows lie in each class's direction `[n, C]`: about 1 at the class's mean."""
        return torch.addmm(self.offset, rows, self.weight)

    def nearness(self, angles: Tensor, classes: Tensor) -> Tensor:
        """Minus the squared distance to the means of `classes` `[n, K]`, up to a constant."""
        length = self.length[classes]
        return length * (angles - length / 2)


class ClassMeans(NamedTuple):
    """The flow's classes, refitted as clusters of the sizes that the labels suggest.

    It alone among the sources of features sees a row's own label, as one row among all.
    """

    discriminant: Discriminant
    shift: Tensor

    @staticmethod
    def names() -> tuple[str, ...]:
        return "means", "log means"

    @staticmethod
    def fit(sample: Sample, earlier: Mapping[str, Source]) -> "ClassMeans":
        task, labels = sample.task, sample.task.labels
        features, graphs = task.prepared.features, task.prepared.graphs
        assert features is not None
        space, nodes = features.spaces[1], Nodes(sample.directions, task.prepared.graph.halo)
        odds = odds_(_FLOW_SHARPNESS * sample.directions)
        for step in range(_STEPS + 1):
            factor = size_factors(odds, task.sizes, graphs, steps=5, pull=_PULL)
            if step < _STEPS:
                p = normalize_rows(odds.mul_(factor), out=odds).index_copy_(
                    0, labels.nodes, labels.rows
                )
                discriminant = Discriminant.fit(space, p, nodes)
                odds = odds_(discriminant.angles(space.rows).mul_(_SHARPNESS))
        return ClassMeans(discriminant, factor[0].log())

    def scores(self, rows: Rows, earlier: Scores) -> Scores:
        logits = self.discriminant.angles(rows.views.smooth).mul_(_SHARPNESS).add_(self.shift)
        log_p = logits.log_softmax(1).clamp_(min=-12)
        return {"means": 2 * log_p.exp(), "log means": log_p.div_(4).add_(1)}
