"""Merging the nodes of a graph into small, tightly joined groups. It runs in SciPy, on the host."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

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

    source, target = graph.edge_index
    # Without some noise, equal or steadily rising weights would chain all nodes into one group.
    noise = torch.rand(len(mass), generator=torch.Generator().manual_seed(0), device="cpu")
    pull = weight * ((1 + 0.3 * noise.to(mass)) / mass)[source]
    strongest = graph.edge_index[:, pull == edge_max(pull, *graph._csr)[target]].cpu().numpy()
    links = coo_array((np.ones(strongest.shape[1]), tuple(strongest)), (len(mass),) * 2)
    count, groups = csgraph.connected_components(links, directed=False)

    first, second = groups[graph.edge_index.cpu().numpy()]
    apart = first != second
    sums = coo_array((weight.cpu().numpy()[apart], (first[apart], second[apart])), (count, count))
    sums = sums.tocsr().tocoo()
    group, edges, weight = (
        torch.from_numpy(array).to(mass.device)
        for array in (groups.astype(np.int64), np.stack([sums.col, sums.row]), sums.data)
    )
    mass = mass.new_zeros(count).index_add_(0, group, mass)
    return Coarse(group, prepare_for(mass, edges), weight, mass)
