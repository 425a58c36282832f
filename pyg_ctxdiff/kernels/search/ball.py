"""Finding all pairs within a radius by matrix products, on any device."""

import torch
from torch import Tensor

from pyg_ctxdiff.kernels.dispatch import backend
from pyg_ctxdiff.kernels.search import coarse
from pyg_ctxdiff.kernels.search.products import centre, packs


def within(
    x: Tensor, y: Tensor, r: float, batch_x: Tensor, batch_y: Tensor, loop: bool, limit: int
) -> Tensor | None:
    keys, total = [batch_x.new_empty(0)], 0
    for rows_x, rows_y in packs(batch_x, batch_y):
        if len(rows_x) == 0:
            continue
        points, graphs = x[rows_x], batch_x[rows_x]
        mean, centred, offset, shrink = centre(points)
        for rows in rows_y.split(max(coarse.block_size(x) // 4 // len(rows_x), 1)):
            queries = y[rows].double() - mean
            low = torch.addmm(offset, queries, centred.T, alpha=-2)
            low += queries.square().sum(1, keepdim=True) * shrink
            i, j = ((low <= r * r) & (batch_y[rows, None] == graphs)).nonzero(as_tuple=True)
            i, j = rows[i], rows_x[j]
            near = backend(x).exact_sqdist(x, y, i, j[:, None])[:, 0] <= r * r
            keys.append((i * len(x) + j)[near if loop else near & (i != j)])
            total += len(keys[-1])
            if total > limit:
                return None
    key = torch.cat(keys).sort().values
    return torch.stack([key % len(x), key // len(x)])
