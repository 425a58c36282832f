"""Which labels to believe."""

import torch
from torch import Tensor

from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.models.label_propagation.inputs import Inputs


def believed(inputs: Inputs, posterior: Tensor) -> Tensor:
    """The labels that are more likely right than wrong, and the best two of each class `[L]`."""
    labels = inputs.labels
    quality, graph = (posterior * (labels.rows > 0)).sum(1), inputs.batch[labels.nodes]
    if len(quality) == 0:
        return quality > 0
    key = (graph * labels.rows.size(1) + labels.rows.argmax(1)).unique(return_inverse=True)[1]
    # Two labels may stand for two parts of a class, and then neither confirms the other.
    best = torch.zeros_like(key, dtype=torch.bool)
    for _ in range(2):
        rest = quality.masked_fill(best, -1)
        best |= rest == torch.zeros_like(rest).scatter_reduce_(0, key, rest, "amax")[key]
    kept, graphs = (quality >= 0.5) | best, Groups.by(graph)
    missing = graphs.sum(labels.rows * kept[:, None]) == 0  # Soft labels may hold a class in part.
    return kept | ((labels.rows > 0) & missing[graphs.index]).any(1)
