"""What `ChanVese` reads off a stack of images before the first step: a scale and a start."""

import math
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_ctxdiff._devices import on_host_if_limited
from pyg_ctxdiff.models.contour.levels import clip
from pyg_ctxdiff.models.contour.light import Light
from pyg_ctxdiff.models.contour.stack import Stack, ends, one_hot, pad
from pyg_ctxdiff.models.contour.threshold import partition
from pyg_ctxdiff.nn.numerics import safe_sqrt

SHAPES = ("ball", "box", "checkerboard")
_ROUNDS = 4  # Of fitting the light to the regions, and the regions to the light.


class Survey(NamedTuple):
    """Images in units of the least contrast between their regions, their noise, and the regions.

    The noise is a value for each image or, under uneven light, for each pixel.
    """

    image: Tensor
    noise: Tensor
    labels: Tensor


@on_host_if_limited
def survey(image: Tensor, stack: Stack, num_regions: int, window: float | None) -> Survey:
    image = clip(image, stack)
    light = None if window is None else Light(image, stack, window)
    image = image if light is None else light.detail
    labels, noise = partition(image, stack, num_regions)
    colours, contrast = _palette(image, labels, stack, num_regions)
    if light is not None:
        for _ in range(_ROUNDS):
            painted = sum((labels == k) * (c - colours[0]) for k, c in enumerate(colours))
            image, gain = light.even_out(painted / contrast)
            labels = partition(image.detach(), stack, num_regions)[0]
            colours, contrast = _palette(image, labels, stack, num_regions)
        noise = noise / gain
    return Survey(image / contrast, noise / contrast, labels)


def enclosed(region: Tensor, stack: Stack) -> Tensor:
    """The region, or the rest if the region covers more than half of the border."""
    excess = torch.zeros_like(stack.count(region))
    for axis in stack.axes(3):
        for face, counted in _faces(region, stack, axis):
            excess += (2 * face.long() - counted.long()).sum(stack.axes(), keepdim=True)
    return stack.keep(region ^ (excess > 0))


def shape_mask(name: str, guess: Tensor, stack: Stack) -> Tensor:
    """A named shape, or its complement if that lies more within the `guess` of the inside."""
    axes = [torch.arange(size, device=guess.device) for size in stack.size]
    offsets = [(2 * axis + 1 - len(axis)) / len(axis) for axis in axes]  # From −1 to 1.
    if name == "checkerboard":
        shape = _outer_sum([axis // 5 for axis in axes]) % 2 == 0
    elif name == "ball":
        shape = _outer_sum([offset.square() for offset in offsets]) < 0.75**2
    else:
        shape = _outer_sum([(offset.abs() > 0.75).int() for offset in offsets]) == 0
    return stack.keep(shape ^ opposes(shape.expand_as(guess), guess, stack))


def opposes(region: Tensor, guess: Tensor, stack: Stack) -> Tensor:
    """Whether two masks overlap less than by chance, in each image."""
    return stack.sum(region & guess) * stack.count(guess) < stack.sum(region) * stack.sum(guess)


def edge_stopping(image: Tensor, noise: Tensor, stack: Stack) -> Tensor:
    """1 / (1 + |∇(G ∗ I)|² / κ²), which is about ⅕ on a clean edge. κ grows with the noise."""

    def rises(image: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        """From the last pixel and to the next one, or 0 where there is none."""
        return ends(pad(stack.pairs(axis).keep(image.diff(dim=axis)), axis), axis)

    for axis in 2 * stack.axes():  # Twice (¼, ½, ¼) is a Gaussian with σ = 1.
        image = image - torch.sub(*rises(image, axis)) / 4
    squares = sum(
        (torch.add(*rises(image, axis)) / spacing).square().sum(1, keepdim=True)
        for axis, spacing in enumerate(stack.spacing, 2)
    )
    return 1 / (1 + squares / (0.1 + 4 * image.size(1) * noise**2))


def _palette(image: Tensor, labels: Tensor, stack: Stack, count: int) -> tuple[Tensor, Tensor]:
    """The regions' mean colours, and the least distance between two of them, or else 1."""
    colours, present = stack.means(image, one_hot(labels, count))
    distances = [
        safe_sqrt((colours[a] - colours[b]).square().sum(1, keepdim=True)).where(
            present[a] & present[b], math.inf
        )
        for a, b in combinations(range(count), 2)
    ]
    least = torch.stack(distances).amin(0)
    return colours, least.where((least > 0) & least.isfinite(), 1)


def _faces(region: Tensor, stack: Stack, axis: int) -> list[tuple[Tensor, Tensor]]:
    """The first and the last pixel that counts in each line along an axis, and whether one does."""
    if stack.mask is None:
        faces = region.narrow(axis, 0, 1), region.narrow(axis, -1, 1)
        return [(face, torch.ones_like(face)) for face in faces]
    order = stack.mask.cumsum(axis)
    count = order.narrow(axis, -1, 1)
    return [(stack.keep(region & (order == n)).any(axis, True), count > 0) for n in (1, count)]


def _outer_sum(vectors: list[Tensor]) -> Tensor:
    return vectors[0] if len(vectors) == 1 else _outer_sum(vectors[:-1])[..., None] + vectors[-1]
