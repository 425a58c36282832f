"""Checking each label against what the other labels make of its node."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_ctxdiff import ops
from pyg_ctxdiff._checks import check_scores
from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.models.label_propagation.task import Outcome, Task
from pyg_ctxdiff.models.labeling.calibration import Calibration
from pyg_ctxdiff.models.labeling.opinion import Opinion, form_opinion, present
from pyg_ctxdiff.models.labels import best_class

_FOLDS = 5
# The least quality of a label that is believed, where the flow decides and where the features do.
# One wrong label can mislead the flow about a whole cluster. The features suffer less from it, and
# gain much from a right label that surprises.
_BELIEVED = 0.7, 0.35


class Audit(NamedTuple):
    """One round of cross-validation.

    Attributes:
        trust: How much the features counted at each label `[L]`.
        checked: The labels that a run without them had an opinion on `[L]`.
        opinion: Those opinions, a row for every label.
        churn: The share of each graph's nodes that changed class in such a run `[graphs]`.
    """

    task: Task
    trust: Tensor
    checked: Tensor
    opinion: Opinion
    churn: Tensor

    def calibrations(self, noisy: bool) -> Iterator[tuple[Tensor, Calibration]]:
        """Each graph's nodes `[N]` as a mask, and its calibration."""
        labels, index = self.task.inputs.labels, Groups.by(self.task.inputs.batch).index
        for graph, count in enumerate(present(self.task).sum(1).tolist()):
            used = self.checked & (index[labels.nodes] == graph)
            opinion = self.opinion.of(used)
            yield index == graph, Calibration.fit(opinion, labels.rows[used], count, noisy)

    def posterior(self) -> Tensor:
        """The probabilities of each labelled node's classes `[L, C]`."""
        labels, index = self.task.inputs.labels, Groups.by(self.task.inputs.batch).index
        out, possible = labels.rows.clone(), present(self.task)[index[labels.nodes]]
        for nodes, calibration in self.calibrations(noisy=True):
            before = calibration.probabilities(self.opinion) * self.checked[:, None]
            own = nodes[labels.nodes]
            out[own] = calibration.posterior(before + 1e-6 * possible, labels.rows)[own]
        return out

    def believed(self) -> Tensor:
        """The labels that may well be right, and the best two of each class."""
        labels = self.task.inputs.labels
        posterior, key = self.posterior(), _graph_and_class(self.task)
        quality = (posterior * (labels.rows > 0)).sum(1)
        # Two labels may stand for two parts of a class, and then neither confirms the other.
        best = torch.zeros_like(key, dtype=torch.bool)
        for _ in range(2):
            rest = quality.masked_fill(best, -1)
            best |= rest == torch.zeros_like(rest).scatter_reduce_(0, key, rest, "amax")[key]
        least = _BELIEVED[0] + self.trust * (_BELIEVED[1] - _BELIEVED[0])
        kept = (quality >= least) | best
        return kept | _sole_bearers(self.task, kept)


def audit(task: Task, outcome: Outcome, trusted: Tensor) -> Audit:
    """Run again without each fold of the labels. `outcome` is that of the `trusted` ones."""
    inputs, labels = task.inputs, task.inputs.labels
    num_nodes, num_classes = outcome.scores.shape
    check_scores(num_nodes, num_classes, len(labels.nodes), outcome.scores.itemsize, arrays=11)
    graphs, classes, fold = Groups.by(inputs.batch), best_class(outcome.scores), _folds(task)
    best = torch.full_like(labels.nodes, -1)
    opinion = Opinion(best, torch.zeros_like(labels.weight), torch.zeros_like(labels.rows))
    changed, runs = torch.zeros_like(outcome.scores[:, 0]), torch.zeros_like(graphs.size)
    for number in range(_FOLDS):
        held = fold == number
        held &= ~(trusted & _sole_bearers(task, trusted & ~held))
        if not held.any():
            continue
        fewer = task.keeping(trusted & ~held)
        found = fewer.run(outcome.state)
        for values, new in zip(
            opinion, form_opinion(fewer, found, labels.nodes[held]), strict=True
        ):
            values[held] = new
        took_part = graphs.among(labels.nodes).sum(held.to(changed)) > 0
        changed += (best_class(found.scores) != classes) * graphs.spread(took_part)
        runs += took_part
    churn = (graphs.mean(changed) / runs).nan_to_num_(0.1)
    trust = outcome.trust(inputs)[labels.nodes]
    opinion = opinion.given_churn(churn[graphs.index[labels.nodes]], trust)
    return Audit(task, trust, opinion.best >= 0, opinion, churn)


def repeat(first: Audit, outcome: Outcome) -> Audit:
    """Audit again without the doubted labels, which make their neighbours look wrong too."""
    if (trusted := first.believed()).all():
        return first
    return audit(first.task, first.task.keeping(trusted).run(outcome.state), trusted)


def _graph_and_class(task: Task) -> Tensor:
    """A number below L for each label, which those of one class in one graph share."""
    inputs, labels = task.inputs, task.inputs.labels
    key = inputs.batch[labels.nodes] * labels.rows.size(1) + labels.rows.argmax(1)
    return key.unique(return_inverse=True)[1]


def _folds(task: Task) -> Tensor:
    """Deal out each graph's labels by class, and then by degree, which ignores the node order."""
    inputs, labels = task.inputs, task.inputs.labels
    graph, weight = inputs.simple
    order = ops.edge_sum(weight, graph)[labels.nodes].argsort(stable=True)
    order = order[_graph_and_class(task)[order].argsort(stable=True)]
    number = inputs.batch[labels.nodes[order]]
    place = torch.arange(len(order), device=order.device) - torch.searchsorted(number, number)
    return (place % _FOLDS)[order.argsort()]


def _sole_bearers(task: Task, kept: Tensor) -> Tensor:
    """The labels with a class that none of the `kept` labels of their graph has."""
    labels = task.inputs.labels
    graphs = Groups.by(task.inputs.batch).among(labels.nodes)
    missing = graphs.sum(labels.rows * kept[:, None]) == 0
    return ((labels.rows > 0) & missing[graphs.index]).any(1)
