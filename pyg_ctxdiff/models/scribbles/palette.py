"""What the classes look like: histograms of the strokes over a few typical colours."""

import math

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff._waits import send
from pyg_ctxdiff.graph import fps
from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.models.contour.levels import sample
from pyg_ctxdiff.models.contour.stack import Stack
from pyg_ctxdiff.models.scribbles.features import channel_variances, divided, rank
from pyg_ctxdiff.models.scribbles.pyramid import blur

NUM_COLORS = 64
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

    def __init__(self, features: Tensor, stack: Stack) -> None:
        self.size, image = features.shape[2:], blur(features, stack)
        image = divided(image, channel_variances(image, stack).sum(1).sqrt())
        rows = image.flatten(2).mT
        self.colors, error = _cluster(*sample(image, stack, _SAMPLE))
        self.channels = rank(self.colors.var(1, correction=0))
        self.index = _nearest(rows, self.colors)
        sqdist = (self.colors[:, None] - self.colors[:, :, None]).square().sum(3)
        self.blend = (sqdist / (2 * error + 1.5 * _LEAST_VARIANCE)[:, None, None]).neg().softmax(2)
        self.shares = self._histograms(stack.keep(torch.ones_like(image[:, :1])).flatten(2))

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


def _cluster(pixels: Tensor, counts: ndarray) -> tuple[Tensor, Tensor]:
    """The centres `[B, P, C]` of a `sample`, and the mean squared distance to them `[B]`."""
    rows = pixels.mT
    real = send(np.arange(rows.size(1)) < counts[:, None], rows.device).to(rows.dtype)
    weights = real.view(-1, 1)
    points = rows.flatten(0, 1)
    batch = torch.arange(len(points), device=rows.device) // rows.size(1)
    # Starting far apart gives the colour of a small object a centre of its own.
    colors = points[fps(points, batch, random_start=False, num_samples=NUM_COLORS)]
    for _ in range(_ROUNDS):
        index = _nearest(rows, colors.unflatten(0, (len(rows), -1))).flatten()
        members = Groups(index + batch * (len(colors) // len(rows)), len(colors))
        sums, sizes = members.sum(torch.cat([points * weights, weights], 1)).split(
            [points.size(1), 1], dim=1
        )
        colors = torch.where(sizes > 0, sums / sizes, colors)
    errors = ((points - colors[members.index]).square() * weights).reshape(len(rows), -1)
    return colors.unflatten(0, (len(rows), -1)), errors.sum(1) / real.sum(1)


def _nearest(rows: Tensor, colors: Tensor) -> Tensor:
    norms = colors.square().sum(2)[:, None]
    blocks = rows.split(max(_BLOCK // norms.numel(), 1), dim=1)
    return torch.cat([norms.baddbmm(b, colors.mT, alpha=-2).min(2).indices for b in blocks], 1)
