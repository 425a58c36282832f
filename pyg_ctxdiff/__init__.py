"""Learning by diffusion on graphs, for PyTorch Geometric."""

from pyg_ctxdiff import (
    _pyg,  # noqa: F401
    acceleration,
    distributed,
    episodes,
    exceptions,
    graph,
    models,
    nn,
    ops,
    transforms,
)
from pyg_ctxdiff.acceleration import accelerate

__version__ = "0.2.0"
__all__ = [
    "accelerate",
    "acceleration",
    "distributed",
    "episodes",
    "exceptions",
    "graph",
    "models",
    "nn",
    "ops",
    "transforms",
]
