"""PyG's own layers on our kernels."""

from pyg_ctxdiff.acceleration.swap import accelerate, report

__all__ = ["accelerate", "report"]
