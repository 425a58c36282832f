"""Order statistics of each image of a stack: its range without hot pixels, and its noise."""

import math

import torch
from torch import Tensor

from pyg_ctxdiff._waits import fetch
from pyg_ctxdiff.models.contour.stack import Stack, ends
from pyg_ctxdiff.nn.numerics import bound

SAMPLE = 1 << 13  # The most pixels that a statistic is taken from.


def clip(image: Tensor, stack: Stack) -> Tensor:
    """Scale to [0, 1], cutting off values that are rare and that fill no block of 2 × 2 pixels."""
    least, most, blocks = image, image, stack
    for axis in stack.axes(2):
        least, most = torch.minimum(*ends(least, axis)), torch.maximum(*ends(most, axis))
        blocks = blocks.pairs(axis)
    sample, count = _sample(image, stack)
    rank = (2 + count // 500).minimum((count + 1) // 2)
    low, high = _smallest(torch.cat([sample, -sample], dim=1), count, rank).chunk(2, dim=1)
    low, high = blocks.min(most).minimum(low), blocks.max(least).maximum(-high)
    flat = (high <= low).all(1, keepdim=True)  # Then those values are all that there is to see.
    low, high = stack.min(image).where(flat, low), stack.max(image).where(flat, high)
    low, high = low.where(count > 0, 0), high.where(count > 0, 0)
    span = (high - low).amax(1, keepdim=True)
    return stack.keep((bound(image, low, high) - low) / span.where(span > 0, 1))


def noise_level(grey: Tensor, stack: Stack) -> Tensor:
    """The deviation of Gaussian noise with this median difference between neighbours."""
    if not stack.axes(2):
        return torch.zeros_like(grey)
    axis = stack.axes(2)[-1]
    sample, count = _sample(grey.diff(dim=axis), stack.pairs(axis))
    return _smallest(sample.abs(), count, (count + 1) // 2).where(count > 0, 0) / 0.954


def _sample(values: Tensor, stack: Stack) -> tuple[Tensor, Tensor]:
    """Well-spread pixels `[B, C, S]`, and how many of each image's, from the first, are real."""
    values, count = values.flatten(2), stack.count(values)
    if stack.mask is None and values.size(2) <= SAMPLE:
        return values, count
    total = count.flatten(2)
    order = torch.arange(min(values.size(2), SAMPLE), device=values.device)
    spread = order.double() * math.sqrt(2) % 1  # A fixed stride could keep to a few columns.
    places = (spread * total).long().where(total > SAMPLE, order)
    if stack.mask is not None:
        places = torch.searchsorted(stack.mask.flatten(2).cumsum(2), (places + 1).minimum(total))
    return values.gather(2, places.expand(-1, values.size(1), -1)), count.clamp(max=SAMPLE)


def _smallest(sample: Tensor, count: Tensor, rank: Tensor) -> Tensor:
    """The `rank`-th smallest of the first `count` values, for each image and channel."""
    ranks, counts = fetch(rank, count)
    most = int(ranks.max(initial=1))
    if (counts < sample.size(2)).any():  # Fill up so that all images want the same rank.
        spare = torch.arange(sample.size(2), device=sample.device) - count.flatten(2)
        filler = torch.where(spare < most - rank.flatten(2), -math.inf, math.inf)
        sample = sample.where(spare < 0, filler.to(sample.dtype))
    values = sample.topk(most, largest=False, sorted=False).values.amax(2)
    return values.view(*values.shape, *count.shape[2:])
