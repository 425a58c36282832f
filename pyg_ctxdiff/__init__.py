"""Learning by diffusion on graphs, for PyTorch Geometric."""

from pyg_ctxdiff import _pyg, distributed, episodes, graph, models, nn, transforms  # noqa: F401

__version__ = "0.1.0"
__all__ = ["distributed", "episodes", "graph", "models", "nn", "transforms"]
