"""Exact neighbour search over the points of all ranks."""

import torch
import torch.distributed as dist
from torch import Tensor

from pyg_ctxdiff._checks import check_count
from pyg_ctxdiff.distributed.collective import Numbering, Route, checked_together, concatenate
from pyg_ctxdiff.distributed.inputs import check_own_points
from pyg_ctxdiff.graph import knn
from pyg_ctxdiff.nn import KNNAffinity

_ROUNDS_PER_RANK = 4  # A rank holds a quarter of a share of queries at a time.


def knn_affinity(x: Tensor, k: int = 10) -> tuple[Tensor, Tensor]:
    """Find the `k` nearest neighbours of this rank's points among those of all ranks, exactly.

    Read as undirected, as `Shard` does, all ranks' results are the graph of `KNNAffinity(k)`. Every
    point visits every rank as a query, a few at a time. With N points on R ranks, a rank needs
    O(N (F + R k) / R) memory, and 1 / R of the time of `graph.knn`. There is no gradient.

    Args:
        x: This rank's points `[n, F]`.
        k: The number of neighbours.

    Returns:
        Edges `[2, n k]` from neighbour to point, in global numbers, and their weights `[n k]`.
    """
    with checked_together() as settings:
        x, settings["'k'"] = check_own_points(x, settings), check_count("k", k)
    numbering = Numbering(x)
    k = min(k, max(numbering.total - 1, 0))
    own = numbering.first + torch.arange(len(x), device=x.device)
    index, sqdist = own.new_empty(len(x), k), x.new_empty(len(x), k, dtype=torch.float64)
    rounds = _ROUNDS_PER_RANK * dist.get_world_size()
    for rows in (own - numbering.first).tensor_split(rounds):
        found, distance = _candidates(x, x[rows], k + 1, numbering.first)
        distance[found == own[rows, None]] = torch.inf
        distance, order = distance.sort(dim=1, stable=True)
        index[rows], sqdist[rows] = found.gather(1, order[:, :k]), distance[:, :k]

    edges = torch.stack([index.flatten(), own.repeat_interleave(k)])
    return edges, KNNAffinity().weigh(sqdist.flatten(), edges[1]).to(x.dtype)


def _candidates(x: Tensor, own_queries: Tensor, k: int, first: int) -> tuple[Tensor, Tensor]:
    """Each rank's `k` best for each query `[queries, R k]`, in order, with squared distances."""
    queries, sizes = concatenate(own_queries)
    edges, distance = knn(x, queries, k, return_sqdist=True)
    found, distance = (part.view(len(queries), min(k, len(x))) for part in (edges[0], distance))
    route = Route(torch.repeat_interleave(found.new_tensor(sizes)))

    def deliver(values: Tensor, filler: float) -> Tensor:
        values = torch.nn.functional.pad(values, (0, k - values.size(1)), value=filler)
        return route.send(values).view(len(sizes), len(own_queries), k).transpose(0, 1).flatten(1)

    return deliver(found + first, -1), deliver(distance, torch.inf)
