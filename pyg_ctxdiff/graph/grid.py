"""Pixel grids."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_ctxdiff._checks import (
    check_count,
    check_integers,
    check_positive,
    check_size,
    require_range,
)
from pyg_ctxdiff.graph.adjacency import MAX_SIZE


def grid_graph(
    shape: Sequence[int] | Tensor, batch_size: int = 1, *, device: torch.device | str | None = None
) -> Tensor:
    """Connect each pixel to its face neighbours: 4 in an image, 6 in a volume.

    Pixels are numbered in row-major order, image after image. It costs O(N) time and memory.

    Args:
        shape: An image's 2 or 3 sizes, or a `grid_shape` `[B, ndim]` with a row for each image.
        batch_size: How many times to repeat the images.
        device: Where to build the edges. By default, where `shape` is.

    Returns:
        Edges `[2, E]`, sorted by target and then by source.

    Example:
        >>> grid_graph((2, 2))
        tensor([[1, 2, 0, 3, 0, 3, 1, 2],
                [0, 0, 1, 1, 2, 2, 3, 3]])
    """
    if device is None:
        device = shape.device if isinstance(shape, Tensor) else torch.get_default_device()
    sizes = as_sizes(check_shapes("shape", shape))
    if check_count("batch_size", batch_size, minimum=0) * sum(map(math.prod, sizes)) > MAX_SIZE:
        raise ValueError(f"'shape' and 'batch_size' give more than {MAX_SIZE} pixels")
    count = batch_size * sum(
        2 * (math.prod(size) - math.prod(size) // n) for size in sizes for n in size
    )
    check_size(f"'shape' gives {count:,} edges", 56 * count)
    sizes *= batch_size
    edges = {size: _edges(size, device) for size in set(sizes)}
    parts, first = [torch.empty(2, 0, dtype=torch.long, device=device)], 0
    for size in sizes:
        parts.append(edges[size] + first)
        first += math.prod(size)
    return torch.cat(parts, dim=1)


def check_shapes(name: str, shape: Any, num_pixels: int | None = None) -> Tensor:
    """Return the images' sizes as `[B, ndim]` on the CPU, where loops over images read them."""
    if isinstance(shape, Sequence):
        if any(isinstance(size, Sequence) for size in shape):
            raise TypeError(f"'{name}' must be one image's sizes, or a tensor [B, ndim]")
        shape = torch.tensor([check_count(name, size) for size in shape], device="cpu")
    shapes = torch.atleast_2d(check_integers(name, shape).cpu())
    if shapes.dim() != 2 or shapes.size(1) not in (2, 3):
        raise ValueError(
            f"'{name}' must give 2 or 3 sizes an image (got shape {list(shape.shape)})"
        )
    shapes = require_range(shapes, 1, f"'{name}' has a size below 1 in row {{}}")
    if num_pixels is None:
        return shapes
    fits = (shapes.double().prod(1).sum() == num_pixels).long()
    return shapes * require_range(fits, 1, f"'{name}' does not add up to the number of pixels")


def check_spacing(spacing: Any, ndim: int) -> tuple[float, ...]:
    """Return the distance between neighbours along each axis, in units of the smallest."""
    if spacing is None:
        return (1.0,) * ndim
    steps = spacing.tolist() if hasattr(spacing, "tolist") else spacing
    if not isinstance(steps, Sequence) or len(steps) != ndim:
        raise ValueError(f"'spacing' must give a distance for each of {ndim} axes (got {spacing})")
    steps = [check_positive("spacing", step) for step in steps]
    return tuple(step / min(steps) for step in steps)


def as_sizes(shapes: Tensor) -> list[tuple[int, ...]]:
    """Each image's size as a tuple. In torch 2.8, `tolist` fails under `torch.func`."""
    return [tuple(map(int, row)) for row in shapes]


def face_neighbors(pixels: Tensor, size: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The neighbours `[n, 2 ndim]` of pixels `[n]` in images of one size, and which of them exist.

    They rise along a row: back along each axis, and then forward from the last axis to the first.
    """
    strides = [math.prod(size[axis + 1 :]) for axis in range(len(size))]
    places = [pixels // stride % count for stride, count in zip(strides, size, strict=True)]
    before = [place > 0 for place in places]
    after = [place < count - 1 for place, count in zip(places, size, strict=True)]
    steps = pixels.new_tensor([-stride for stride in strides] + strides[::-1])
    return pixels[:, None] + steps, torch.stack(before + after[::-1], dim=1)


def _edges(size: tuple[int, ...], device: torch.device | str) -> Tensor:
    pixels = torch.arange(math.prod(size), device=device)
    source, exists = face_neighbors(pixels, size)
    return torch.stack([source[exists], pixels[:, None].expand_as(source)[exists]])
