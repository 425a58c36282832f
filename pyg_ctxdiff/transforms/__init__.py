"""Transforms that put a graph on a `Data`."""

from pyg_ctxdiff.transforms.knn_affinity_graph import KNNAffinityGraph

__all__ = ["KNNAffinityGraph"]
