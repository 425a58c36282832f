"""Learning by diffusion on graphs, for PyTorch Geometric."""

from pyg_ctxdiff import _pyg, distributed, episodes, exceptions, graph, models, nn, ops, transforms  # noqa: F401

__version__ = "0.2.0"
__all__ = ["distributed", "episodes", "exceptions", "graph", "models", "nn", "ops", "transforms"]
