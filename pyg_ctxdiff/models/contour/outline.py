"""Telling objects from the noise, grain or shading of a ground, which thresholds cut up too."""

import math
from itertools import combinations

import torch
from torch import Tensor

from pyg_ctxdiff.models.contour.stack import Stack, ends, halve, one_hot

_THICK = 0.8  # Of the pixels for each cut edge in a block of 2 a side. Specks have half of that.
_SURE = 15  # In standard errors. The best of all thresholds finds several in pure noise.
_FEWEST = 64  # A copy with fewer pixels could look steep by chance.


def has_outline(image: Tensor, labels: Tensor, stack: Stack, steep: float) -> bool:
    """Whether, at some resolution, one image is `steep` times as steep at the borders between its
    regions as on average. That ratio is 1 for shading, and up to π / 2 for Gaussian noise."""
    regions = one_hot(labels, int(labels.max()) + 1).to(image.dtype)
    while True:
        if _is_steep(image, regions.max(1, keepdim=True).indices, stack, steep):
            return True
        axes = stack.axes(2)
        (image, _), (regions, stack) = halve(image, stack, axes), halve(regions, stack, axes)
        if math.prod(stack.size) < _FEWEST or stack.count(image) < _FEWEST:
            return False


def are_distinct(image: Tensor, labels: Tensor, stack: Stack, noise: Tensor, count: int) -> bool:
    """Whether one image has so many regions, whose mean colours differ by more than chance."""
    regions = one_hot(labels, count)
    colours, sizes = stack.means(image, regions)[0].flatten(1), stack.sum(regions).flatten()
    return all(
        torch.dist(colours[a], colours[b]) > _SURE * noise * (1 / sizes[a] + 1 / sizes[b]).sqrt()
        for a, b in combinations(range(count), 2)
    )


def _is_steep(image: Tensor, labels: Tensor, stack: Stack, steep: float) -> bool:
    cuts, across, expected = 0.0, 0.0, 0.0
    for axis in stack.axes(2):
        pairs, steps = stack.pairs(axis), image.diff(dim=axis).norm(dim=1, keepdim=True)
        cut = torch.ne(*ends(labels, axis))
        count = float(pairs.sum(cut))
        cuts, across = cuts + count, across + float(pairs.sum(steps * cut))
        expected += count * float(pairs.sum(steps) / pairs.count(steps).clamp(min=1))
    sizes = stack.sum(one_hot(labels, int(labels.max()) + 1))
    objects = float(sizes.sum() - sizes.max())
    return across > steep * expected and objects * len(stack.axes(2)) >= _THICK * cuts
