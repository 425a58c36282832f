"""An edge label has two channels: how far its ends are of one class, and of different ones."""

from typing import Any

from torch import Tensor

from pyg_ctxdiff._checks import check_tensor, require_range
from pyg_ctxdiff.graph import Graph


def check_edge_labels(edge_attr: Any, graph: Graph, like: Tensor) -> Tensor:
    """Return finite, non-negative labels `[E, 2]`, with the dtype of `like`."""
    check_tensor("edge_attr", edge_attr, like.device)
    if edge_attr.shape != (graph.num_edges, 2):
        raise ValueError(
            f"'edge_attr' must have shape [{graph.num_edges}, 2] (got {list(edge_attr.shape)})"
        )
    message = "'edge_attr' has a negative, NaN or infinite value at edge {}"
    return require_range(edge_attr.to(like.dtype), 0, message)
