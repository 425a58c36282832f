"""Finding all pairs within a radius by matrix products, on any device."""

import torch
from torch import Tensor

from pyg_ctxdiff.kernels.dispatch import backend
from pyg_ctxdiff.kernels.search import coarse
from pyg_ctxdiff.kernels.search.products import centre, packs


def within(x: Tensor, r: float, batch: Tensor, loop: bool, limit: int) -> Tensor | None:
    """The edges no longer than `r`, by target and then by source; `None` if over `limit`."""
    keys, total = [], 0
    for rows, _ in packs(batch, batch):
        points, graphs = x[rows], batch[rows]
        _, centred, offset, _ = centre(points)
        step = max(coarse.block_size(x) // 4 // max(len(rows), 1), 1)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            low = torch.addmm(offset, centred[part], centred.T, alpha=-2).add_(offset[part, None])
            i, j = ((low <= r * r) & (graphs[part, None] == graphs)).nonzero(as_tuple=True)
            i = i + start
            near = backend(x).exact_sqdist(points, points, i, j[:, None])[:, 0] <= r * r
            keys.append((rows[i] * len(x) + rows[j])[near if loop else near & (i != j)])
            total += len(keys[-1])
            if total > limit:
                return None
    key = torch.cat(keys).sort().values
    return torch.stack([key % len(x), key // len(x)])
