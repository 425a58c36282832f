"""Graph structure, with no parameters: builders, sampling and the adjacency converter."""

from pyg_ctxdiff.graph.adjacency import Graph, infer_num_nodes, prepare
from pyg_ctxdiff.graph.approximate import approximate_neighbors
from pyg_ctxdiff.graph.complete import complete_graph
from pyg_ctxdiff.graph.grid import grid_graph
from pyg_ctxdiff.graph.halo import Halo
from pyg_ctxdiff.graph.interpolation import knn_interpolate
from pyg_ctxdiff.graph.neighbors import knn, knn_graph
from pyg_ctxdiff.graph.sampling import fps
from pyg_ctxdiff.graph.within import radius, radius_graph

__all__ = [
    "Graph",
    "Halo",
    "approximate_neighbors",
    "complete_graph",
    "fps",
    "grid_graph",
    "infer_num_nodes",
    "knn",
    "knn_graph",
    "knn_interpolate",
    "prepare",
    "radius",
    "radius_graph",
]
