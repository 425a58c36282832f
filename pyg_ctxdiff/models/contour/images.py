"""Images as the contour models take them: a stacked tensor, or a `Data` of pixels."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_ctxdiff._checks import check_finite, check_tensor, from_array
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
    """

    pixels: Tensor
    sizes: list[tuple[int, ...]]
    shapes: Tensor
    layout: tuple[int, ...]
    dtype: torch.dtype

    def split(self, values: Tensor) -> list[Tensor]:
        """From `[..., N]` to `[..., *size]` for each image."""
        parts = values.split([math.prod(size) for size in self.sizes], dim=-1)
        return [part.unflatten(-1, size) for part, size in zip(parts, self.sizes, strict=True)]

    def map(
        self, function: Callable[[Tensor, list[int]], Tensor], values: Tensor, channels: int
    ) -> Tensor:
        """From `[C, N]` to `[channels, N]`, for the images of each size together.

        `function` gets them as `[images, C, *size]`, and their numbers.
        """
        parts = self.split(values)
        for size in dict.fromkeys(self.sizes):
            members = [number for number, other in enumerate(self.sizes) if other == size]
            results = function(torch.stack([parts[number] for number in members]), members)
            for number, result in zip(members, results.flatten(2).unbind(), strict=True):
                parts[number] = result
        return torch.cat([values[:1, :0].expand(channels, 0), *parts], dim=1)

    def read(self, name: str, values: Any) -> Tensor:
        """Check the caller's value for each pixel, or a lone image's, and return it as `[N]`."""
        values = from_array(values, self.pixels.device)
        check_tensor(name, values, self.pixels.device)
        if values.shape != self.layout and [values.shape] != self.sizes:
            raise ValueError(
                f"'{name}' must have shape {list(self.layout)} (got {list(values.shape)})"
            )
        return check_finite(name, values.to(self.pixels.dtype)).flatten()

    def write(self, values: Tensor) -> Tensor:
        """From `[N]` to what the caller gets."""
        return values.reshape(self.layout).to(self.dtype)


def check_images(image: Any) -> Images:
    if isinstance(image, Data):
        x = intensities("x", image.x)
        if x.dim() != 2 or x.size(1) == 0:
            raise ValueError(f"'x' must have shape [pixels, channels] (got {list(x.shape)})")
        shapes = check_shapes("grid_shape", image.get("grid_shape"), len(x))
        return Images(widen(x.T).contiguous(), as_sizes(shapes), shapes, (len(x),), x.dtype)

    x = intensities("image", image)
    if x.dim() not in (4, 5) or 0 in x.shape[1:]:
        raise ValueError(
            f"'image' must have shape [B, C, H, W] or [B, C, D, H, W] (got {list(x.shape)}); "
            "transforms.from_image converts a single image"
        )
    count, _, *size = x.shape
    shapes = torch.tensor(size, device="cpu").expand(count, -1)
    pixels = widen(x.transpose(0, 1).flatten(1)).contiguous()
    return Images(pixels, [tuple(size)] * count, shapes, (count, *size), x.dtype)


def intensities(name: str, values: Any) -> Tensor:
    """Return finite floats. Unsigned integers are scaled to [0, 1]."""
    check_tensor(name, values)
    if values.is_floating_point():
        return check_finite(name, values)
    unscaled = values.dtype.is_signed or values.dtype == torch.bool
    return values.float() / (1.0 if unscaled else float(torch.iinfo(values.dtype).max))
