"""What one run says about each node, in terms that mean the same on any data."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_ctxdiff import ops
from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.models.label_propagation.class_model import softmax
from pyg_ctxdiff.models.label_propagation.task import Outcome, Task

# The log-odds that a node's best class is right are linear in these terms. The first weight holds
# for the flow, and the second for the features. The benchmarks page says what they were fitted to.
_WEIGHTS = {
    "score": (1.08, -0.33),
    "score, nearer to 1": (-0.09, 0.30),
    "degree": (0.43, 0.05),
    "lead of the features": (0.0, 1.25),
    "labels within 3 steps": (-0.23, 0.42),
    "labels within 8 steps": (0.72, 0.29),
}
_CONSTANT = -1.72, 0.34
_CHURN_WEIGHT = -0.71  # For the flow alone.


class Opinion(NamedTuple):
    """A run's classes for some nodes.

    Attributes:
        best: The best class `[n]`, or −1 if there is none.
        log_odds: That it is right `[n]`, on typical data.
        rivals: The other classes' chances if it is wrong `[n, C]`.
    """

    best: Tensor
    log_odds: Tensor
    rivals: Tensor

    def of(self, nodes: Tensor) -> "Opinion":
        return Opinion(self.best[nodes], self.log_odds[nodes], self.rivals[nodes])

    def given_churn(self, churn: Tensor, trust: Tensor) -> "Opinion":
        """Add the term for the share of nodes that change class, which needs several runs."""
        term = (1 - trust) * _CHURN_WEIGHT * (churn + 0.005).log()
        return self._replace(log_odds=self.log_odds + term)


def form_opinion(task: Task, outcome: Outcome, nodes: Tensor | slice) -> Opinion:
    """All terms but that of `given_churn`."""
    inputs, labels, scores = task.inputs, task.inputs.labels, outcome.scores
    (graph, weight), graphs, (top, best) = inputs.scaled, Groups.by(inputs.batch), scores.max(1)
    degree = ops.edge_sum(weight, graph)
    share = 0.75 * weight * ops.inverse_degree(weight, graph)[graph.edge_index[1]]

    def diffuse_(values: Tensor, steps: int) -> Tensor:
        for _ in range(steps):
            values -= ops.difference_sum(values, share, graph)
        return values.clamp_(min=0)

    log_degree = degree.clamp(min=1e-20).log()
    mean = graphs.sum(log_degree * (degree > 0)) / graphs.sum(degree.sign()).clamp(min=1)
    fit, lead = _fit_to_class_means(task, best, top > 0)
    terms = {"score": _log_odds(top, 1e-2), "score, nearer to 1": _log_odds(top, 1e-4)}
    terms["degree"] = (log_degree - graphs.spread(mean)).clamp_(-1.6, 1.6)
    terms["lead of the features"] = lead
    near = torch.zeros_like(scores).index_copy_(0, labels.nodes, labels.rows)
    near *= graphs.spread(graphs.size / graphs.among(labels.nodes).size.clamp(min=1))[:, None]
    for name, steps in (("labels within 3 steps", 3), ("labels within 8 steps", 5)):
        terms[name] = (diffuse_(near, steps).gather(1, best[:, None])[:, 0] + 0.1).log()
    trust = outcome.trust(inputs)
    log_odds = (1 - trust) * _CONSTANT[0] + trust * _CONSTANT[1]
    for name, (of_flow, of_features) in _WEIGHTS.items():
        log_odds += ((1 - trust) * of_flow + trust * of_features) * terms[name]

    trust = trust[nodes, None]
    logits = (diffuse_(near.copy_(scores), 8)[nodes] + 1e-4).log_() * (1.3 - 0.55 * trust)
    logits += 1.7 * trust * fit[nodes]
    others = present(task)[graphs.index[nodes]].scatter(1, best[nodes, None], False)
    rivals = softmax(logits.masked_fill_(~others, -1e30)) * others
    return Opinion(best.where(top > 0, -1)[nodes], log_odds[nodes], rivals)


def present(task: Task) -> Tensor:
    """The classes that each graph has a label of `[graphs, C]`."""
    labels = task.inputs.labels
    return Groups.by(task.inputs.batch).among(labels.nodes).sum(labels.rows) > 0


def _log_odds(score: Tensor, cutoff: float) -> Tensor:
    return ((score + cutoff) / ((1 - score).clamp(min=0) + cutoff)).log_()


def _fit_to_class_means(task: Task, best: Tensor, reached: Tensor) -> tuple[Tensor, Tensor]:
    """Each node's cosine to each class's mean, and its best class's lead, in typical leads."""
    rows = task.inputs.labels.rows
    fit, margin = rows.new_zeros(len(best), rows.size(1)), rows.new_zeros(len(best))
    for _, nodes, reduced in task.features.graphs if task.features else ():
        if reduced and rows.size(1) > 1:
            own, winner = reduced.own, best[nodes, None]
            members = torch.zeros_like(fit[nodes]).scatter_(1, winner, reached[nodes, None].to(own))
            cosine = own @ normalize(members.T @ own).T
            rivals = cosine.scatter(1, winner, -1).masked_fill_(~members.any(0), -1)
            lead = cosine.gather(1, winner)[:, 0] - rivals.amax(1)
            unit = lead.square().mean().sqrt().clamp(min=1e-6)
            fit[nodes], margin[nodes] = cosine / unit, lead / unit
    return fit, margin
