"""What the classes look like: histograms of the strokes over a few typical colours."""

import math

import torch
from torch import Tensor

from pyg_ctxdiff.graph import fps
from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.models.scribbles.features import divided, rank
from pyg_ctxdiff.models.scribbles.pyramid import blur

_COLORS = 64
_SAMPLE = 1 << 12  # The most pixels that the colours are chosen from.
_ROUNDS = 4
_BLOCK = 1 << 19  # The most distances at a time.
_UNSEEN = 0.1  # The likelihood of a colour that no stroke shows, where a typical one has 1.
_LEAST_VARIANCE = 0.02  # Of a colour and of a class, where the image has 1.
_MEAN_WEIGHT = 0.05  # For one channel. It grows with the square of their number.


class Palette:
    """Each image's colours, found by k-means. They do not depend on the strokes.

    Attributes:
        colors: `[B, P, C]`, in units in which the image has variance 1.
        channels: In how many of the C directions they vary `[B, 1]`.
        index: The number of each pixel's colour `[B, pixels]`.
        blend: How a pixel of one colour is shared among like colours `[B, P, P]`.
        shares: How much of the image each colour has, after blending `[B, 1, P]`.
    """

    def __init__(self, features: Tensor) -> None:
        self.size, rows = features.shape[2:], blur(features).flatten(2)
        rows = divided(rows, rows.var(2, correction=0).sum(1).sqrt()).mT
        self.colors, error = _cluster(rows)
        self.channels = rank(self.colors.var(1, correction=0))
        self.index = _nearest(rows, self.colors)
        sqdist = (self.colors[:, None] - self.colors[:, :, None]).square().sum(3)
        self.blend = (sqdist / (2 * error + 1.5 * _LEAST_VARIANCE)[:, None, None]).neg().softmax(2)
        self.shares = self._histograms(rows.new_ones(len(rows), 1, rows.size(1)))

    def likelihood(self, marks: Tensor) -> Tensor:
        """Each class's likelihood at each pixel, from its strokes. Both are `[B, K, *size]`."""
        histograms = self._histograms(marks.flatten(2))
        present = histograms.sum(2, keepdim=True) > 0
        sqdist = ((histograms @ self.colors)[:, :, None] - self.colors[:, None]).square().sum(3)

        # A colour that no stroke shows more likely belongs to a class of near or varied colours.
        variance = (histograms * sqdist).sum(2, keepdim=True) + _LEAST_VARIANCE
        tail = present / (variance**0.25 * (1 + sqdist / variance))
        unseen = _UNSEEN * tail * present.sum(1, keepdim=True) / tail.sum(1, keepdim=True)
        likelihood = histograms / self.shares.clamp(min=1e-12) + unseen

        # With many channels a stroke shows few of its class's colours, and its mean says more.
        logits = sqdist * -_MEAN_WEIGHT * self.channels[:, None] ** 2
        likelihood *= logits.where(present, -math.inf).softmax(1)
        table = (likelihood @ self.blend.mT).clamp(min=1e-12)
        index = self.index[:, None].expand(-1, marks.size(1), -1)
        return table.gather(2, index).unflatten(2, self.size)

    def _histograms(self, weights: Tensor) -> Tensor:
        counts = weights.new_zeros(*weights.shape[:2], self.colors.size(1))
        counts.scatter_add_(2, self.index[:, None].expand_as(weights), weights)
        return divided(counts, counts.sum(2)) @ self.blend


def _cluster(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The centres `[B, P, C]` of rows `[B, N, C]`, and the mean squared distance to them `[B]`."""
    if rows.size(1) > _SAMPLE:  # A fixed stride could keep to a few columns of the image.
        spread = torch.arange(_SAMPLE, device="cpu").double() * math.sqrt(2) % 1
        rows = rows[:, (spread * rows.size(1)).long().to(rows.device)]
    points = rows.flatten(0, 1)
    batch = torch.arange(len(points), device=rows.device) // rows.size(1)
    # Starting far apart gives the colour of a small object a centre of its own.
    colors = points[fps(points, batch, random_start=False, num_samples=_COLORS)]
    for _ in range(_ROUNDS):
        index = _nearest(rows, colors.unflatten(0, (len(rows), -1))).flatten()
        members = Groups(index + batch * (len(colors) // len(rows)), len(colors))
        counts = members.size[:, None]
        colors = torch.where(counts > 0, members.sum(points) / counts, colors)
    errors = (points - colors[members.index]).square().reshape(len(rows), -1)
    return colors.unflatten(0, (len(rows), -1)), errors.sum(1) / rows.size(1)


def _nearest(rows: Tensor, colors: Tensor) -> Tensor:
    norms = colors.square().sum(2)[:, None]
    blocks = rows.split(max(_BLOCK // norms.numel(), 1), dim=1)
    return torch.cat([norms.baddbmm(b, colors.mT, alpha=-2).min(2).indices for b in blocks], 1)
