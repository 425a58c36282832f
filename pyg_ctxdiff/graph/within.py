"""Exact searches within a radius."""

import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff._checks import check_count, check_positive
from pyg_ctxdiff._devices import on_host_if_limited
from pyg_ctxdiff.graph.neighbors import check_one_set, check_two_sets, neighbors, own_neighbors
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
    x, graphs = check_one_set(x, batch)
    return search(x, None, r, graphs, graphs, loop, max_num_neighbors, max_edges)


@torch.compiler.disable
@on_host_if_limited
def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int | None = None,
    num_workers: int = 1,
    batch_size: int | None = None,
    *,
    max_edges: int = MAX_EDGES,
) -> Tensor:
    """Find the points of `x` that are at most `r` from each point of `y`, as `radius_graph` does.

    Args:
        x: The points to search `[N, F]`.
        y: The queries `[M, F]`.
        r: The radius.
        batch_x: The graph of each point of `x` `[N]`, in any order.
        batch_y: The graph of each query `[M]`. Give both batch vectors or neither.
        max_num_neighbors: Keep only so many points for each query, the nearest; ties go to the
            lower index. Unlike in PyG, there is no cap unless you ask for one.
        num_workers: Ignored, and taken for calls written for PyG. It uses torch's threads.
        batch_size: Likewise ignored.
        max_edges: Refuse to return more pairs than this. Each takes 16 bytes.

    Returns:
        Pairs `[2, E]`, sorted. As in PyG, row 0 indexes `y` and row 1 indexes `x`, so flip them
        to send messages to the queries.

    Example:
        >>> radius(torch.tensor([[0.0], [1.0], [5.0]]), torch.tensor([[0.5], [4.0]]), r=1.0)
        tensor([[0, 0, 1],
                [0, 1, 2]])
    """
    x, y, graphs_x, graphs_y = check_two_sets(x, y, batch_x, batch_y)
    return search(x, y, r, graphs_x, graphs_y, True, max_num_neighbors, max_edges).flip(0)


@on_host_if_limited
def search(
    x: Tensor,
    queries: Tensor | None,
    r: float,
    batch_x: ndarray,
    batch_y: ndarray,
    loop: bool,
    cap: int | None,
    max_edges: int,
) -> Tensor:
    """Edges from checked points `x` to the `queries`, or to themselves."""
    y, r = x if queries is None else queries, check_positive("r", r)
    max_edges = check_count("max_edges", max_edges, minimum=0)
    k = len(x) if cap is None else check_count("max_num_neighbors", cap)

    edges = within(x, y, r, batch_x, batch_y, loop, min(max_edges, k * len(y)))
    if edges is None and k * len(y) <= max_edges:  # The cap leaves fewer than the radius.
        if queries is None:
            edges = own_neighbors(x, k, batch_x, loop)
        else:
            edges = neighbors(x, y, k, batch_x, batch_y)
        edges = edges[:, (edges[1] * len(x) + edges[0]).argsort()]
    if edges is None:
        raise ValueError(
            f"'r' = {r:g} gives more than {max_edges:,} edges; lower it, set 'max_num_neighbors' "
            "to a small number, or raise 'max_edges'"
        )
    if k >= len(x):
        return edges
    sqdist = backend(x).exact_sqdist(x, y, edges[1], edges[0, :, None])[:, 0]
    if queries is None:
        sqdist.masked_fill_(edges[0] == edges[1], -1)  # A loop is shorter than any other edge.
    return edges[:, (_rank(sqdist, edges[1]) < k) & (sqdist <= r * r)]


def _rank(sqdist: Tensor, target: Tensor) -> Tensor:
    """Each edge's place among those of its target, by length. `target` is sorted."""
    order = sqdist.argsort(stable=True)
    order = order[target[order].argsort(stable=True)]
    rank = torch.arange(len(order), device=order.device) - torch.searchsorted(target, target)
    return rank[order.argsort()]
