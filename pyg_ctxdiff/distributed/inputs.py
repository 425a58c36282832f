"""Checks of a rank's share of the input. Call them within `checked_together`."""

from typing import Any

from torch import Tensor

from pyg_ctxdiff._checks import check_integers
from pyg_ctxdiff._features import check_points


def check_own_points(x: Any, settings: dict[str, Any]) -> Tensor:
    x = check_points("x", x).detach()
    settings["the dtype and width of 'x'"] = x.dtype, x.size(1)
    return x


def check_own_edges(edge_index: Any, num_nodes: int, like: Tensor) -> Tensor:
    edges = check_integers("edge_index", edge_index, like.device)
    if edges.dim() != 2 or len(edges) != 2:
        raise ValueError(f"'edge_index' must have shape [2, E] (got {list(edges.shape)})")
    if ((edges < 0) | (edges >= num_nodes)).any():
        raise ValueError(f"'edge_index' holds an index that is out of range for {num_nodes} nodes")
    return edges
