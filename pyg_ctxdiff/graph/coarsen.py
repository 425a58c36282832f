"""Merging the nodes of a graph into small, tightly joined groups. It runs on the host."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_ctxdiff._waits import fetch, send
from pyg_ctxdiff.graph.adjacency import Graph, prepare_for
from pyg_ctxdiff.kernels import edge_max


class Coarse(NamedTuple):
    """A simple graph on the groups, with the summed weights between them.

    Attributes:
        group: Each fine node's group `[N]`.
        mass: The sum of each group's masses.
    """

    group: Tensor
    graph: Graph
    weight: Tensor
    mass: Tensor


def coarsen(graph: Graph, weight: Tensor, mass: Tensor) -> Coarse:
    """Merge each node of a simple graph with the neighbour that has most weight for its `mass`."""
    from scipy.sparse import coo_array, csgraph

    from pyg_ctxdiff.kernels.cpu.merge import contract

    source, target = graph.edge_index
    # Without some noise, equal or steadily rising weights would chain all nodes into one group.
    noise = torch.rand(len(mass), generator=torch.Generator().manual_seed(0), device="cpu")
    pull = weight * ((1 + 0.3 * noise.to(mass)) / mass)[source]
    strongest = graph.edge_index[:, pull == edge_max(pull, *graph._csr)[target]].cpu().numpy()
    links = coo_array((np.ones(strongest.shape[1]), tuple(strongest)), (len(mass),) * 2)
    count, groups = csgraph.connected_components(links, directed=False)
    return _coarse(groups, contract(*_on_host(graph, weight), groups, count), mass)


def aggregate(graph: Graph, weight: Tensor, mass: Tensor) -> Coarse:
    """Merge the nodes of an undirected graph in pairs, and those again, after Notay (2010).

    Groups follow the strong edges, and are of even size. One whose edges weigh little beside its
    `mass` stays apart, unless others join it.
    """
    from pyg_ctxdiff.kernels.cpu.merge import contract, pair_up

    *lists, masses = _on_host(graph, weight, mass)
    masses, groups = masses.astype(np.float64), np.arange(len(mass))
    for _ in range(2):
        pairs = pair_up(*lists, masses)
        masses, groups = np.bincount(pairs, masses), pairs[groups]
        lists = contract(*lists, pairs, len(masses))
    return _coarse(groups, lists, mass)


def _on_host(graph: Graph, weight: Tensor, *more: Tensor) -> list[np.ndarray]:
    """Each node's start, the sources and the weights of the lists, and any `more`."""
    ptr, col, edge = graph._csr.rows().lists
    return fetch(ptr, col, weight.index_select(0, edge), *more)


def _coarse(groups: np.ndarray, lists: Sequence[np.ndarray], mass: Tensor) -> Coarse:
    ptr, col, sums = lists
    targets = np.repeat(np.arange(len(ptr) - 1), np.diff(ptr))
    group, edges, weight = (
        send(array, mass.device)
        for array in (groups.astype(np.int64), np.stack([col, targets]), sums)
    )
    mass = mass.new_zeros(len(ptr) - 1).index_add_(0, group, mass)
    return Coarse(group, prepare_for(mass, edges), weight, mass)
