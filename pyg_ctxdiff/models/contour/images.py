"""Images as the contour models take them: a stacked tensor, or a `Data` of pixels."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_ctxdiff._checks import check_finite, check_tensor, from_array, require_range
from pyg_ctxdiff._features import widen
from pyg_ctxdiff.graph.grid import as_sizes, check_shapes


@dataclass(frozen=True)
class Images:
    """Checked images.

    Attributes:
        pixels: All pixels `[C, N]`, in float32 or float64.
        sizes: Each image's size.
        shapes: The same as a tensor `[B, ndim]` on the CPU.
        layout: The shape in which the caller gives and gets a value a pixel.
        dtype: The dtype of the results.
        name: What errors call the pixels.
        mask: The pixels to work on `[N]`, or `None` for all. The others are 0 in `pixels`.
    """

    pixels: Tensor
    sizes: list[tuple[int, ...]]
    shapes: Tensor
    layout: tuple[int, ...]
    dtype: torch.dtype
    name: str
    mask: Tensor | None = None

    def within(self, mask: Tensor | None, where: str) -> "Images":
        """Only the pixels of a mask `[N]`, which must be finite. `where` describes them."""
        pixels = self.pixels if mask is None else self.pixels.where(mask, 0)
        require_range(pixels, -math.inf, f"'{self.name}' has a NaN or infinite value {where}")
        return replace(self, pixels=pixels, mask=mask)

    def peak_bytes(self, fixed: float, per_channel: float, per_class: float, classes: int) -> int:
        """The memory of a call that holds so many floats for each pixel at its peak."""
        channels, count = self.pixels.shape
        floats = fixed + per_channel * channels + per_class * classes
        return int(floats * count * self.pixels.element_size())

    def split(self, values: Tensor) -> list[Tensor]:
        """From `[..., N]` to `[..., *size]` for each image."""
        parts = values.split([math.prod(size) for size in self.sizes], dim=-1)
        return [part.unflatten(-1, size) for part, size in zip(parts, self.sizes, strict=True)]

    def stack(self, values: Tensor, numbers: list[int]) -> Tensor:
        """From `[C, N]` to `[images, C, *size]`, for some images of one size, in rising order."""
        size = self.sizes[numbers[0]]
        if len(numbers) < len(self.sizes):
            firsts = [0, *accumulate(math.prod(other) for other in self.sizes)]
            values = torch.cat([values[:, firsts[k] : firsts[k + 1]] for k in numbers], dim=1)
        return values.unflatten(1, (len(numbers), *size)).transpose(0, 1).contiguous()

    def map(
        self, function: Callable[[Tensor, list[int]], Tensor], values: Tensor, channels: int
    ) -> Tensor:
        """From `[C, N]` to `[channels, N]`, for the images of each size together.

        `function` gets them as `[images, C, *size]`, and their numbers.
        """
        parts = [values[:1, :0].expand(channels, 0)] * max(len(self.sizes), 1)
        for size in dict.fromkeys(self.sizes):
            members = [number for number, other in enumerate(self.sizes) if other == size]
            results = function(self.stack(values, members), members).flatten(2)
            if len(members) == len(self.sizes):
                return results.transpose(0, 1).flatten(1)
            for number, result in zip(members, results.unbind(), strict=True):
                parts[number] = result
        return torch.cat(parts, dim=1)

    def check(self, name: str, values: Any) -> Tensor:
        """Return the caller's value for each pixel, or a lone image's, as a tensor."""
        values = from_array(values, self.pixels.device)
        check_tensor(name, values, self.pixels.device)
        if values.shape == self.layout or [values.shape] == self.sizes:
            return values
        shapes, hint = f"{list(self.layout)}", ""
        if len(self.sizes) == 1:
            shapes += f" or {list(self.sizes[0])}"
            if values.shape in (self.sizes[0][:-1], self.sizes[0][1:]):
                hint = "; for a colour image, give from_image a 'channel_axis'"
        raise ValueError(f"'{name}' must have shape {shapes} (got {list(values.shape)}){hint}")

    def read(self, name: str, values: Any) -> Tensor:
        """Like `check`, but return finite floats `[N]`."""
        values = self.check(name, values)
        values = values.to(self.pixels.dtype)
        if self.mask is not None:
            values = values.where(self.mask.view(values.shape), 0)
        return check_finite(name, values).flatten()

    def write(self, values: Tensor) -> Tensor:
        """From `[N]` to what the caller gets."""
        return values.reshape(self.layout).to(self.dtype)


def check_images(image: Any, mask: Any = None) -> Images:
    """Pixels where a `mask` is 0 may hold anything."""
    if mask is None:
        return _read(image, intensities)
    images = read_images(image)
    return images.within(images.read("mask", mask) != 0, "where 'mask' is True")


def read_images(image: Any) -> Images:
    """Images whose values are yet to be checked, by `Images.within`."""
    return _read(image, _as_floats)


def _read(image: Any, floats: Callable[[str, Any], Tensor]) -> Images:
    if isinstance(image, Data):
        x = floats("x", image.x)
        if x.dim() != 2 or x.size(1) == 0:
            raise ValueError(f"'x' must have shape [pixels, channels] (got {list(x.shape)})")
        shapes = check_shapes("grid_shape", image.get("grid_shape"), len(x))
        return Images(widen(x.T).contiguous(), as_sizes(shapes), shapes, (len(x),), x.dtype, "x")

    if not isinstance(image, Tensor):
        raise TypeError(
            f"'image' must be a tensor or a Data (got {type(image).__name__}); "
            "transforms.from_image converts an array"
        )
    x = floats("image", image)
    if x.dim() not in (4, 5) or 0 in x.shape[1:]:
        raise ValueError(
            f"'image' must have shape [B, C, H, W] or [B, C, D, H, W] (got {list(x.shape)}); "
            "transforms.from_image converts a single image"
        )
    count, _, *size = x.shape
    shapes = torch.tensor(size, device="cpu").expand(count, -1)
    pixels = widen(x.transpose(0, 1).flatten(1)).contiguous()
    return Images(pixels, [tuple(size)] * count, shapes, (count, *size), x.dtype, "image")


def intensities(name: str, values: Any) -> Tensor:
    """Return finite floats. Unsigned integers are scaled to [0, 1]."""
    message = (
        f"'{name}' has a NaN or infinite value in row {{}}; fill it, or pass a tensor and a 'mask' "
        "to ChanVese or ScribbleSegmentation"
    )
    return require_range(_as_floats(name, values), -math.inf, message)


def _as_floats(name: str, values: Any) -> Tensor:
    check_tensor(name, values)
    if values.is_floating_point():
        return values
    unscaled = values.dtype.is_signed or values.dtype == torch.bool
    return values.float() / (1.0 if unscaled else float(torch.iinfo(values.dtype).max))
