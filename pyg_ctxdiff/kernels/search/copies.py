"""Finding repeated points. They tie at every distance, so all but the first few always lose."""

import numpy as np
import torch
from torch import Tensor

from pyg_ctxdiff._waits import send

_BLOCK = 1 << 20


def surplus(x: Tensor, batch: Tensor | None, limit: int) -> Tensor:
    """Mark points that have `limit` earlier copies in their graph. A rare one may be missed."""
    step, places = max(_BLOCK // x.size(1), 1), torch.arange(len(x), device=x.device)
    probe = send(np.random.default_rng(0).standard_normal(x.size(1)), x.device)
    key, order = torch.cat([(part * probe).sum(1) for part in x.split(step)]).sort(stable=True)
    if batch is not None:
        by_graph = batch[order].argsort(stable=True)
        key, order = key[by_graph], order[by_graph]
    opens = key != key.roll(1)
    opens = opens if batch is None else opens | (batch[order] != batch[order].roll(1))
    first = (places * opens).cummax(0).values
    if (places - first).max() < limit:
        return torch.zeros_like(opens)
    pairs = zip(order.split(step), order[first].split(step), strict=True)
    same = torch.cat([(x[rows] == x[heads]).all(1) for rows, heads in pairs])
    count = same.cumsum(0)
    return torch.empty_like(same).scatter_(0, order, same & (count - count[first] >= limit))
