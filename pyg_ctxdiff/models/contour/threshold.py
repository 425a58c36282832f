"""Cutting each image of a stack into regions by thresholds, smoothed as much as its noise asks."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from pyg_ctxdiff.models.contour.levels import SAMPLE, noise_level
from pyg_ctxdiff.models.contour.stack import Stack, ends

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
        coarse, stack = _halve(coarse, stack, stack.axes(2))
    mean = stack.sum(coarse.double()) / stack.count(coarse).clamp(min=1)
    centred = stack.keep(coarse - mean).flatten(2)
    colour = torch.linalg.eigh(centred @ centred.mT).eigenvectors[..., -1].view(mean.shape)
    colour = colour.where(colour.sum(1, keepdim=True) >= 0, -colour)
    return (image * colour.to(image.dtype)).sum(1, keepdim=True)


@torch.no_grad()
def _threshold(grey: Tensor, noise: Tensor, stack: Stack) -> tuple[Tensor, Tensor]:
    """The score and bright side of the best threshold of the image at several resolutions."""
    count, cost = stack.count(grey).flatten(1), _COST_OF_A_CUT * noise.flatten(1).double() ** 2
    level, coarse, scores, candidates = grey, stack, [count.new_zeros(len(grey)).double()], []
    for halvings in range(_RESOLUTIONS):
        gain, cuts, thresholds = _splits(level, coarse)
        score, index = (gain * count - cost * cuts).max(1, keepdim=True)
        scores.append(score[:, 0])
        candidates.append((level, thresholds.gather(1, index).view_as(noise), coarse))
        fine = [axis for axis in coarse.axes(2) if stack.spacing[axis - 2] < 1.5 * 2**halvings]
        level, coarse = _halve(level, coarse, fine)

    best, winner = torch.stack(scores).max(0)
    bright = torch.zeros_like(grey, dtype=torch.bool)
    mode = "bilinear" if len(stack.size) == 2 else "trilinear"
    for number, (level, threshold, coarse) in enumerate(candidates, 1):
        if len(rows := (winner == number).nonzero()[:, 0]):
            excess = coarse[rows].keep(level[rows] - threshold[rows])
            bright[rows] = F.interpolate(excess, stack.size, mode=mode) > 0
    return best.view_as(noise), stack.keep(bright)


def _splits(grey: Tensor, stack: Stack) -> tuple[Tensor, Tensor, Tensor]:
    """For each threshold, Otsu's variance between the classes and the number of edges it cuts."""
    count = stack.count(grey)
    low = stack.min(grey).where(count > 0, 0)
    width = (stack.max(grey).double() - low) / (_BINS - 1)
    width = width.where(width > torch.finfo(grey.dtype).tiny, 1)
    order = torch.arange(len(grey), dtype=torch.int32, device=grey.device)
    first = 1 + _BINS * order.view_as(low)  # One histogram serves all. Its bin 0 is the waste bin.
    bins = (grey - low).div_(width.to(grey.dtype)).add_(0.5).int().add_(first)

    def histogram(bins: Tensor, stack: Stack) -> Tensor:
        counts = stack.keep(bins).flatten().bincount(minlength=1 + _BINS * len(bins))
        return counts[1:].view(-1, _BINS)

    opened = torch.zeros(len(grey), _BINS, dtype=torch.long, device=grey.device)
    for axis in stack.axes(2):
        (a, b), pairs = ends(bins, axis), stack.pairs(axis)
        opened += histogram(a.minimum(b), pairs) - histogram(a.maximum(b), pairs)
    counts, total = histogram(bins, stack).double(), count.flatten(1).clamp(min=1)
    number, low, width = torch.arange(_BINS, device=grey.device), low.flatten(1), width.flatten(1)
    share, moment = counts.cumsum(1) / total, (counts * number).cumsum(1) * (width / total)
    gain = (moment[:, -1:] * share - moment).square() / (share * (1 - share)).clamp(min=1e-300)
    return gain, opened.cumsum(1), (low + width * (number + 0.5)).to(grey.dtype)


def _halve(image: Tensor, stack: Stack, axes: list[int]) -> tuple[Tensor, Stack]:
    """Average pairs of pixels along each of the axes. A pair counts if either pixel does."""

    def halves(values: Tensor, axis: int) -> tuple[Tensor, ...]:
        even = values.narrow(axis, 0, values.size(axis) // 2 * 2)
        return even.unflatten(axis, (-1, 2)).unbind(axis + 1)

    mask = stack.mask
    for axis in axes:
        first, second = halves(image, axis)
        if mask is not None:
            has_first, has_second = halves(mask, axis)
            first, second = first.where(has_first, second), second.where(has_second, first)
            mask = has_first | has_second
        image = first.lerp(second, 0.5)
    return image, Stack(image.shape[2:], stack.spacing, mask)
