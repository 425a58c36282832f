"""Search in small graphs of few features on a device: all distances at once, in a few launches."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff._waits import send
from pyg_ctxdiff.kernels.portable import points

_MOST_POINTS = 2048  # A graph's. With more, float64 and sorting cost more than the launches saved.


def suits(x: Tensor, batch_x: ndarray, batch_y: ndarray) -> bool:
    size_x, size_y = _sizes(batch_x, batch_y)
    table, used = int(size_x.max() * size_y.max()), int(size_x @ size_y)
    small = x.size(1) <= points.TABLE_FEATURES and size_x.max() <= _MOST_POINTS
    return small and table <= points.TABLE and len(size_x) * table <= max(points.TABLE, 4 * used)


def nearest(x: Tensor, y: Tensor, k: int, batch_x: ndarray, batch_y: ndarray) -> Tensor:
    out = x.new_full((len(y) + 1, k), -1, dtype=torch.long)
    for table, rows_x, rows_y in _tables(x, y, batch_x, batch_y):
        order = table.argsort(dim=2, stable=True)[..., :k]
        out[rows_y, : order.size(2)] = rows_x[:, None].expand_as(table).gather(2, order)
    return out[:-1]


def within(
    x: Tensor, y: Tensor, r: float, batch_x: ndarray, batch_y: ndarray, loop: bool, limit: int
) -> Tensor | None:
    parts, total = [x.new_empty(2, 0, dtype=torch.long)], 0
    for table, rows_x, rows_y in _tables(x, y, batch_x, batch_y):
        near = (table <= r * r) & (rows_y >= 0)[..., None] & (rows_x >= 0)[:, None]
        near = near if loop else near & (rows_y[..., None] != rows_x[:, None])
        graph, i, j = near.nonzero(as_tuple=True)
        if (total := total + len(graph)) > limit:
            return None
        parts.append(torch.stack([rows_x[graph, j], rows_y[graph, i]]))
    edges = torch.cat(parts, dim=1)
    return edges if (np.diff(batch_y) >= 0).all() else edges[:, edges[1].argsort(stable=True)]


def _tables(
    x: Tensor, y: Tensor, batch_x: ndarray, batch_y: ndarray
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Distances `[G, m, n]`, and their points and queries. Padding is −1, infinitely far."""
    size_x, size_y = _sizes(batch_x, batch_y)
    graphs, step = np.flatnonzero(size_x * size_y), points.TABLE // int(size_x.max() * size_y.max())

    def rows(batch: ndarray, size: ndarray) -> tuple[Tensor, ...]:
        places, spare = points.padded((size.cumsum() - size)[graphs], size[graphs])
        return send(np.where(spare, -1, batch.argsort(kind="stable")[places]), x.device).split(step)

    if len(graphs):
        for rows_x, rows_y in zip(rows(batch_x, size_x), rows(batch_y, size_y), strict=True):
            padded = x[rows_x].masked_fill_(rows_x[..., None] < 0, torch.inf)
            yield points.distance_tables(y[rows_y], padded), rows_x, rows_y


def _sizes(batch_x: ndarray, batch_y: ndarray) -> tuple[ndarray, ndarray]:
    count = max(batch_x.max(), batch_y.max()) + 1
    return np.bincount(batch_x, minlength=count), np.bincount(batch_y, minlength=count)
