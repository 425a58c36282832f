"""Transforms that put a graph on a `Data`, and that turn images into `Data` and back."""

from pyg_ctxdiff.transforms.farthest_points import FarthestPoints
from pyg_ctxdiff.transforms.images import from_image, to_image
from pyg_ctxdiff.transforms.knn_affinity_graph import KNNAffinityGraph
from pyg_ctxdiff.transforms.radius_graph import RadiusGraph

__all__ = ["FarthestPoints", "KNNAffinityGraph", "RadiusGraph", "from_image", "to_image"]
