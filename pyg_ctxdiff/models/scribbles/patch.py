"""Solving for some pixels of a level, while the others keep their scores."""

import math
from functools import reduce

import torch
from torch import Tensor

from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.graph.grid import face_neighbors
from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.models.scribbles.features import contrast
from pyg_ctxdiff.models.scribbles.pyramid import Grid
from pyg_ctxdiff.nn import PoissonPropagation


class Patch:
    """The graph of the `free` pixels `[B, 1, *size]`, weighted by the contrast of the `features`.

    An edge to a pixel that is not free becomes an anchor to that pixel's `scores`.
    """

    def __init__(self, grid: Grid, features: Tensor, scores: Tensor, free: Tensor) -> None:
        self.scores, self.nodes = scores, free.flatten().nonzero()[:, 0]
        self.batch = self.nodes // math.prod(grid.size)
        others, exists = face_neighbors(self.nodes, grid.size)
        others = others.where(exists, self.nodes[:, None])
        if grid.parts is not None:
            exists &= grid.parts.flatten()[others] == grid.parts.flatten()[self.nodes, None]
        squares = ((x[others] - x[self.nodes, None]).square_() for x in _channels(features))
        lengths = features.new_tensor(grid.spacing + grid.spacing[::-1])
        weights = contrast(reduce(Tensor.add_, squares)).div_(lengths.square()).mul_(exists)

        number = others.new_full((free.numel(),), -1)
        number[self.nodes] = torch.arange(len(self.nodes), device=free.device)
        sources = number[others]
        edges = ((sources >= 0) & exists).flatten().nonzero()[:, 0]
        edge_index = torch.stack([sources.flatten()[edges], edges // sources.size(1)])
        self.graph, self.weight = prepare(edge_index, len(self.nodes)), weights.flatten()[edges]

        rim = weights.mul_(sources < 0)
        self.anchor = rim @ rim.new_ones(rim.size(1))
        self.sources = torch.stack([(x[others] * rim).sum(1) for x in _channels(scores)], dim=1)

    def solve(
        self, flow: PoissonPropagation, target: Tensor, pull: Tensor, init: Tensor | None = None
    ) -> Tensor:
        """All scores, with the free pixels drawn to `target` as strongly as `pull` `[B]` says."""
        anchor = pull[self.batch]
        rows = flow(
            self.sources.addcmul(self._rows(target), anchor[:, None]),
            self.graph,
            self.weight,
            batch=self.batch,
            anchor=self.anchor + anchor,
            init=self._rows(self.scores if init is None else init),
        ).clamp_(min=0)
        rows = (rows / rows.sum(1, keepdim=True)).nan_to_num_().T
        scores = _channels(self.scores).index_copy(1, self.nodes, rows)
        return scores.unflatten(1, target[:, 0].shape).transpose(0, 1).contiguous()

    def cut(self, scores: Tensor) -> Tensor:
        """The mean weight of the edges between two classes, in each image `[B]`, or else 1."""
        source, target = self._rows(scores).max(1).indices[self.graph.edge_index]
        edges = (source != target).nonzero()[:, 0]
        images = Groups(self.batch[self.graph.edge_index[1, edges]], len(scores))
        return images.mean(self.weight[edges]).nan_to_num_(1)

    def _rows(self, values: Tensor) -> Tensor:
        return torch.stack([x[self.nodes] for x in _channels(values)], dim=1)


def _channels(values: Tensor) -> Tensor:
    """From `[B, C, *size]` to `[C, N]`."""
    return values.transpose(0, 1).flatten(1)
