"""The width σ of a diffusivity: checking it, and that a fixed one suits the values."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_ctxdiff._checks import check_positive
from pyg_ctxdiff._foreign import is_transformed
from pyg_ctxdiff._waits import when_read
from pyg_ctxdiff.exceptions import InputWarning, warn
from pyg_ctxdiff.graph import Graph

_SAMPLE = 256
_CLOSED = 1e-4  # A mean similarity below this moves next to nothing.


def check_sigma(sigma: Any) -> float | str:
    if isinstance(sigma, str):
        if sigma not in ("auto", "robust"):
            raise ValueError(f"'sigma' must be a number, 'auto' or 'robust' (got {sigma!r})")
        return sigma
    if not 1e-15 <= check_positive("sigma", sigma) <= 1e15:
        raise ValueError(f"'sigma' must lie between 1e-15 and 1e15 (got {sigma}); rescale 'f'")
    return float(sigma)


def warn_if_closed(f: Tensor, graph: Graph, sigma: float | Tensor) -> None:
    """Look at a sample of the edges, and warn if a fixed σ closes them."""
    if torch.compiler.is_compiling() or is_transformed():
        return

    def judge(ends: np.ndarray, sqdist: np.ndarray, width: Any = sigma) -> None:
        logits = sqdist[ends[0] != ends[1]].astype(float).clip(max=1e200) / -(float(width) ** 2)
        if np.exp(logits).sum() < _CLOSED * len(logits):
            warn(
                f"'sigma' = {float(width):.3g} closes the edges, since 'f' differs far more across "
                "them, so next to nothing diffuses; use sigma='auto', or a larger number",
                InputWarning,
            )

    if graph.num_edges:
        ends = graph.edge_index[:, :: -(-graph.num_edges // _SAMPLE)].contiguous()
        sqdist = torch.sub(*f.detach()[ends]).square_().sum(1)
        when_read(judge, ends, sqdist, *([sigma] if isinstance(sigma, Tensor) else []))
