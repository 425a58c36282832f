"""What layers derive from a graph's structure. A prepared graph finds each only once."""

import torch
from torch import Tensor

from pyg_ctxdiff._foreign import is_exported, is_transformed
from pyg_ctxdiff.graph.adjacency import Graph, kept, prepare_for
from pyg_ctxdiff.kernels import CSR, common_neighbor_sum, edge_sum, sorted_csr, unfused
from pyg_ctxdiff.kernels.dispatch import on_cpu
from pyg_ctxdiff.kernels.portable.two_hop import list_corners


def triangles(graph: Graph) -> Tensor:
    """The number of common neighbours of each edge's ends, in a simple undirected graph."""

    def count() -> Tensor:
        if (csr := with_corners(graph)).first_corner is not None:
            return csr.first_corner.diff().float()
        ones = torch.ones_like(graph.edge_index[0], dtype=torch.float32)
        return common_neighbor_sum(ones, ones, *csr)

    return kept(graph, "triangles", count)


def with_corners(graph: Graph) -> CSR:
    """A simple graph's `CSR`. On a device it lists the triangles, unless there are too many."""
    csr = graph._csr
    if torch.compiler.is_compiling() or is_transformed() or on_cpu(csr.ptr):
        return csr
    corners, first_corner = kept(graph, "corners", lambda: list_corners(csr.rows()))
    return csr._replace(corners=corners, first_corner=first_corner)


def pairs(graph: Graph) -> tuple[Tensor, Tensor]:
    """The edges `[2, E / 2]` of a simple undirected graph one way, and each edge's among them."""

    def find() -> tuple[Tensor, Tensor]:
        forward = graph.edge_index[0] < graph.edge_index[1]
        number = forward.cumsum(0) - 1
        pair = number.where(forward, number.index_select(0, graph.reverse()))
        return graph.edge_index[:, forward], pair

    return kept(graph, "pairs", find)


def with_loops(graph: Graph) -> tuple[Graph, Tensor | None]:
    """Add the missing self-loops after the other edges.

    Under `torch.compile` no shape may depend on values, so there every node gets one, and a mask
    marks the edges that were not needed.
    """

    def has_loop() -> Tensor:
        total = unfused.edge_sum if is_exported() else edge_sum
        return total((graph.edge_index[0] == graph.edge_index[1]).float(), *graph._csr) > 0

    def add(nodes: Tensor) -> Graph:
        return _extended(graph, nodes.expand(2, -1))

    def add_missing() -> "Graph | None":
        missing = (~has_loop()).nonzero()[:, 0]
        return add(missing) if len(missing) else None  # The graph itself would make a cycle.

    if torch.compiler.is_compiling():
        looped = add(torch.arange(graph.num_nodes, device=graph.edge_index.device))
        return looped, torch.nn.functional.pad(has_loop(), (graph.num_edges, 0))
    return kept(graph, "looped", add_missing) or graph, None


def gathering(head: Tensor) -> Graph:
    """The graph with an edge from each node to its `head`, which is in range. It makes no wait."""
    edges = torch.stack([torch.arange(head.size(0), device=head.device), head])
    if torch.compiler.is_compiling() or is_transformed() or on_cpu(head):
        return prepare_for(head, edges)
    return Graph(edges, len(head), None, sorted_csr(edges, len(head), check=False).cut(), False)


def degrees(graph: Graph) -> Tensor:
    """The number of edges into each node."""
    return graph._csr.rows().ptr.diff()


def neighbor_lists(graph: Graph) -> tuple[Tensor, Tensor, Tensor]:
    """Where each node's list starts `[N + 1]`, and each entry's source and edge `[E]`."""
    return graph._csr.rows().lists


def symmetrized(graph: Graph, weight: Tensor) -> tuple[Graph, Tensor]:
    """(W + Wᵀ) / 2, differentiably. Unless the graph is simple, each edge gets a mirror image."""
    if graph.is_simple:
        return graph, (weight + weight.index_select(0, graph.reverse())) / 2
    mirrored = kept(graph, "mirrored", lambda: _extended(graph, graph.edge_index.flip(0)))
    return mirrored, weight.repeat(2) / 2


def _extended(graph: Graph, edges: Tensor) -> Graph:
    edges = torch.cat([graph.edge_index, edges], dim=1)
    return prepare_for(edges.new_empty(graph.num_nodes, 0), edges)
