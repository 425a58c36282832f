"""Images of one size, and which of their pixels count.

Values are `[B, channels, *size]` throughout, and a value for each image keeps those axes at size 1.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class Stack:
    """The grid that the images share.

    Attributes:
        size: An image's size.
        spacing: The distance between neighbours along each axis, in units of the smallest.
        mask: The pixels that count `[B, 1, *size]`, or `None` for all of them.
    """

    size: tuple[int, ...]
    spacing: tuple[float, ...]
    mask: Tensor | None = None

    def __getitem__(self, rows: Tensor) -> "Stack":
        return self if self.mask is None else replace(self, mask=self.mask[rows])

    def to(self, device: torch.device | str) -> "Stack":
        return self if self.mask is None else replace(self, mask=self.mask.to(device))

    def axes(self, min_size: int = 1) -> list[int]:
        return [axis for axis, size in enumerate(self.size, 2) if size >= min_size]

    def within(self, region: Tensor) -> "Stack":
        return replace(self, mask=self.keep(region))

    def pairs(self, axis: int) -> "Stack":
        """The grid of the pairs of neighbours along an axis. A pair counts if both pixels do."""
        size = tuple(size - (other == axis) for other, size in enumerate(self.size, 2))
        mask = None if self.mask is None else torch.logical_and(*ends(self.mask, axis))
        return Stack(size, self.spacing, mask)

    def keep(self, values: Tensor, fill: float = 0) -> Tensor:
        """The values, with `fill` at the pixels that do not count."""
        return values if self.mask is None else values.where(self.mask, values.new_full((), fill))

    def count(self, like: Tensor) -> Tensor:
        if self.mask is not None:
            return self.mask.sum(self.axes(0), keepdim=True)
        shape = len(like), 1, *(1 for _ in self.size)
        return like.new_full(shape, math.prod(self.size), dtype=torch.long)

    def sum(self, values: Tensor) -> Tensor:
        return self.keep(values).sum(self.axes(0), keepdim=True)

    def max(self, values: Tensor) -> Tensor:
        return self.keep(values, -math.inf).amax(self.axes(), keepdim=True)

    def min(self, values: Tensor) -> Tensor:
        return self.keep(values, math.inf).amin(self.axes(), keepdim=True)

    def means(self, image: Tensor, regions: Tensor) -> tuple[Tensor, Tensor]:
        """The mean colours `[K, B, C, ...]` of K masks, and whether each has a pixel."""
        weights = self.keep(regions).to(image.dtype).split(1, dim=1)
        counts = torch.stack([weight.sum(self.axes(), keepdim=True) for weight in weights])
        sums = torch.stack([(weight * image).sum(self.axes(), keepdim=True) for weight in weights])
        return sums / counts.clamp(min=1), counts > 0


def ends(values: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The first and the second pixel of each pair of neighbours along an axis."""
    count = values.size(axis) - 1
    return values.narrow(axis, 0, count), values.narrow(axis, 1, count)


def pad(values: Tensor, axis: int) -> Tensor:
    """Add a zero at each end of an axis."""
    return F.pad(values, (0, 0) * (values.dim() - 1 - axis) + (1, 1))


def one_hot(labels: Tensor, count: int) -> Tensor:
    """From labels `[B, 1, *size]` to masks `[B, count, *size]`."""
    return torch.cat([labels == label for label in range(count)], dim=1)


def halve(image: Tensor, stack: Stack, axes: list[int]) -> tuple[Tensor, Stack]:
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
