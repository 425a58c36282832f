"""Search by matrix products, on any device.

‖x − y‖² = ‖x‖² + ‖y‖² − 2 x·y is fast but cancels, so it only bounds distances from below; the
candidates are then ranked by exact differences. Large graphs try a cheap low-precision pass first.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from pyg_ctxdiff.kernels.dispatch import backend
from pyg_ctxdiff.kernels.search import coarse
from pyg_ctxdiff.kernels.search.settle import Propose, rank, settle


def nearest(x: Tensor, y: Tensor, k: int, batch_x: Tensor, batch_y: Tensor) -> Tensor:
    if not (batch_x.any() or batch_y.any()):
        return _search(x, y, k, batch_x, batch_y)
    out = batch_x.new_full((len(y), k), -1)
    for rows_x, rows_y in packs(batch_x, batch_y):
        if len(rows_x) and len(rows_y):
            points = x[rows_x]
            queries = points if x is y and torch.equal(rows_x, rows_y) else y[rows_y]
            index = _search(points, queries, min(k, len(points)), batch_x[rows_x], batch_y[rows_y])
            out[rows_y, : index.size(1)] = rows_x[index].masked_fill_(index < 0, -1)
    return out


def packs(batch_x: Tensor, batch_y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Group small graphs into packs, so that they share a search."""
    size = 256 if batch_x.device.type == "cpu" else 4096
    num_graphs = int(max(batch_x.max(), batch_y.max())) + 1
    counts = (batch.bincount(minlength=num_graphs).tolist() for batch in (batch_x, batch_y))
    sizes_x, sizes_y = [0], [0]
    for count_x, count_y in zip(*counts, strict=True):
        if sizes_x[-1] + count_x > size:
            sizes_x.append(0)
            sizes_y.append(0)
        sizes_x[-1] += count_x
        sizes_y[-1] += count_y
    order_x, order_y = batch_x.argsort(stable=True), batch_y.argsort(stable=True)
    return zip(order_x.split(sizes_x), order_y.split(sizes_y), strict=True)


def centre(x: Tensor) -> tuple[Tensor, Tensor, Tensor, float]:
    """Return the mean, the centred float64 points, their shrunk squared norms, and that factor.

    With shrunk norms, ‖x‖² + ‖y‖² − 2 x·y is a lower bound in spite of rounding.
    """
    mean = x.mean(0).double().nan_to_num()
    centred = x.to(torch.float64, copy=True).sub_(mean)
    # A dot product of F terms is off by at most F ε (‖x‖² + ‖y‖²) / 2.
    shrink = 1 - 4 * (x.size(1) + 4) * torch.finfo(torch.float64).eps
    return mean, centred, torch.linalg.vector_norm(centred, dim=1).square_() * shrink, shrink


def _search(x: Tensor, y: Tensor, k: int, batch_x: Tensor, batch_y: Tensor) -> Tensor:
    out, pending = batch_x.new_empty(len(y), k), torch.arange(len(y), device=x.device)
    mixed = bool((batch_x != batch_x[0]).any() or (batch_y != batch_x[0]).any())
    exact_sqdist = backend(x).exact_sqdist
    if not mixed and coarse.pays(x, y, k):
        index, bound = coarse.propose(x, y, k)
        pending = rank(out, pending, index, exact_sqdist(x, y, pending, index), bound)

    def proposer(rows: Tensor | slice) -> Propose:
        points, graphs = x[rows], batch_x[rows]
        mean, centred, offset, shrink = centre(points)

        def lower_bounds(query: Tensor, count: int) -> tuple[Tensor, Tensor]:
            block = y[query].double() - mean
            low = torch.addmm(offset, block, centred.T, alpha=-2)
            if mixed:
                low.masked_fill_(batch_y[query, None] != graphs, torch.inf)
            low, index = low.topk(count, dim=1, largest=False)
            return low + block.square().sum(1, keepdim=True) * shrink, index

        def propose(query: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
            step = max(coarse.block_size(x) // 2 // max(points.shape), 1)
            parts = [lower_bounds(part, count) for part in query.split(step)]
            low, index = (torch.cat(part) for part in zip(*parts, strict=True))
            distance = exact_sqdist(points, y, query, index)
            return index, distance.masked_fill_(low == torch.inf, torch.inf), low[:, -1]

        return propose

    settle(out, pending, x, batch_x, proposer)
    return out
