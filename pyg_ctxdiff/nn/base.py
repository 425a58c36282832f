"""What every layer shares: the choice between its two paths, and how it reads node values."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module, ModuleList, ReLU, Sequential
from torch_geometric.nn import BatchNorm, MessagePassing

from pyg_ctxdiff._checks import check_tensor, require_range
from pyg_ctxdiff.graph.points import LARGEST


class FusedMessagePassing(MessagePassing):
    """A layer that `message` and `edge_update` define, and that fused primitives compute.

    The `message` path runs when `fuse` is False, and whenever PyG needs to see the messages.
    """

    def __init__(self, fuse: bool, aggr: str = "sum") -> None:
        super().__init__(aggr=aggr, node_dim=0)
        self.fuse = fuse

    @property
    def _fused(self) -> bool:
        hooks = (
            self._propagate_forward_pre_hooks,
            self._propagate_forward_hooks,
            self._message_forward_pre_hooks,
            self._message_forward_hooks,
            self._aggregate_forward_pre_hooks,
            self._aggregate_forward_hooks,
            self._edge_update_forward_pre_hooks,
            self._edge_update_forward_hooks,
        )
        return self.fuse and not self.explain and not any(len(hook) for hook in hooks)

    def _refuse_edge_mask(self, edge_index: Any) -> None:
        """For layers that build edges of their own when they are given none."""
        if edge_index is None and self.explain:
            raise ValueError(
                f"{type(self).__name__} got no 'edge_index' for an edge mask to weigh; pass one, "
                "or set the layer's 'explain' to False before explaining the model"
            )


def ignore_edge_masks(*modules: Module | None) -> None:
    """Tell `Explainer` that these layers run on a graph of their own, which no mask would fit."""
    for layer in ModuleList(filter(None, modules)).modules():
        if isinstance(layer, MessagePassing):
            layer.explain = False


def as_matrix(name: str, values: Any) -> Tensor:
    """View float values `[N, *]` as `[N, channels]`, widening half precision to float32."""
    check_tensor(name, values)
    if not values.is_floating_point():
        raise TypeError(f"'{name}' must hold floating-point numbers (got {values.dtype})")
    if values.dim() == 0:
        raise ValueError(f"'{name}' must have at least one dimension (got a scalar)")
    return widen(values.reshape(values.size(0), math.prod(values.shape[1:])))


def check_features(
    name: str, x: Any, channels: int | None = None, device: torch.device | None = None
) -> Tensor:
    """Return finite float features `[N, channels]` as they are."""
    check_tensor(name, x, device)
    if not x.is_floating_point():
        raise TypeError(f"'{name}' must hold floating-point numbers (got {x.dtype})")
    if x.dim() != 2 or channels not in (None, x.size(1)):
        wanted = "channels" if channels is None else channels
        raise ValueError(f"'{name}' must have shape [N, {wanted}] (got {list(x.shape)})")
    limit = LARGEST if x.dtype == torch.float64 else 1e15  # Sums of squares must not overflow.
    message = f"'{name}' has a NaN or infinite value in row {{}}, or one beyond {limit:g}"
    return require_range(x, -limit, message, limit)


def weight_dtype(module: Module, default: Tensor) -> torch.dtype:
    for parameter in module.parameters():  # torch 2.8 cannot compile `next` with a default.
        return parameter.dtype
    return default.dtype


def check_dtype(name: str, x: Tensor, module: Module) -> None:
    """Refuse features that the module's weights cannot multiply."""
    dtype = weight_dtype(module, x)
    cast = torch.is_autocast_enabled(x.device.type) and torch.float64 not in (dtype, x.dtype)
    if x.dtype != dtype and not cast:
        raise TypeError(f"'{name}' is {x.dtype}, but the weights are {dtype}; convert one of them")


def dense_block(in_channels: int, out_channels: int) -> Sequential:
    """A linear layer, batch normalisation and ReLU."""
    norm = BatchNorm(out_channels, allow_single_element=True)
    return Sequential(Linear(in_channels, out_channels, bias=False), norm, ReLU(inplace=True))


def widen(values: Tensor) -> Tensor:
    return values if values.dtype == torch.float64 else values.float()


def normalize_rows(values: Tensor) -> Tensor:
    """Scale non-negative rows to sum to 1. Rows of zeros stay."""
    total = values.sum(1, keepdim=True)
    return values / torch.where(total > 0, total, 1)


def bound(values: Tensor, low: float | Tensor, high: float | Tensor) -> Tensor:
    """`clamp`, for values that may sit exactly on a bound. There they keep their whole gradient,
    of which `clamp` passes all, half or none, depending on the version of torch."""
    if not values.requires_grad:
        return values.clamp(low, high)  # type: ignore[arg-type]
    return torch.where(values < low, low, torch.where(values > high, high, values))


def safe_sqrt(values: Tensor) -> Tensor:
    """The square root, with a gradient of 0 in place of NaN at 0."""
    positive = values > 0
    return torch.where(positive, values, 1).sqrt() * positive
