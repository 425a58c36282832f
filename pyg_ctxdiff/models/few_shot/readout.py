"""From edge labels to class probabilities, and the losses on both."""

import torch
from torch import Tensor

from pyg_ctxdiff import ops
from pyg_ctxdiff.models.few_shot.layout import Layout
from pyg_ctxdiff.nn.numerics import bound, normalize_rows

_FLOOR = 1e-20  # Keeps logarithms and quotients finite.


def class_scores(layout: Layout, edge_attr: Tensor) -> Tensor:
    """Each node's mean label on its edges from each class's supports, scaled to sum to 1."""
    labels, graph, same = layout.labels, layout.graph, edge_attr[:, 0]
    count = ops.neighbor_sum(labels, None, graph)
    scores = normalize_rows(
        ops.neighbor_sum(labels, same + _FLOOR, graph) / count.where(count > 0, 1)
    )
    return torch.where(labels.any(1, keepdim=True), labels, scores)


def edge_loss(layout: Layout, edge_labels: list[Tensor], truth: Tensor) -> Tensor:
    """`truth` has a row per node, of zeros for an unlabelled support."""
    ends = layout.graph.edge_index
    same = bound(ops.edge_dot(truth, truth, layout.graph), 0, 1)
    counted = layout.query[ends].any(0) & truth.any(1)[ends].all(0)
    weight = torch.stack([same, 1 - same], dim=1) * counted[:, None]
    weight = weight / bound(weight.sum(0), 1, torch.inf)
    *earlier, last = (-(weight * (e + _FLOOR).log()).sum() for e in edge_labels)
    return last + sum(earlier) / 2


def class_loss(scores: Tensor, truth: Tensor, query: Tensor) -> Tensor:
    """`scores` has a row per sample. A score is 0 only for a class that has no support."""
    truth = torch.nn.functional.pad(truth, (0, scores.size(1) - truth.size(1)))  # Or crop it.
    weight = truth * query[: len(scores), None] * (scores > 0)
    return -(weight * (scores + _FLOOR).log()).sum() / bound(weight.sum(), 1, torch.inf)
