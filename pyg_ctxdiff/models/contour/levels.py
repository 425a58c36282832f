"""Order statistics of each image of a stack: its range without hot pixels, and its noise."""

import math

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff._waits import fetch, send
from pyg_ctxdiff.models.contour.stack import Stack, ends
from pyg_ctxdiff.nn.numerics import bound

SAMPLE = 1 << 13  # The most pixels that a statistic is taken from.


def clip(image: Tensor, stack: Stack) -> Tensor:
    """Scale to [0, 1], cutting off values that are rare and that fill no block of 2 × 2 pixels."""
    least, most, blocks = image, image, stack
    for axis in stack.axes(2):
        least, most = torch.minimum(*ends(least, axis)), torch.maximum(*ends(most, axis))
        blocks = blocks.pairs(axis)
    values, counts = sample(image, stack)
    ranks = np.minimum(2 + counts // 500, (counts + 1) // 2)
    low, high = _smallest(torch.cat([values, -values], dim=1), counts, ranks, stack).chunk(2, dim=1)
    low, high = blocks.min(most).minimum(low), blocks.max(least).maximum(-high)
    flat = (high <= low).all(1, keepdim=True)  # Then those values are all that there is to see.
    low, high = stack.min(image).where(flat, low), stack.max(image).where(flat, high)
    seen = stack.count(image) > 0
    low, high = low.where(seen, 0), high.where(seen, 0)
    span = (high - low).amax(1, keepdim=True)
    return stack.keep((bound(image, low, high) - low) / span.where(span > 0, 1))


def noise_level(grey: Tensor, stack: Stack) -> Tensor:
    """The deviation of Gaussian noise with this median difference between neighbours."""
    if not stack.axes(2):
        return torch.zeros_like(grey)
    axis = stack.axes(2)[-1]
    steps, counts = sample(grey.diff(dim=axis), stack.pairs(axis))
    return _smallest(steps.abs(), counts, (counts + 1) // 2, stack) / 0.954


def sample(values: Tensor, stack: Stack, most: int = SAMPLE) -> tuple[Tensor, ndarray]:
    """Well-spread pixels `[B, C, S]`, and how many of each image's differ. The rest repeat them."""
    values = values.flatten(2)
    size = min(values.size(2), most)
    counts = np.full(len(values), size)
    if stack.mask is None and values.size(2) <= most:
        return values, counts
    spread = np.arange(size) * math.sqrt(2) % 1  # A fixed stride could keep to a few columns.
    if stack.mask is None:
        return values[..., send((spread * values.size(2)).astype(int), values.device)], counts
    totals = fetch(stack.count(values).flatten(2))[0]
    places = np.where(totals > most, spread * totals, np.arange(size) % totals.clip(1)).astype(int)
    ranks = send(np.minimum(places + 1, totals), values.device)
    index = torch.searchsorted(stack.mask.flatten(2).cumsum(2), ranks)
    return values.gather(2, index.expand(-1, values.size(1), -1)), totals.ravel().clip(max=most)


def _smallest(values: Tensor, counts: ndarray, ranks: ndarray, stack: Stack) -> Tensor:
    """The value of each image's rank among its first `counts`, or 0 if it has none."""
    most = int(ranks.max(initial=1))
    if (counts < values.size(2)).any():  # Fill up so that all images want the same rank.
        spare = np.arange(values.size(2)) - counts[:, None, None]
        filler = np.where(spare < (most - ranks)[:, None, None], -np.inf, np.inf)
        filler = np.where(counts[:, None, None] > 0, filler, 0).astype(np.float32)
        values = values.where(send(spare < 0, values.device), send(filler, values.device))
    values = values.topk(most, largest=False, sorted=False).values.amax(2)
    return values.view(*values.shape, *(1 for _ in stack.size))
