"""Exact neighbour search: a k-d tree in few dimensions, matrix products otherwise."""

import torch
from torch import Tensor

from pyg_ctxdiff.kernels.dispatch import on_cpu
from pyg_ctxdiff.kernels.search import ball, products

_TREE_FEATURES = 8  # With more, a tree visits most of its leaves.


def nearest(x: Tensor, y: Tensor, k: int, batch_x: Tensor, batch_y: Tensor) -> Tensor:
    """List each query's nearest points of its own graph, by distance and then by index.

    The result has up to `k` columns, with -1 where a graph has no more points.
    """
    if len(x) == 0 or len(y) == 0:
        return batch_x.new_empty(len(y), 0)
    batch_x, batch_y = _consecutive(batch_x, batch_y)
    k = min(k, int(batch_x.bincount().max()))
    if on_cpu(x) and x.size(1) <= _TREE_FEATURES:
        from pyg_ctxdiff.kernels.search import tree_search

        return tree_search.nearest(x, y, k, batch_x, batch_y)
    with torch.autocast(x.device.type, enabled=False):
        return products.nearest(x, y, k, batch_x, batch_y)


def within(
    x: Tensor, y: Tensor, r: float, batch_x: Tensor, batch_y: Tensor, loop: bool, limit: int
) -> Tensor | None:
    """The edges from `x` to `y` no longer than `r`, by target and then by source; `None` if over
    `limit`. Without `loop`, none joins two equal indices.
    """
    if len(x) == 0 or len(y) == 0:
        return batch_x.new_empty(2, 0)
    batch_x, batch_y = _consecutive(batch_x, batch_y)
    if on_cpu(x) and x.size(1) <= _TREE_FEATURES:
        from pyg_ctxdiff.kernels.search import tree_radius

        return tree_radius.within(x, y, r, batch_x, batch_y, bool(loop), min(limit, 2**62))
    return ball.within(x, y, r, batch_x, batch_y, loop, limit)


def _consecutive(batch_x: Tensor, batch_y: Tensor) -> tuple[Tensor, Tensor]:
    """Graph numbers may be as large as they like; the searches want them consecutive."""
    if not (batch_x.any() or batch_y.any()):
        return batch_x, batch_y
    graphs = torch.cat([batch_x, batch_y]).unique(return_inverse=True)[1]
    return graphs[: len(batch_x)], graphs[len(batch_x) :]
