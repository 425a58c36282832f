"""Cutting each image of a stack into regions by thresholds, smoothed as much as its noise asks."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pyg_ctxdiff._waits import fetch, send
from pyg_ctxdiff.models.contour.levels import SAMPLE, noise_level
from pyg_ctxdiff.models.contour.stack import Stack, ends, halve
from pyg_ctxdiff.nn.diffusion.metric.linalg import eigh
from pyg_ctxdiff.ops.steps import add_counts_

_BINS = 128
_RESOLUTIONS = 5
_COST_OF_A_CUT = 2.0  # In variances of the noise. Splitting pure noise gains about 0.64.


def partition(image: Tensor, stack: Stack, num_regions: int) -> tuple[Tensor, Tensor]:
    """Labels, from splitting the region that gains most again and again, and the noise.

    The brighter part takes the next label. Once no split gains, the other labels stay unused.
    """
    grey = _principal_component(image, stack)
    noise = noise_level(grey, stack)
    labels = _threshold(grey, noise, stack)[1].long()
    # At each pixel, what splitting its region would gain, and whether it is in the brighter part.
    gain, bright = image.new_zeros((), dtype=torch.float64), labels > 0
    changed = ~bright, bright
    for label in range(2, num_regions):
        for region in changed:
            part = stack.within(region)
            score, above = _threshold(_principal_component(image, part), noise, part)
            gain, bright = score.where(region, gain), above.where(region, bright)
        best = gain.flatten(2).argmax(2, keepdim=True)
        chosen = labels == labels.flatten(2).gather(2, best).view_as(noise)
        changed = chosen & ~bright, chosen & bright
        labels = labels.masked_fill(changed[1], label)
    return labels, noise


def _principal_component(image: Tensor, stack: Stack) -> Tensor:
    """The image along the colour that varies most once noise is averaged out, towards bright."""
    if image.size(1) == 1:
        return image
    coarse = image.detach()
    while math.prod(stack.size) > SAMPLE:
        coarse, stack = halve(coarse, stack, stack.axes(2))
    mean = stack.sum(coarse.double()) / stack.count(coarse).clamp(min=1)
    centred = stack.keep(coarse - mean).flatten(2)
    colour = eigh(centred @ centred.mT)[1][..., -1].view(mean.shape)
    colour = colour.where(colour.sum(1, keepdim=True) >= 0, -colour)
    return (image * colour.to(image.dtype)).sum(1, keepdim=True)


@torch.no_grad()
def _threshold(grey: Tensor, noise: Tensor, stack: Stack) -> tuple[Tensor, Tensor]:
    """The score and bright side of the best threshold of the image at several resolutions."""
    levels = [(grey, stack)]
    for halvings in range(_RESOLUTIONS - 1):
        level, coarse = levels[-1]
        fine = [axis for axis in coarse.axes(2) if stack.spacing[axis - 2] < 1.5 * 2**halvings]
        levels.append(halve(level, coarse, fine))
    gain, cuts, thresholds = _splits(levels)
    count, cost = stack.count(grey).flatten(1), _COST_OF_A_CUT * noise.flatten(1).double() ** 2
    scores, index = (gain * count - cost * cuts).max(2, keepdim=True)
    thresholds = thresholds.gather(2, index).view(-1, *noise.shape)
    best, winner = F.pad(scores[..., 0], (0, 0, 1, 0)).max(0)  # No split at all scores 0.

    (winners,), bright = fetch(winner), torch.zeros_like(grey, dtype=torch.bool)
    mode = "bilinear" if len(stack.size) == 2 else "trilinear"
    for number in np.unique(winners[winners > 0]).tolist():
        level, coarse = levels[number - 1]
        rows = send((winners == number).nonzero()[0], grey.device)
        excess = coarse[rows].keep((level - thresholds[number - 1])[rows])
        bright[rows] = F.interpolate(excess, stack.size, mode=mode) > 0
    return best.view_as(noise), stack.keep(bright)


def _splits(levels: list[tuple[Tensor, Stack]]) -> tuple[Tensor, Tensor, Tensor]:
    """Otsu's variance between classes, the edges cut, and the threshold: `[levels, B, bins]`."""
    like = levels[0][0]
    low = torch.stack([stack.min(grey) for grey, stack in levels]).nan_to_num_(posinf=0)
    width = (torch.stack([stack.max(grey) for grey, stack in levels]).double() - low) / (_BINS - 1)
    width = width.where(width > torch.finfo(like.dtype).tiny, 1)
    # One histogram serves all images. Its bin 0 is the waste bin.
    first = torch.arange(1, 1 + _BINS * len(like), _BINS, dtype=torch.int32, device=like.device)
    tables = like.new_zeros(len(levels), 2, 1 + _BINS * len(like), dtype=torch.long)
    more, fewer = tables.new_full((), 1), tables.new_full((), -1)
    for (grey, stack), (counts, opened), least, step in zip(
        levels, tables, low, width.to(like.dtype), strict=True
    ):
        bins = (grey - least).div_(step).add_(0.5).int().add_(first.view_as(least))
        add_counts_(counts, stack.keep(bins), more)
        for axis in stack.axes(2):
            (a, b), pairs = ends(bins, axis), stack.pairs(axis)
            add_counts_(opened, pairs.keep(a.minimum(b)), more)
            add_counts_(opened, pairs.keep(a.maximum(b)), fewer)

    counts, opened = tables[..., 1:].unflatten(2, (-1, _BINS)).unbind(1)
    number, low, width = torch.arange(_BINS, device=like.device), low.flatten(2), width.flatten(2)
    # The running sums are of integers: on CUDA, deterministic mode may refuse those of floats.
    total = counts.sum(2, keepdim=True).clamp_(min=1).double()
    share, moment = counts.cumsum(2) / total, (counts * number).cumsum(2) * (width / total)
    gain = (moment[..., -1:] * share - moment).square() / (share * (1 - share)).clamp(min=1e-300)
    return gain, opened.cumsum(2), (low + width * (number + 0.5)).to(like.dtype)
