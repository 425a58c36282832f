"""Search by matrix products, on any device.

Products only bound distances from below, and the candidates are then ranked by exact differences.
A first pass runs in low precision. Only the queries that it leaves in doubt take float64 products.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff._waits import send
from pyg_ctxdiff.kernels.dispatch import backend, on_cpu
from pyg_ctxdiff.kernels.search import bounds, scan
from pyg_ctxdiff.kernels.search.settle import Propose, ask, settle

Graphs = tuple[Tensor, Tensor] | None  # Those of the points and the queries, if there are several.


def nearest(x: Tensor, y: Tensor, k: int, batch_x: ndarray, batch_y: ndarray) -> Tensor:
    if not (batch_x.any() or batch_y.any()):
        return _search(x, y, k, None)
    out = x.new_full((len(y), k), -1, dtype=torch.long)
    same = x is y and np.array_equal(batch_x, batch_y)
    for rows_x, rows_y, graphs in packs(batch_x, batch_y, x.device):
        points = x[rows_x]
        index = _search(points, points if same else y[rows_y], min(k, len(points)), graphs)
        out[rows_y, : index.size(1)] = rows_x[index].masked_fill_(index < 0, -1)
    return out


def packs(
    batch_x: ndarray, batch_y: ndarray, device: torch.device
) -> Iterator[tuple[Tensor, Tensor, Graphs]]:
    """Group small graphs into packs that share a search, and yield their points and queries."""
    size, count = 256 if device.type == "cpu" else 4096, max(batch_x.max(), batch_y.max()) + 1
    firsts: list[int] = []
    held = 0
    for graph, more in enumerate(np.bincount(batch_x, minlength=count).tolist()):
        held += more
        if held > size:
            firsts.append(graph)
            held = more
    order_x, order_y = (np.argsort(batch, kind="stable") for batch in (batch_x, batch_y))
    parts_x = np.split(order_x, batch_x[order_x].searchsorted(firsts))
    parts_y = np.split(order_y, batch_y[order_y].searchsorted(firsts))
    for rows_x, rows_y in zip(parts_x, parts_y, strict=True):
        if len(rows_x) and len(rows_y):
            own_x, own_y = batch_x[rows_x], batch_y[rows_y]
            mixed = len({own_x[0], own_x[-1], own_y[0], own_y[-1]}) > 1
            graphs = (send(own_x, device), send(own_y, device)) if mixed else None
            yield send(rows_x, device), send(rows_y, device), graphs


def _search(x: Tensor, y: Tensor, k: int, graphs: Graphs) -> Tensor:
    out, pending = x.new_empty(len(y), k, dtype=torch.long), torch.arange(len(y), device=x.device)
    proposer = partial(_proposer, x, y, graphs)
    if on_cpu(x) and graphs is None and scan.pays(x, y, k):
        out, pending = scan.nearest(x, y, k)
    elif not on_cpu(x) and 2 * k + 10 < len(x):
        pending = ask(out, pending, proposer(torch.float32, slice(None)), 2 * k + 10)
    settle(out, pending, x, None if graphs is None else graphs[0], partial(proposer, torch.float64))
    return out


def _proposer(
    x: Tensor, y: Tensor, graphs: Graphs, dtype: torch.dtype, rows: Tensor | slice
) -> Propose:
    points = x[rows]
    lower = bounds.Bounds(points, y, dtype)
    step = max(bounds.block_size(x) * 4 // dtype.itemsize // max(points.shape), 1)

    def least(query: Tensor, count: int) -> tuple[Tensor, Tensor]:
        low, own = lower.table(y[query])
        if graphs is not None:
            low.masked_fill_(graphs[1][query, None] != graphs[0][rows], torch.inf)
        low, index = low.topk(count, dim=1, largest=False)
        return low + own, index

    def propose(query: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        parts = [least(part, count) for part in query.split(step)]
        low, index = (torch.cat(part) for part in zip(*parts, strict=True))
        distance = backend(x).exact_sqdist(points, y, query, index)
        distance.masked_fill_(low == torch.inf, torch.inf)
        index = index if isinstance(rows, slice) else rows[index]
        return index, distance, low[:, -1].double() * lower.unit

    return propose
