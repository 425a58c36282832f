"""Exact distances between points, and farthest-point sampling."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pyg_ctxdiff._waits import send
from pyg_ctxdiff.kernels.portable import edges

TABLE = 1 << 25  # The most distances to hold at once.
TABLE_FEATURES = 8  # A table takes a pass for each.


def exact_sqdist(x: Tensor, y: Tensor, query: Tensor, index: Tensor) -> Tensor:
    out = x.new_empty(index.numel(), dtype=torch.float64)
    query, step = query.repeat_interleave(index.size(1)), max(edges.CHUNK // 2 // x.size(1), 1)
    for i, j, into in zip(
        query.split(step), index.flatten().split(step), out.split(step), strict=True
    ):
        into.copy_(x[j].double().sub_(y[i]).square_().sum(1))
    return out.view(index.shape)


def distance_tables(y: Tensor, x: Tensor) -> Tensor:
    """Squared float64 distances `[G, m, n]` between points `[G, m, F]` and `[G, n, F]`."""
    y, x = y.double()[:, :, None], x.double()[:, None]
    table = (y[..., 0] - x[..., 0]).square_()
    for feature in range(1, x.size(3)):
        difference = y[..., feature] - x[..., feature]
        table.addcmul_(difference, difference)
    return table


def padded(first: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Runs of rows as a matrix, where each repeats its last row, and which entries do so."""
    slot = np.arange(size.max())
    return first[:, None] + np.minimum(slot, size[:, None] - 1), slot >= size[:, None]


def farthest_points(x: Tensor, ptr: np.ndarray, start: Tensor, out_ptr: np.ndarray) -> Tensor:
    """Sample the graphs in step, padded to one size."""
    size, count = np.diff(ptr), np.diff(out_ptr)
    out = start.new_empty(out_ptr[-1])
    for pack in _packs(size):
        rows, spare = (send(a, x.device) for a in padded(ptr[pack], size[pack]))
        first = start[send(pack, x.device)] - rows[:, 0]
        chosen = rows.gather(1, _sample(x[rows], spare, first, int(count[pack].max())))
        slots, unwanted = padded(out_ptr[pack], count[pack])
        wanted = send(np.flatnonzero(~unwanted), x.device)
        out[send(slots[~unwanted], x.device)] = chosen.flatten()[wanted]
    return out


def _packs(size: np.ndarray) -> Iterator[np.ndarray]:
    """All graphs together, unless the padding would be most of a large tensor."""
    order = np.argsort(-size, kind="stable")
    while len(order):
        entries = size[order[0]] * np.arange(1, len(order) + 1)
        count = np.count_nonzero(entries <= np.maximum(2 * size[order].cumsum(), TABLE // 32))
        yield order[:count]
        order = order[count:]


def _sample(points: Tensor, spare: Tensor, first: Tensor, count: int) -> Tensor:
    """From `[G, n, F]` to `[G, count]`. Padding and chosen points have a gap of −1."""
    gap, (num_graphs, size, features) = points.new_full(spare.shape, torch.inf), points.shape
    gap, table, chosen = gap.masked_fill_(spare, -1), None, [first[:, None]]
    if num_graphs * size**2 <= TABLE and features <= TABLE_FEATURES:
        table = distance_tables(points, points)  # It halves the launches of a step.
        table.diagonal(dim1=1, dim2=2).fill_(-1)
    for _ in range(count - 1):
        if table is None:
            centre = points.gather(1, chosen[-1][..., None].expand(-1, 1, features))
            sqdist = (points - centre).square_().sum(2).scatter_(1, chosen[-1], -1)
        else:
            sqdist = table.gather(1, chosen[-1][..., None].expand(-1, 1, size))[:, 0]
        chosen.append(gap.clamp_(max=sqdist).argmax(1, keepdim=True))
    return torch.cat(chosen, dim=1)
