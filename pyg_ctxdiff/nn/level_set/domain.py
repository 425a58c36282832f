"""What a level-set function lives on: pixel grids or graphs, and sums over each of them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from pyg_ctxdiff import ops
from pyg_ctxdiff._checks import check_batch, count_graphs, require_range
from pyg_ctxdiff._devices import widest
from pyg_ctxdiff.graph.adjacency import Adjacency, Graph, prepare_for
from pyg_ctxdiff.graph.grid import check_shapes, grid_graph
from pyg_ctxdiff.nn.numerics import safe_sqrt
from pyg_ctxdiff.ops.steps import squared_slope


@dataclass(frozen=True)
class Domain:
    """Values are `[..., N]` here, with the pixels last, which torch's loops are fastest along.

    Attributes:
        num_images: The number of images B.
        num_pixels: The number of pixels N in all of them.
        shapes: Their sizes `[B, ndim]` on the CPU, or `None` on a general graph.
        graph: Their edges, if they were given or are needed.
        batch: Each pixel's image, or `None` if every image is a run of N / B pixels.
        weight: The weight of each edge's squared difference and flux, or `None` for ones.
    """

    num_images: int
    num_pixels: int
    shapes: Tensor | None
    graph: Graph | None
    batch: Tensor | None
    weight: Tensor | None = None

    def sum(self, values: Tensor) -> Tensor:
        """From `[..., N]` to `[..., B]`."""
        if self.batch is None:
            return values.unflatten(-1, self._runs).sum(-1)
        # One by one, float32 would lose the later pixels of a large image.
        wide = widest(values)
        out = wide.new_zeros(*values.shape[:-1], self.num_images)
        return out.index_add(-1, self.batch, wide).to(values.dtype)

    def spread(self, values: Tensor) -> Tensor:
        """From `[..., B]` to `[..., N]`."""
        if self.batch is None:
            return values[..., None].expand(*values.shape[:-1], *self._runs).flatten(-2)
        return values.index_select(-1, self.batch)

    def slope(self, values: Tensor) -> Tensor:
        """|∇v| = √(½ Σ_j (v_j − v_i)²), from `[N]` to `[N]`."""
        if self.shapes is not None:
            return safe_sqrt(squared_slope(values, self.shapes))
        assert self.graph is not None
        return safe_sqrt(ops.edge_sum(ops.edge_sqdist(values, values, self.graph), self.graph) / 2)

    @property
    def _runs(self) -> tuple[int, int]:
        return self.num_images, self.num_pixels // max(self.num_images, 1)


def check_domain(
    phi: Tensor, edge_index: Adjacency | None, grid_shape: Any, batch: Tensor | None, fused: bool
) -> Domain:
    graph = None if edge_index is None else prepare_for(phi, edge_index)
    if batch is not None:
        batch = check_batch("batch", batch, phi.size(0), phi.device)
    if grid_shape is None:
        if graph is None:
            raise ValueError("give 'grid_shape' or 'edge_index', to say which pixels are adjacent")
        return Domain(_count(batch), phi.size(0), None, graph, batch)

    shapes = check_shapes("grid_shape", grid_shape, phi.size(0))
    if graph is not None:
        sizes = shapes.prod(1, keepdim=True)
        fits = (2 * (sizes - sizes // shapes).sum() == graph.num_edges).long()
        message = "'edge_index' is not the grid_graph of 'grid_shape'; give only one of them"
        shapes = shapes * require_range(fits, 1, message)
    if batch is not None:
        fits = (batch == _image_of_pixels(shapes, phi)).all().long().cpu()
        shapes = shapes * require_range(fits, 1, "'batch' does not agree with 'grid_shape'")
    return grid_domain(shapes, phi, fused, graph)


def grid_domain(shapes: Tensor, phi: Tensor, fused: bool, graph: Graph | None = None) -> Domain:
    """The domain of checked `shapes`. Only the `message` path gets edges."""
    if graph is None and not fused:
        graph = prepare_for(phi, grid_graph(shapes, device=phi.device))
    alike = len(shapes) <= 1 or not (torch.compiler.is_compiling() or shapes.diff(dim=0).any())
    batch = None if alike else _image_of_pixels(shapes, phi)
    return Domain(len(shapes), phi.size(0), shapes, graph, batch)


def stack_domain(
    phi: Tensor, spacing: tuple[float, ...], mask: Tensor | None, fused: bool
) -> Domain:
    """The domain of `[B, *size]`. Edges weigh 1 / spacing², or 0 unless both ends are in `mask`."""
    count, *size = phi.shape
    shapes = torch.tensor(size, device="cpu").expand(count, -1)
    if mask is None and max(spacing) == 1:
        return grid_domain(shapes, phi.flatten(), fused)
    domain = grid_domain(shapes, phi.flatten(), fused=False)
    assert domain.graph is not None
    source, target = domain.graph.edge_index
    stride, weight = (source - target).abs(), phi.new_ones(source.size(0))
    for axis, step in enumerate(spacing):
        if size[axis] > 1:
            weight.masked_fill_(stride == math.prod(size[axis + 1 :]), step**-2)
    return replace(domain, weight=weight if mask is None else weight * mask[source] * mask[target])


def _image_of_pixels(shapes: Tensor, phi: Tensor) -> Tensor:
    return torch.repeat_interleave(shapes.prod(1).to(phi.device), output_size=phi.size(0))


def _count(batch: Tensor | None) -> int:
    if batch is None:
        return 1
    # Under torch.compile no shape may depend on values, so there is room for a graph a node.
    return batch.size(0) if torch.compiler.is_compiling() else count_graphs(batch)
