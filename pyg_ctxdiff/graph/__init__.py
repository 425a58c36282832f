"""Graph structure, with no parameters: neighbour search and the adjacency converter."""

from pyg_ctxdiff.graph.adjacency import Graph, prepare
from pyg_ctxdiff.graph.neighbors import knn, knn_graph

__all__ = ["Graph", "knn", "knn_graph", "prepare"]
