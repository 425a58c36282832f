"""What the read-out knows of one image before any stroke is drawn."""

import math
from dataclasses import dataclass
from functools import reduce
from itertools import combinations

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_ctxdiff import ops
from pyg_ctxdiff.graph import Graph, prepare
from pyg_ctxdiff.models.scribbles.pyramid import Grid, blur, copies

REACHES = 1, 2, 4, 8, 16


@dataclass(frozen=True)
class Hop:
    """The edges between pixels that lie a fixed distance apart along an axis.

    Attributes:
        sqdist: The squared distance between each edge's ends, by `color` and by `plain`.
        length: The distance between the ends themselves.
    """

    graph: Graph
    sqdist: dict[str, Tensor]
    length: Tensor


@dataclass(frozen=True)
class View:
    """The N pixels of the smallest copy.

    Attributes:
        kept: 1 where a pixel counts, and else 0 `[N]`.
        color, plain, texture: Their features `[N, *]`.
        shade: The number of each one's colour in the palette `[N]`.
        hops: The edges for each of the `REACHES`.
    """

    kept: Tensor
    color: Tensor
    plain: Tensor
    texture: Tensor
    shade: Tensor
    hops: dict[int, Hop]
    num_axes: int

    @staticmethod
    def of(grids: list[Grid], features: list[Tensor], plain: Tensor, shades: Tensor) -> "View":
        """`features` are `[1, C, *size]` on each level, and `shades` those of the full size."""
        grid, color, plain = grids[-1], rows(features[-1]), rows(plain)
        for larger in grids[:-1]:
            shades = larger.pool(shades, lambda first, second: first)
        kept = grid.stack.keep(torch.ones_like(features[-1][:, :1])).flatten()
        hops, texture = hops_of(grid, color, plain), rows(_texture(grids, features))
        return View(kept, color, plain, texture, shades.flatten(), hops, len(grid.size))


def rows(values: Tensor) -> Tensor:
    """From `[1, C, *size]` to `[N, C]`."""
    return values[0].flatten(1).T.contiguous()


def blurred(values: Tensor, grid: Grid, times: int) -> Tensor:
    return grid.stack.keep(reduce(lambda v, _: blur(v, grid.stack), range(times), values))


def hops_of(grid: Grid, color: Tensor, plain: Tensor) -> dict[int, Hop]:
    return {reach: _hop(grid, color, plain, reach) for reach in REACHES}


def _hop(grid: Grid, color: Tensor, plain: Tensor, reach: int) -> Hop:
    index = torch.arange(math.prod(grid.size), device=color.device).view(grid.size)
    pairs, lengths = [], []
    for axis, (count, spacing) in enumerate(zip(grid.size, grid.spacing, strict=True)):
        step = min(max(round(reach / spacing), 1), count)
        pair = torch.stack([index.narrow(axis, at, count - step).flatten() for at in (0, step)])
        pairs += [pair, pair.flip(0)]
        lengths.append(color.new_full((2 * pair.size(1),), step * spacing))
    edges, length = torch.cat(pairs, 1), torch.cat(lengths)
    if grid.parts is not None:
        first, second = grid.parts.flatten()[edges]
        joined = ((first == second) & (first > 0)).nonzero()[:, 0]
        edges, length = edges[:, joined], length[joined]
    graph = prepare(edges, len(color))
    sqdist = {
        name: ops.edge_sqdist(x, x, graph) for name, x in (("color", color), ("plain", plain))
    }
    return Hop(graph, sqdist, length)


def _texture(grids: list[Grid], features: list[Tensor]) -> Tensor:
    """How strongly, and in which direction, the pixels nearby vary: at each of several scales.

    These are the trace and the other entries of the structure tensor (Bigün and Granlund, 1987).
    """
    scales = [*enumerate(features), (len(grids) - 1, blurred(features[-1], grids[-1], 2))]
    parts = [copies(_products(x, grids[level]), grids[level:])[-1] for level, x in scales]
    tensors = blurred(torch.cat(parts), grids[-1], 3)
    trace = tensors[:, : len(grids[0].size)].sum(1, keepdim=True) + 0.01
    return torch.cat([trace.log(), 2 * tensors[:, 1:] / trace], 1).flatten(0, 1)[None]


def _products(x: Tensor, grid: Grid) -> Tensor:
    """Of the differences to the next pixel: along each axis, and then along each pair of axes."""
    steps = [
        pad(grid.stack.pairs(axis).keep(x.diff(dim=axis)), (0, 0) * (x.dim() - 1 - axis) + (0, 1))
        for axis in grid.stack.axes()
    ]
    pairs = *zip(steps, steps, strict=True), *combinations(steps, 2)
    return torch.stack([(first * second).sum(1) for first, second in pairs], 1)
