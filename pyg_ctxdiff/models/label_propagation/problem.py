"""Reducing any labelled graph to the components in which classes compete."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_ctxdiff.graph import Graph, prepare
from pyg_ctxdiff.models.label_propagation.groups import Groups

# Relative to a component's mean weight. A label on weaker edges would drown the others in float32.
WEAKEST = 1e-6
_CACHED_NODES = 200_000  # The scores of more leave the cache, unless neighbours lie together.


@dataclass(frozen=True)
class Problem:
    """The contested part of a graph, renumbered so that each component is a run of nodes.

    Attributes:
        nodes: The caller's number of each node `[n]`.
        graph: A simple undirected graph on those nodes.
        weight: Its symmetric, positive weights, with a mean of 1 on each component.
        affinity: The same weights at the caller's scale.
        labels: Rows that sum to 1 on labelled nodes, and zeros elsewhere `[n, C]`.
        components: The connected components. Those of one graph of the batch are adjacent.
        hops: Each node's distance from the nearest label, in edges `[n]`.
    """

    nodes: Tensor
    graph: Graph
    weight: Tensor
    affinity: Tensor
    labels: Tensor
    components: Groups
    hops: Tensor

    def on_edges_of(self, graph: Graph, values: Tensor, default: float) -> Tensor:
        """Carry per-edge values over to the caller's graph. Edges left out here get `default`."""
        (source, target), size = self.nodes[self.graph.edge_index], graph.num_nodes
        keys, order = (target * size + source).sort()
        wanted = graph.edge_index[1] * size + graph.edge_index[0]
        place = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
        return values[order[place]].where(keys[place] == wanted, default)


def split(
    graph: Graph, weight: Tensor, labels: Tensor, batch: Tensor
) -> tuple[Tensor, Problem | None]:
    """Return the scores of the nodes that need no diffusion, and the problem that is left.

    A component with labels of one class belongs to it, and one with no label scores zero.
    The graph searches run in SciPy, on the host, once.
    """
    from scipy.sparse import csgraph

    def tensor(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(labels.device)

    matrix = _undirected(graph, weight)
    num_components, component = csgraph.connected_components(matrix, connection="strong")
    component = tensor(component).long()
    node, label = labels.nonzero(as_tuple=True)
    present = labels.new_zeros(num_components, labels.size(1))
    present[component[node], label] = 1
    contested = present.sum(1) > 1
    scores = present.masked_fill_(contested[:, None], 0)[component]

    nodes = contested[component].nonzero()[:, 0]
    if len(nodes) == 0:
        return scores, None
    sources = node.unique().cpu().numpy()
    hops, _, nearest = csgraph.dijkstra(
        matrix, indices=sources, unweighted=True, min_only=True, return_predecessors=True
    )
    if len(nodes) > _CACHED_NODES:
        # Nodes with the same nearest label are mostly each other's neighbours.
        nearest = tensor(nearest).long()[nodes]
        nodes = nodes[(labels.argmax(1)[nearest] * len(labels) + nearest).argsort(stable=True)]
    if num_components > 1:
        nodes = nodes[component[nodes].argsort(stable=True)]
        nodes = nodes[batch[nodes].argsort(stable=True)]
    if num_components > 1 or len(nodes) > _CACHED_NODES:
        order = nodes.cpu().numpy()
        matrix, hops = matrix[order][:, order].sorted_indices(), hops[order]
    labels, components = labels[nodes], Groups(component[nodes])

    edges = matrix.tocoo(copy=False)
    edge_index = tensor(np.stack([edges.col, edges.row])).long()
    owner = components.index.cpu().numpy()[edges.row]
    mean = np.bincount(owner, edges.data) / np.bincount(owner)
    scaled, affinity, hops = (
        torch.from_numpy(array).to(labels.dtype).to(labels.device)
        for array in ((edges.data / mean[owner]).clip(min=WEAKEST), edges.data / 2, hops)
    )
    graph = prepare(edge_index, len(nodes))
    return scores, Problem(nodes, graph, scaled, affinity, labels, components, hops)


def _undirected(graph: Graph, weight: Tensor) -> Any:
    """W + Wᵀ as a SciPy matrix, with repeated edges added up, and no loops or zero weights."""
    from scipy.sparse import csr_array

    source, target = graph.edge_index
    weight = (weight * (source != target)).cpu().double()
    halves = [
        csr_array(
            tuple(part.cpu().numpy() for part in (weight.index_select(0, edge.cpu()), col, ptr)),
            shape=(graph.num_nodes, graph.num_nodes),
        )
        for ptr, col, edge in (graph._csr.rows(), graph._csr.t().rows())
    ]
    return halves[0] + halves[1]  # SciPy's sum merges repeats and drops zeros.
