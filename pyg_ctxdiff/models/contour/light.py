"""Evening out the light, so that one colour for each region stands for its local means.

Within a window, the image is taken for a plane plus a gain times the colour of each pixel's region.
A constant in place of the plane would mistake a ramp that meets the border for an object. The fits
run on cells of a quarter of the window, so their cost does not grow with the window.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pyg_ctxdiff.models.contour.stack import Stack, ends, pad

_DOUBT = 0.01  # The variance of the colours at which a wider window's gain has half the say.
_LEAST_GAIN = 0.3  # As a share of the whole image's.
_RIDGE = 0.01  # In cells squared. It levels the plane along an axis where a window has no extent.


class Light:
    """The light on one stack of images.

    Attributes:
        detail: The images less their planes.
    """

    def __init__(self, image: Tensor, stack: Stack, window: float) -> None:
        axes = zip(stack.spacing, stack.size, strict=True)
        # A plane needs two cells along each axis, however wide the window is.
        quarters = [min(window / 4 / spacing, (size + 1) // 2) for spacing, size in axes]
        self._stack, self._cell = stack, [max(round(quarter), 1) for quarter in quarters]
        self._passes = [round(2 * min(quarter, 1) ** 2) for quarter in quarters]

        count = self._sums(torch.ones_like(image[:, :1])).double()
        self._count = _smooth(count, self._passes)
        places = _centres(stack.size, self._cell, image).expand(len(image), -1, *stack.size)
        self._centroid = self._sums(places) / count.clamp(min=1)
        self._middle = self._average(count * self._centroid)
        spread = self._covariance(count * self._centroid).movedim((1, 2), (-2, -1))
        reach = _centres(count.shape[2:], [1] * len(quarters), count) - self._middle
        ridge = torch.diag_embed(torch.full_like(spread[..., 0], _RIDGE))
        # What a unit of covariance with each coordinate adds to the plane at the cell's centre.
        self._lever = torch.linalg.solve(spread + ridge, reach.movedim(1, -1)[..., None])
        self._lever = self._lever[..., 0].movedim(-1, 1)
        self.detail = stack.keep(image - self._plane(image))

    def even_out(self, colours: Tensor) -> tuple[Tensor, Tensor]:
        """The images under even light and the gain, given the colour of each pixel's region."""
        plane = self._plane(colours)
        detail = colours - plane
        products = ((detail * other).sum(1, keepdim=True) for other in (self.detail, detail))
        covariance, variance = (_smooth(self._sums(product), self._passes) for product in products)
        gain = _gain(covariance, variance, self._count.to(colours.dtype))
        gain = _enlarge(gain.log(), self._cell, self._stack.size).exp()
        return self._stack.keep(self.detail / gain + plane), gain

    def _plane(self, values: Tensor) -> Tensor:
        """At each pixel, the plane that fits the values in its window best."""
        sums = self._sums(values).double()
        fit = self._average(sums) + (self._covariance(sums) * self._lever[:, None]).sum(2)
        return _enlarge(fit.to(values.dtype), self._cell, self._stack.size)

    def _covariance(self, sums: Tensor) -> Tensor:
        """That of each channel with each coordinate, in each window, as `[B, C, ndim, *cells]`."""
        products = [self._average(sums * place) for place in self._centroid.split(1, dim=1)]
        return torch.stack(products, 2) - self._average(sums)[:, :, None] * self._middle[:, None]

    def _average(self, sums: Tensor) -> Tensor:
        return _smooth(sums, self._passes) / self._count.where(self._count > 0, 1)

    def _sums(self, values: Tensor) -> Tensor:
        return _pool(self._stack.keep(values), self._cell)


def _gain(covariance: Tensor, variance: Tensor, count: Tensor) -> Tensor:
    """Their ratio. Where a window holds one region only, wider and wider windows stand in."""
    axes = list(range(2, count.dim()))
    above, below = covariance.sum(axes, keepdim=True), variance.sum(axes, keepdim=True)
    prior = overall = above.where(above > 0, 1) / below.where(above > 0, 1)
    if max(count.shape[2:]) > 1:
        twos = [2] * len(axes)
        wider = (_smooth(_pool(values, twos), twos) for values in (covariance, variance, count))
        prior = _enlarge(_gain(*wider), twos, count.shape[2:])
    doubt = _DOUBT * count.where(count > 0, 1)
    return ((covariance + doubt * prior) / (variance + doubt)).maximum(_LEAST_GAIN * overall)


def _pool(values: Tensor, cell: list[int]) -> Tensor:
    """Sum over cells. The last along an axis may be short."""
    for axis, width in enumerate(cell, 2):
        if short := -values.size(axis) % width:
            values = torch.cat([values, torch.zeros_like(values.narrow(axis, 0, short))], axis)
        values = values.unflatten(axis, (-1, width)).sum(axis + 1)
    return values


def _smooth(values: Tensor, passes: list[int]) -> Tensor:
    """Blur with (¼, ½, ¼) so often along each axis, with zeros beyond the border."""
    for axis, count in enumerate(passes, 2):
        for _ in range(count):
            values = torch.add(*ends(torch.add(*ends(pad(values, axis), axis)), axis)) / 4
    return values


def _enlarge(values: Tensor, cell: list[int], size: Sequence[int]) -> Tensor:
    """Interpolate linearly between the cells' centres, and extrapolate past the outer ones."""
    for axis, width in reversed(list(enumerate(cell, 2))):
        place, last = _centres([size[axis - 2]], [width], values)[0] - 0.5, values.size(axis) - 1
        left = place.long().clamp(0, max(last - 1, 0))
        low, high = (values.index_select(axis, end) for end in (left, (left + 1).clamp(max=last)))
        values = low.lerp(high, (place - left).view(-1, *[1] * (values.dim() - 1 - axis)))
    return values


def _centres(size: Sequence[int], cell: list[int], like: Tensor) -> Tensor:
    """The coordinates `[ndim, *size]` of the pixels' centres, in cells."""
    pixels = [torch.arange(count, dtype=like.dtype, device=like.device) for count in size]
    places = [(pixel + 0.5) / width for pixel, width in zip(pixels, cell, strict=True)]
    return torch.stack(torch.meshgrid(places, indexing="ij"))
