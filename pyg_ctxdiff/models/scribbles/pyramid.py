"""Ever smaller copies of images `[B, channels, *size]`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pyg_ctxdiff._waits import fetch, send
from pyg_ctxdiff.models.contour.stack import Stack, ends

SMALLEST = {2: 100**2, 3: 35**3}  # An image or a volume of so many pixels is not halved again.
LONGEST = 200  # For the read-out, one with a longer side is. It was trained on no longer paths.


@dataclass(frozen=True)
class Grid:
    """One level of a pyramid.

    Attributes:
        size: An image's size.
        spacing: The distance between neighbours along each axis, in units of the smallest.
        factors: By how much each axis shrinks on the way to the next level: 1 or 2.
        parts: The number of each pixel's connected part of the mask `[B, 1, *size]`, from 1, or 0
            outside it. `None` if all pixels count. No edge joins two parts.
        member: The pixels that make up the next level: those of one part in each block.
    """

    size: tuple[int, ...]
    spacing: tuple[float, ...]
    factors: tuple[int, ...]
    parts: Tensor | None = None
    member: Tensor | None = None

    @property
    def stack(self) -> Stack:
        return Stack(self.size, self.spacing, None if self.parts is None else self.parts > 0)

    def of_image(self, row: int) -> "Grid":
        parts, member = (t if t is None else t[row, None] for t in (self.parts, self.member))
        return replace(self, parts=parts, member=member)

    def shrink(self, values: Tensor) -> Tensor:
        """To the next level: each block's mean."""
        mean = partial(self.pool, join=partial(torch.lerp, weight=0.5))
        if self.member is None:
            return mean(values)
        share = mean(self.member.to(values.dtype))
        return mean(values * self.member) / share.where(share > 0, 1)

    def pool(self, values: Tensor, join: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """To the next level, by joining pairs along each axis."""
        for axis, factor in enumerate(self.factors, 2):
            if factor == 2:
                if values.size(axis) % 2:
                    values = torch.cat([values, values.narrow(axis, -1, 1)], axis)
                values = join(*values.unflatten(axis, (-1, 2)).unbind(axis + 1))
        return values

    def repeat(self, values: Tensor) -> Tensor:
        """From the next level: each pixel gets the value of its block."""
        for axis, (count, factor) in enumerate(zip(self.size, self.factors, strict=True), 2):
            values = values.index_select(axis, torch.arange(count, device=values.device) // factor)
        return values

    def enlarge(self, scores: Tensor) -> Tensor:
        """Scores from the next level, by linear interpolation. They are 0 outside the mask."""
        mode = "bilinear" if len(self.size) == 2 else "trilinear"
        scores = F.interpolate(scores, scale_factor=self.factors, mode=mode)
        scores = scores[tuple(map(slice, (*scores.shape[:2], *self.size)))].contiguous()
        if self.parts is None:
            return scores
        return self.stack.keep(scores.div_(scores.sum(1, keepdim=True)))


def plan(stack: Stack, smallest: int | None = None, longest: float = math.inf) -> list[Grid]:
    """The levels, from the full size down. An axis of thick slices waits for the others."""
    grids: list[Grid] = []
    size, spacing = tuple(stack.size), stack.spacing
    parts = None if stack.mask is None else connected_parts(stack.mask)
    while True:
        axes = list(zip(size, spacing, strict=True))
        unit = min((step for count, step in axes if count > 1), default=1.0)
        factors = tuple(2 if count > 1 and step < 1.5 * unit else 1 for count, step in axes)
        grid = Grid(size, tuple(step / unit for step in spacing), factors, parts)
        if math.prod(size) <= (smallest or SMALLEST[len(size)]) and max(size) <= longest:
            return [*grids, grid]
        if grid.parts is not None:  # A block keeps to one part, so that thin walls stay closed.
            parts = grid.pool(grid.parts, torch.maximum)
            grid = replace(grid, member=(grid.parts == grid.repeat(parts)) & (grid.parts > 0))
        grids.append(grid)
        size = tuple(-(-count // factor) for count, factor in zip(size, factors, strict=True))
        spacing = tuple(step * factor for step, factor in zip(spacing, factors, strict=True))


def connected_parts(mask: Tensor) -> Tensor:
    """Number the connected parts of each mask `[B, 1, *size]` from 1."""
    from scipy import ndimage  # It is slow to import, and few calls need it.

    return send(np.stack([ndimage.label(own[0])[0][None] for own in fetch(mask)[0]]), mask.device)


def reached(parts: Tensor, marks: Tensor) -> Tensor:
    """The pixels `[B, 1, *size]` of the connected parts that hold a stroke."""
    numbers = parts.flatten(1).long()
    strokes = marks.new_zeros(len(parts), numbers.size(1) + 1)
    strokes.scatter_add_(1, numbers, marks.sum(1).flatten(1))
    return strokes.gather(1, numbers).view_as(parts) > 0


def copies(values: Tensor, grids: list[Grid]) -> list[Tensor]:
    """The values on each level."""
    out = [values]
    for grid in grids[:-1]:
        out.append(grid.shrink(out[-1]))
    return out


def blur(values: Tensor, stack: Stack) -> Tensor:
    """Smooth with the weights ¼, ½, ¼ along each axis. A pixel stands in for a missing one."""
    for axis in range(2, values.dim()):
        first, last = values.narrow(axis, 0, 1), values.narrow(axis, -1, 1)
        before, after = ends(values, axis)
        if stack.mask is not None:
            has_before, has_after = ends(stack.mask, axis)
            before, after = before.where(has_before, after), after.where(has_after, before)
        between = torch.cat([first, before.lerp(after, 0.5), last], axis)
        values = torch.lerp(*ends(between, axis), weight=0.5)
    return values
