"""What the read-out is told beside the scores: of each node, each class and each graph.

Counts enter as logarithms, which are cut off at the range that the training covered.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from pyg_ctxdiff import ops
from pyg_ctxdiff._waits import send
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
        mean = _MeanOverNodes(task, evidence)
        of_nodes, of_classes = _of_nodes(task, evidence, mean), _of_classes(task)
        of_graphs = [
            _of_labels(task, of_classes[..., 1], mean.size),
            _of_edges(task, of_nodes, mean),
            _of_features(task),
            _asked(task, evidence),
            _accuracies(task, evidence),
        ]
        return Facts(of_nodes, of_classes, torch.cat(of_graphs, 1))


class _MeanOverNodes:
    """Over the nodes of each graph that can have a class."""

    def __init__(self, task: Task, evidence: Evidence) -> None:
        self._graphs, self._counted = task.prepared.graphs, evidence.possible.any(1).to(task.counts)
        self.size = self._graphs.sum(self._counted).clamp(min=1)

    def __call__(self, values: Tensor) -> Tensor:
        return self._graphs.sum(values, self._counted) / self.size.view(
            -1, *[1] * (values.dim() - 1)
        )


def _of_nodes(task: Task, evidence: Evidence, mean: _MeanOverNodes) -> Tensor:
    prepared, labels = task.prepared, task.labels
    linked = prepared.degree > 0
    log_degree = prepared.degree.where(linked, 1).log()
    typical = mean(log_degree) / mean(linked.to(log_degree.dtype)).clamp(min=1e-6)
    degree = ((log_degree - prepared.graphs.spread(typical)) * linked).clamp(-3, 3) / 2
    returns = _log(prepared.returns() * 10, 0.1, 10) * linked
    weight = torch.zeros_like(degree).index_copy_(0, labels.nodes, labels.weight)
    of_label = weight.clamp(max=1), _log(weight, 1, 8)
    own = torch.stack([degree, returns, ~linked, *of_label, of_others(evidence, degree)], 1)
    if prepared.features is None:
        return pad(own, (0, 2))
    return torch.cat([own, of_rows(prepared.features.views)], 1)


def _of_classes(task: Task) -> Tensor:
    """The number of labels; and the share of the labels and of the prior, against an even one."""
    counts, present = task.counts, task.present
    num_classes = present.sum(1, keepdim=True).clamp(min=1)
    share = 2 * _log(normalize_rows(counts) * num_classes, 0.01, 100) * present
    prior = torch.zeros_like(counts)
    if task.prior is not None:
        prior = 2 * _log(normalize_rows(task.sizes) * num_classes, 0.01, 100)
    return torch.stack([_log(counts, 0.5, 1000), share, prior], 2)


def _of_labels(task: Task, share: Tensor, size: Tensor) -> Tensor:
    """How many there are. Exactly even counts were chosen so, and say little of the sizes."""
    labels = task.counts.sum(1).clamp(min=1e-6)
    num_classes = task.present.sum(1).clamp(min=1).to(labels.dtype)
    unevenness = (share.square().sum(1) / num_classes).sqrt()
    facts = [_log(size / 800, 0.005, 5), _log(num_classes, 2, 80), labels / size]
    facts += [_log(labels / num_classes, 1, 500), _log(labels / 30, 0.05, 100)]
    facts += [unevenness, (1 - 20 * unevenness).clamp(min=0)]
    return torch.stack([*facts, torch.full_like(size, task.prior is not None)], 1)


def _of_edges(task: Task, of_nodes: Tensor, mean: _MeanOverNodes) -> Tensor:
    """The usual number of neighbours, the spread of the degrees, and means of the nodes' facts."""
    share, graph = task.prepared.share, task.prepared.graph
    usual = ops.edge_sum(share.square(), graph).index_select(0, graph.edge_index[1])
    # A dense kernel joins all pairs, but few of its edges carry weight.
    neighbors = ops.edge_sum((share > 0.03 * usual).to(share.dtype), graph)
    own = torch.stack([_log(mean(neighbors) / 10, 0.1, 10), mean(of_nodes[:, 0].abs())], 1)
    return torch.cat([own, mean(of_nodes[:, 1:3]), mean(of_nodes[:, -2:])], 1)


def _of_features(task: Task) -> Tensor:
    """In how many directions they vary, how much the first one weighs, and that there are any."""
    if (features := task.prepared.features) is None:
        return task.counts.new_zeros(len(task.counts), 4)
    gain = features.lens.gain
    rank, one = gain.new_full((), len(gain)), gain.new_ones(())
    return torch.stack([_log(features.dimensions, 1, 200), _log(rank, 1, 256), gain[0], one])[None]


def _asked(task: Task, evidence: Evidence) -> Tensor:
    """Which sources took part."""
    asked = [names[0] in evidence.scores for names in NAMES.values()]
    return send(np.array(asked), task.counts.device).to(task.counts).expand(len(task.counts), -1)


def of_rows(views: Views) -> Tensor:
    """How far out each row lies, and how like its neighbours it is `[n, 2]`."""
    length = _log(torch.linalg.vector_norm(views.plain, dim=1), 0.1, 10) * 2
    own = normalize(views.even[:, : views.smooth.size(1)], eps=1e-3)
    return torch.stack([length, 5 * (own * normalize(views.smooth, eps=1e-3)).sum(1) - 4], 1)


def of_others(evidence: Evidence, like: Tensor) -> Tensor:
    return _log(evidence.others.to(like.dtype) + 1, 1, 80)


def _accuracies(task: Task, evidence: Evidence) -> Tensor:
    """How often the usual best score names a left-out label, and each other's lead over it."""
    labels, graphs = task.labels, task.prepared.graphs.among(task.labels.nodes)
    given, possible = evidence.scores["given"][labels.nodes], evidence.possible[labels.nodes]
    absent = torch.zeros_like(given)
    scores = [evidence.scores[n][labels.nodes] if n in evidence.scores else absent for n in SCORES]
    votes = (20 * torch.stack(scores, 2)).masked_fill_(~possible[..., None], -1e4).softmax(1)
    right = (votes * given[..., None]).sum(1)
    # Nothing is left of a class whose only label is left out.
    left = (graphs.project(labels.rows, task.counts) - 1).clamp(0, 1)
    kinds = [[name in names for name in SCORES] for names in (evidence.scores, NAMES["guesses"])]
    asked, is_guess = send(np.array(kinds), given.device)
    weight = labels.weight[:, None] * left[:, None].where(~is_guess, 1)
    accuracy = graphs.sum(right * weight) / (graphs.sum(weight) + 3)
    usual = accuracy[:, SCORES.index("stack" if "stack" in evidence.scores else "two steps"), None]
    leads = (4 * (accuracy - usual) * asked).clamp(-2, 2)
    return torch.cat([2 * usual, leads[:, 1:]], 1)  # The first score is the label itself.


def _log(values: Tensor, low: float, high: float) -> Tensor:
    return values.clamp(low, high).log() / 2
