"""Ever smaller copies of images `[B, channels, *size]`."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from pyg_ctxdiff.models.contour.stack import ends

_SMALLEST = {2: 100**2, 3: 35**3}  # An image or a volume of so many pixels is not halved again.


@dataclass(frozen=True)
class Grid:
    """One level of a pyramid.

    Attributes:
        size: An image's size.
        spacing: The distance between neighbours along each axis, in units of the smallest.
        factors: By how much each axis shrinks on the way to the next level: 1 or 2.
    """

    size: tuple[int, ...]
    spacing: tuple[float, ...]
    factors: tuple[int, ...]

    def shrink(self, values: Tensor) -> Tensor:
        """To the next level: each block's mean."""
        for axis, factor in enumerate(self.factors, 2):
            if factor == 2:
                if values.size(axis) % 2:
                    values = torch.cat([values, values.narrow(axis, -1, 1)], axis)
                first, second = values.unflatten(axis, (-1, 2)).unbind(axis + 1)
                values = first.lerp(second, 0.5)
        return values

    def enlarge(self, values: Tensor) -> Tensor:
        """From the next level, by linear interpolation."""
        mode = "bilinear" if len(self.size) == 2 else "trilinear"
        values = F.interpolate(values, scale_factor=self.factors, mode=mode)
        return values[tuple(map(slice, (*values.shape[:2], *self.size)))].contiguous()


def plan(size: tuple[int, ...], spacing: tuple[float, ...]) -> list[Grid]:
    """The levels, from the full size down. An axis of thick slices waits for the others."""
    grids = []
    while True:
        axes = list(zip(size, spacing, strict=True))
        unit = min((step for count, step in axes if count > 1), default=1.0)
        factors = tuple(2 if count > 1 and step < 1.5 * unit else 1 for count, step in axes)
        grids.append(Grid(size, tuple(step / unit for step in spacing), factors))
        if math.prod(size) <= _SMALLEST[len(size)]:
            return grids
        size = tuple(-(-count // factor) for count, factor in zip(size, factors, strict=True))
        spacing = tuple(step * factor for step, factor in zip(spacing, factors, strict=True))


def copies(values: Tensor, grids: list[Grid]) -> list[Tensor]:
    """The values on each level."""
    out = [values]
    for grid in grids[:-1]:
        out.append(grid.shrink(out[-1]))
    return out


def blur(values: Tensor) -> Tensor:
    """Smooth with the weights ¼, ½, ¼ along each axis."""
    for axis in range(2, values.dim()):
        first, last = values.narrow(axis, 0, 1), values.narrow(axis, -1, 1)
        between = torch.cat([first, torch.lerp(*ends(values, axis), weight=0.5), last], axis)
        values = torch.lerp(*ends(between, axis), weight=0.5)
    return values
