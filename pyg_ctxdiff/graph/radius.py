"""Exact radius graphs."""

import torch
from torch import Tensor

from pyg_ctxdiff._checks import check_batch, check_count, check_positive
from pyg_ctxdiff._devices import on_host_if_limited
from pyg_ctxdiff._features import check_points
from pyg_ctxdiff.graph.neighbors import knn_graph
from pyg_ctxdiff.kernels.dispatch import backend
from pyg_ctxdiff.kernels.search import within

MAX_EDGES = 50_000_000


@torch.compiler.disable
@on_host_if_limited
def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int | None = None,
    *,
    max_edges: int = MAX_EDGES,
) -> Tensor:
    """Connect all points that are at most `r` apart.

    The result is exact, by float64 differences, and symmetric unless `max_num_neighbors` cuts it.
    Memory is O(N F + E). Time is about O(N log N + E) on the CPU with up to 8 features, and
    otherwise O(n² F) per graph of n points.

    Args:
        x: Points `[N, F]`.
        r: The radius.
        batch: Each point's graph `[N]`, in any order.
        loop: Connect each point to itself too.
        max_num_neighbors: Keep only so many edges into each point, the shortest; ties go to the
            lower index. Unlike in PyG, there is no cap unless you ask for one.
        max_edges: Refuse to build more edges than this. Each takes 16 bytes.

    Returns:
        Edges `[2, E]`, sorted by target and then by source.

    Example:
        >>> radius_graph(torch.tensor([[0.0], [1.0], [5.0]]), r=1.0)
        tensor([[1, 0],
                [0, 1]])
    """
    x, r = check_points("x", x).detach(), check_positive("r", r)
    batch = check_batch("batch", batch, len(x), x.device)
    max_edges = check_count("max_edges", max_edges, minimum=0)
    k = len(x) if max_num_neighbors is None else check_count("max_num_neighbors", max_num_neighbors)

    edges = within(x, r, batch, loop, min(max_edges, k * len(x)))
    if edges is None and k * len(x) <= max_edges:
        edges = knn_graph(x, k, batch, loop)  # The cap leaves fewer candidates than the radius.
        edges = edges[:, (edges[1] * len(x) + edges[0]).argsort()]
    if edges is None:
        raise ValueError(
            f"'r' = {r:g} gives more than {max_edges:,} edges; lower it, set 'max_num_neighbors' "
            "to a small number, or raise 'max_edges'"
        )
    return edges if k >= len(x) else _shortest(edges, x, r, k)


def _shortest(edges: Tensor, x: Tensor, r: float, k: int) -> Tensor:
    """Keep each target's `k` shortest edges within `r`. A loop is shorter than any other."""
    source, target = edges
    sqdist = backend(x).exact_sqdist(x, x, target, source[:, None])[:, 0]
    order = sqdist.masked_fill_(source == target, -1).argsort(stable=True)
    order = order[target[order].argsort(stable=True)]
    rank = torch.arange(len(order), device=x.device) - torch.searchsorted(target, target)
    return edges[:, (rank < k)[order.argsort()] & (sqdist <= r * r)]
