"""Layers that run on edges of their own, which an `Explainer`'s edge mask would not fit."""

from typing import Any

from torch.nn import Module, ModuleList
from torch_geometric.nn import MessagePassing


def ignore_edge_masks(*modules: Module | None) -> None:
    for layer in ModuleList(filter(None, modules)).modules():
        if isinstance(layer, MessagePassing):
            layer.explain = False


def refuse_edge_mask(layer: MessagePassing, edge_index: Any) -> None:
    """For a layer that builds its edges only when it is given none."""
    if edge_index is None and layer.explain:
        raise ValueError(
            f"{type(layer).__name__} got no 'edge_index' for an edge mask to weigh; pass one, "
            "or set the layer's 'explain' to False before explaining the model"
        )
