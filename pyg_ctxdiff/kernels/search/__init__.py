"""Exact neighbour search: by trees or tables in few dimensions, and by matrix products otherwise.

Graph numbers are arrays, so that the host can plan a search without waiting for a device.
"""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff._checks import check_size
from pyg_ctxdiff.kernels.dispatch import on_cpu
from pyg_ctxdiff.kernels.search import ball, products, table

_TREE_FEATURES = 8  # With more, a tree visits most of its leaves.


def nearest(
    x: Tensor, y: Tensor, k: int, batch_x: ndarray, batch_y: ndarray
) -> tuple[Tensor, ndarray]:
    """List each query's nearest points of its own graph, by distance and then by index.

    The lists have up to `k` columns, with -1 where a graph has no more points. Their lengths come
    second.
    """
    if len(x) == 0 or len(y) == 0:
        return x.new_empty(len(y), 0, dtype=torch.long), np.zeros_like(batch_y)
    batches = _consecutive(batch_x, batch_y)
    size = np.bincount(batches[0], minlength=batches[1].max() + 1)[batches[1]]
    k = min(k, int(size.max()))
    check_lists(k, len(y))
    search = table.nearest if not on_cpu(x) and table.suits(x, *batches) else products.nearest
    if on_cpu(x) and x.size(1) <= _TREE_FEATURES:
        from pyg_ctxdiff.kernels.search.tree_search import nearest as search
    with torch.autocast(x.device.type, enabled=False):
        index = search(x, y, k, *batches) if k else x.new_empty(len(y), 0, dtype=torch.long)
    return index, size.clip(max=k)


def within(
    x: Tensor, y: Tensor, r: float, batch_x: ndarray, batch_y: ndarray, loop: bool, limit: int
) -> Tensor | None:
    """The edges from `x` to `y` no longer than `r`, by target and then by source; `None` if over
    `limit`. Without `loop`, none joins two equal indices.
    """
    if len(x) == 0 or len(y) == 0:
        return x.new_empty(2, 0, dtype=torch.long)
    batches = _consecutive(batch_x, batch_y)
    search = table.within if not on_cpu(x) and table.suits(x, *batches) else ball.within
    if on_cpu(x) and x.size(1) <= _TREE_FEATURES:
        from pyg_ctxdiff.kernels.search.tree_radius import within as search
    with torch.autocast(x.device.type, enabled=False):
        return search(x, y, r, *batches, bool(loop), min(limit, 2**62))


def check_lists(k: int, count: int) -> None:
    check_size(f"the search asks for {k:,} neighbours of each of {count:,} points", 40 * k * count)


def _consecutive(batch_x: ndarray, batch_y: ndarray) -> tuple[ndarray, ndarray]:
    """Graph numbers may be as large as they like; the searches want them consecutive."""
    if not (batch_x.any() or batch_y.any()):
        return batch_x, batch_y
    graphs = np.unique(np.concatenate([batch_x, batch_y]), return_inverse=True)[1]
    return graphs[: len(batch_x)], graphs[len(batch_x) :]
