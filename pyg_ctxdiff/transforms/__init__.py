"""Transforms that put a graph on a `Data`."""

from pyg_ctxdiff.transforms.farthest_points import FarthestPoints
from pyg_ctxdiff.transforms.knn_affinity_graph import KNNAffinityGraph
from pyg_ctxdiff.transforms.radius_graph import RadiusGraph

__all__ = ["FarthestPoints", "KNNAffinityGraph", "RadiusGraph"]
