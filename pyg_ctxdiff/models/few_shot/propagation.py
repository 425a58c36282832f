"""Ending an episode with label propagation, which gains from many queries where layers do not."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.models.label_propagation.settings import PropagationSettings
from pyg_ctxdiff.models.propagation import ContextLabelPropagation
from pyg_ctxdiff.nn import KNNAffinity
from pyg_ctxdiff.nn.numerics import normalize_rows

_NEIGHBORS = 8
_EVEN = 2.0  # With so many unlabelled samples a class, both count alike.
_FLOOR = 1e-3  # Neither alone can rule out a class.


def join_propagation(scores: Tensor, labels: Tensor, views: list[Tensor], batch: Tensor) -> Tensor:
    """The weighted geometric mean of the layers' `scores` `[N, C]` and those of propagation.

    Its graph compares the samples in all `views` `[N, F]` alike, by angle about an episode's mean.
    """
    if len(scores) == 0 or scores.size(1) < 2:
        return scores
    episodes, known = Groups.by(batch), labels.any(1, keepdim=True)
    with torch.no_grad(), torch.autocast(scores.device.type, enabled=False):
        views = [view.to(scores.dtype) for view in views]
        means = (episodes.spread(episodes.sum(view) / episodes.size[:, None]) for view in views)
        points = torch.cat([normalize(v - mean) for v, mean in zip(views, means, strict=True)], 1)
        edge_index, weight = KNNAffinity(_NEIGHBORS)(points, batch)
        model = ContextLabelPropagation(settings=PropagationSettings(read_out=False))
        flow = model.solve(labels, edge_index, None, weight, quiet=True).scores
        present = episodes.sum(labels) > 0
        each = episodes.sum((~known).to(scores.dtype)) / present.sum(1, keepdim=True).clamp(min=1)
        share = episodes.spread(each / (each + _EVEN))
    joined = (flow + _FLOOR) ** share * (scores + _FLOOR) ** (1 - share)
    return labels.where(known, normalize_rows(joined * episodes.spread(present)))
