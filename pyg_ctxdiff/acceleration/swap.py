"""Giving a model's layers our subclasses, and telling what came of it."""

from typing import TypeVar

from torch.nn import Module
from torch_geometric.nn import MessagePassing

from pyg_ctxdiff.acceleration import attention, edge_conv, sums
from pyg_ctxdiff.acceleration.base import ON_KERNELS, Accelerated
from pyg_ctxdiff.nn import FusedMessagePassing

_Model = TypeVar("_Model", bound=Module)
_OURS = {
    kind.plain: kind
    for kind in (
        *(sums.GCNConv, sums.SAGEConv, sums.GraphConv, sums.GINConv, sums.APPNP, sums.SGConv),
        *(attention.GATConv, attention.GATv2Conv, attention.TransformerConv, edge_conv.EdgeConv),
    )
}


def accelerate(model: _Model) -> _Model:
    """Put the PyG layers in a model on our kernels, in place, and return the model.

    It takes `GCNConv`, `SAGEConv`, `GraphConv`, `GINConv`, `GATConv`, `GATv2Conv`,
    `TransformerConv`, `EdgeConv`, `APPNP` and `SGConv`, but no subclass of them. Outputs and
    gradients stay the same up to rounding, and so do the parameters and the `state_dict`.

    Each call runs PyG's own code wherever the kernels could not do the same, or would be slower.
    `acceleration.report` says where that happened. An `edge_index` is sorted once for all layers,
    and the result is kept for as long as that tensor lives and holds the same edges.

    Example:
        >>> from torch_geometric.nn import GCN
        >>> model = accelerate(GCN(16, 16, num_layers=2))
    """
    for layer in _layers(model).values():
        if (kind := _OURS.get(type(layer))) is not None:
            kind.adopt(layer)
    return model


def report(model: Module) -> dict[str, str]:
    """For each message-passing layer by name: `"accelerated"`, or what its last call left and why.

    Example:
        >>> from torch_geometric.nn import ChebConv
        >>> report(accelerate(ChebConv(4, 4, K=2)))
        {'': 'left to PyG: there is no kernel for ChebConv'}
    """
    return {name: _status(layer) for name, layer in _layers(model).items()}


def _layers(model: Module) -> dict[str, MessagePassing]:
    if not isinstance(model, Module):
        raise TypeError(f"'model' must be a torch.nn.Module (got {type(model).__name__})")
    return {name: m for name, m in model.named_modules() if isinstance(m, MessagePassing)}


def _status(layer: MessagePassing) -> str:
    if isinstance(layer, Accelerated):
        return layer.last_call
    if isinstance(layer, FusedMessagePassing):
        return ON_KERNELS if layer.uses_kernels else "left to PyG: it needs its messages"
    if type(layer) in _OURS:
        return "left to PyG: accelerate has not been called on it"
    if bases := [kind.__name__ for kind in _OURS if isinstance(layer, kind)]:
        return f"left to PyG: a subclass of {bases[0]} may compute something else"
    return f"left to PyG: there is no kernel for {type(layer).__name__}"
