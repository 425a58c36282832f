"""Finding all pairs within a radius by matrix products, on any device."""

import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.dispatch import backend
from pyg_ctxdiff.kernels.search import bounds
from pyg_ctxdiff.kernels.search.products import packs


def within(
    x: Tensor, y: Tensor, r: float, batch_x: ndarray, batch_y: ndarray, loop: bool, limit: int
) -> Tensor | None:
    keys, total = [x.new_empty(0, dtype=torch.long)], 0
    for rows_x, rows_y, graphs in packs(batch_x, batch_y, x.device):
        points, queries = x[rows_x], y[rows_y]
        lower = bounds.Bounds(points, queries, torch.float32)
        if lower.slack() > r * r:
            lower = bounds.Bounds(points, queries, torch.float64)
        step = max(bounds.block_size(x) // 4 // len(rows_x), 1)
        for first in range(0, len(rows_y), step):
            low, own = lower.table(queries[first : first + step])
            found = low.add_(own) <= r * r / lower.unit
            if graphs is not None:
                found &= graphs[1][first : first + step, None] == graphs[0]
            i, j = found.nonzero(as_tuple=True)
            i, j = rows_y[first + i], rows_x[j]
            near = backend(x).exact_sqdist(x, y, i, j[:, None])[:, 0] <= r * r
            keys.append((i * len(x) + j)[near if loop else near & (i != j)])
            total += len(keys[-1])
            if total > limit:
                return None
    key = torch.cat(keys).sort().values
    return torch.stack([key % len(x), key // len(x)])
