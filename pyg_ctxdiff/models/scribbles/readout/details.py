"""What a larger copy adds to the probabilities of the next smaller one."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from pyg_ctxdiff.models.scribbles.pyramid import Grid
from pyg_ctxdiff.models.scribbles.readout.facts import best_rival
from pyg_ctxdiff.models.scribbles.readout.view import blurred

NUM_DETAILS = 16
_SURE = 0.99  # A pixel whose class has this probability is not looked at again.


class Details:
    """One level of one image, and the pixels that the smaller level leaves in doubt.

    Args:
        grids: This level's, and all smaller ones.
        x: The features `[1, C, *size]`.
        colors: The logarithms of the palette's likelihoods `[1, K, *size]`.
        smaller: The probabilities on the next smaller level.

    Attributes:
        p: Those probabilities, enlarged.
        unsure: The numbers of the pixels in doubt.
        ancestors: The number of each pixel's block on the smallest level.
    """

    def __init__(self, grids: list[Grid], x: Tensor, colors: Tensor, smaller: Tensor) -> None:
        grid, below = grids[:2]
        self.p, self._colors, self._height = grid.enlarge(smaller), colors, len(grids) - 1
        self.unsure = grid.stack.keep(self.p.amax(1, True) < _SURE).flatten().nonzero()[:, 0]
        self._parents, self.ancestors = _blocks(grids[:2], x.device), _blocks(grids, x.device)
        soft = blurred(x, grid, 1)
        self._scales = x, soft, blurred(soft, grid, 3)
        # Each class's mass and sum of colours: in the whole image, and near each pixel.
        moments = torch.cat([torch.ones_like(smaller[:, :1]), grid.shrink(x)], 1)
        moments = smaller.transpose(0, 1) * moments
        self._wide = moments.flatten(2).sum(2, keepdim=True)
        self._near = blurred(moments, below, 2).flatten(2)

    def at(self, pixels: Tensor) -> Iterator[Tensor]:
        """`[pixels, NUM_DETAILS]` for each class in turn."""
        scales, colors = [_at(x, pixels) for x in self._scales], _at(self._colors, pixels)
        near = self._near.index_select(2, self._parents.index_select(0, pixels))
        all_wide, all_near, colors = self._wide.sum(0), near.sum(0), colors.clamp(min=-12) / 4
        leads = colors - best_rival(colors, dim=0)
        for k, p in enumerate(_at(self.p, pixels)):
            wide = [s[1:] / (s[:1] + 1e-3) for s in (self._wide[k], all_wide - self._wide[k])]
            local = [
                (s[1:] + 0.01 * mean) / (s[:1] + 0.01)
                for s, mean in zip((near[k], all_near - near[k]), wide, strict=True)
            ]
            facts = p.logit(1e-3) / 3, 2 * p - 1, 2 * near[k, 0] - 1, leads[k], colors[k]
            places = *_places(scales, *local), *_places(scales, *wide)
            yield torch.stack([*facts, *places, torch.full_like(p, 1 / self._height)]).T


def _blocks(grids: list[Grid], device: torch.device) -> Tensor:
    """For each pixel of the first level, the number of its block on the last one."""
    numbers = torch.arange(math.prod(grids[-1].size), dtype=torch.int32, device=device)
    numbers = numbers.view(1, 1, *grids[-1].size)
    for grid in reversed(grids[:-1]):
        numbers = grid.repeat(numbers)
    return numbers.flatten()


def _at(values: Tensor, pixels: Tensor) -> Tensor:
    return values[0].flatten(1).index_select(1, pixels)


def _places(scales: list[Tensor], own: Tensor, rest: Tensor) -> list[Tensor]:
    """Where pixels lie between the colours `rest` and `own`, and how they stand out that way."""
    line, middle = own - rest, (own + rest) / 2
    square = line.square().sum(0) + 0.05
    sharp, soft, softer = (((x - middle) * line).sum(0) / square for x in scales)
    aside = ((scales[1] - middle).square().sum(0) / square + 0.05).log() / 2
    places = [t / (1 + t.abs() / 2) for t in (3 * soft, 4 * (sharp - soft), 10 * (soft - softer))]
    return [*places, aside, (square.log() / 2).expand_as(aside)]
