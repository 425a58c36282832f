"""Exact nearest-neighbour search: a k-d tree in few dimensions, matrix products otherwise.

A search proposes candidates, with a bound on the distance of every point that it left out. A query
whose k-th candidate beats the bound is settled, and the others are asked again for more.
"""

import torch
from torch import Tensor

from pyg_ctxdiff.graph.search import products, tree
from pyg_ctxdiff.kernels.dispatch import on_cpu

_TREE_FEATURES = 8  # With more, a tree visits most of its leaves.


def nearest(x: Tensor, y: Tensor, k: int, batch_x: Tensor, batch_y: Tensor) -> Tensor:
    """List each query's nearest points of its own graph, by distance and then by index.

    The result has up to `k` columns, with -1 where a graph has no more points.
    """
    if len(x) == 0 or len(y) == 0:
        return batch_x.new_empty(len(y), 0)
    # Graph numbers may be as large as they like; the searches want them consecutive.
    if batch_x.any() or batch_y.any():
        graphs = torch.cat([batch_x, batch_y]).unique(return_inverse=True)[1]
        batch_x, batch_y = graphs[: len(x)], graphs[len(x) :]
    k = min(k, int(batch_x.bincount().max()))
    use_tree = on_cpu(x) and x.size(1) <= _TREE_FEATURES
    with torch.autocast(x.device.type, enabled=False):
        return (tree if use_tree else products).nearest(x, y, k, batch_x, batch_y)
