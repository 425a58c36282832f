"""What the read-out is told beside the scores: of each node, each class and each graph.

Counts enter as logarithms, which are cut off at the range that the training covered.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from pyg_ctxdiff import ops
from pyg_ctxdiff.models.label_propagation.evidence import NAMES, Evidence
from pyg_ctxdiff.models.label_propagation.features import Views
from pyg_ctxdiff.models.label_propagation.task import Task
from pyg_ctxdiff.nn.numerics import normalize_rows

SCORES = [name for names in NAMES.values() for name in names]
OF_NODES, OF_CLASSES, OF_GRAPHS = 8, 3, 18 + len(NAMES) + len(SCORES)


class Facts(NamedTuple):
    """`[N, OF_NODES]`, `[G, C, OF_CLASSES]` and `[G, OF_GRAPHS]`."""

    of_nodes: Tensor
    of_classes: Tensor
    of_graphs: Tensor

    @staticmethod
    def of(task: Task, evidence: Evidence) -> "Facts":
        prepared, counts, graphs = task.prepared, task.counts, task.prepared.graphs
        reached, present = evidence.possible.any(1).to(counts.dtype), (counts > 0).to(counts.dtype)
        size, num_classes = graphs.sum(reached).clamp(min=1), present.sum(1).clamp(min=1)

        def mean(values: Tensor) -> Tensor:
            return graphs.sum(values, reached) / size.view(-1, *[1] * (values.dim() - 1))

        linked = prepared.degree > 0
        log_degree = prepared.degree.where(linked, 1).log()
        typical = mean(log_degree) / mean(linked.to(counts.dtype)).clamp(min=1e-6)
        degree = ((log_degree - graphs.spread(typical)) * linked).clamp(-3, 3) / 2
        returns = _log(prepared.returns() * 10, 0.1, 10) * linked
        weight = torch.zeros_like(degree).index_copy_(0, task.labels.nodes, task.labels.weight)
        rows, features = degree.new_zeros(len(degree), 2), prepared.features
        if features is not None:
            rows = of_rows(features.views)
        own = degree, returns, ~linked, weight.clamp(max=1), _log(weight, 1, 8)
        of_nodes = torch.cat([torch.stack([*own, of_others(evidence, counts)], 1), rows], 1)

        labels = counts.sum(1).clamp(min=1e-6)
        share = _log(counts * (num_classes / labels)[:, None], 0.01, 100) * 2 * present
        prior = torch.zeros_like(counts)
        if task.prior is not None:
            prior = _log(normalize_rows(task.sizes) * num_classes[:, None], 0.01, 100) * 2
        of_classes = torch.stack([_log(counts, 0.5, 1000), share, prior], 2)

        unevenness = (share.square().sum(1) / num_classes).sqrt()
        even, known = (
            (1 - 20 * unevenness).clamp(min=0),
            torch.full_like(size, task.prior is not None),
        )
        neighbors = ops.edge_sum(torch.ones_like(prepared.share), prepared.graph)
        found = [_log(size / 800, 0.005, 5), _log(num_classes, 2, 80), labels / size]
        found += [
            _log(labels / num_classes, 1, 500),
            _log(labels / 30, 0.05, 100),
            unevenness,
            even,
        ]
        found += [known, _log(mean(neighbors) / 10, 0.1, 10), mean(degree.abs())]
        extent = counts.new_zeros(len(size), 4)
        if features is not None:
            rank = counts.new_full((), features.views.plain.size(1))
            first = features.lens.gain[0]
            extent += torch.stack(
                [_log(features.dimensions, 1, 200), _log(rank, 1, 256), first, first**0]
            )
        asked = [any(name in evidence.scores for name in names) for names in NAMES.values()]
        asked_ = counts.new_tensor(asked).expand(len(size), -1)
        parts = torch.stack(found, 1), mean(of_nodes[:, [1, 2, 6, 7]]), extent, asked_
        return Facts(of_nodes, of_classes, torch.cat([*parts, _accuracies(task, evidence)], 1))


def of_rows(views: Views) -> Tensor:
    """How far out each row lies, and how like its neighbours it is `[n, 2]`."""
    length = _log(torch.linalg.vector_norm(views.plain, dim=1), 0.1, 10) * 2
    own = normalize(views.even[:, : views.smooth.size(1)], eps=1e-3)
    return torch.stack([length, 5 * (own * normalize(views.smooth, eps=1e-3)).sum(1) - 4], 1)


def of_others(evidence: Evidence, like: Tensor) -> Tensor:
    return _log(evidence.others.to(like.dtype) + 1, 1, 80)


def _accuracies(task: Task, evidence: Evidence) -> Tensor:
    """How often each score names the labels that were left out of it, beside the others `[G, k]`."""
    labels, graphs = task.labels, task.prepared.graphs.among(task.labels.nodes)
    given, possible = evidence.scores["given"][labels.nodes], evidence.possible[labels.nodes]
    absent = torch.zeros_like(given)
    scores = [evidence.scores[n][labels.nodes] if n in evidence.scores else absent for n in SCORES]
    votes = (20 * torch.stack(scores, 2)).masked_fill_(~possible[..., None], -1e4).softmax(1)
    right = (votes * given[..., None]).sum(1)
    # Nothing is left of a class whose only label is left out.
    weight = labels.weight * (graphs.project(labels.rows, task.counts) - 1).clamp(0, 1)
    accuracy = graphs.sum(right, weight) / (graphs.sum(weight)[:, None] + 3)
    asked = given.new_tensor([name in evidence.scores for name in SCORES])
    usual = accuracy[:, SCORES.index("stack" if "stack" in evidence.scores else "two steps"), None]
    return pad((4 * (accuracy - usual) * asked)[:, 1:].clamp(-2, 2), (1, 0)).index_copy(
        1, labels.nodes.new_zeros(1), 2 * usual
    )


def _log(values: Tensor, low: float, high: float) -> Tensor:
    return values.clamp(low, high).log() / 2
