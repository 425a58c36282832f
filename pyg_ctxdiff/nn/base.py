"""What every layer shares: the choice between its two paths, and how it reads node values."""

import math
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from pyg_ctxdiff._checks import check_tensor


class FusedMessagePassing(MessagePassing):
    """A layer that `message` and `edge_update` define, and that fused primitives compute.

    The `message` path runs when `fuse` is False, and whenever PyG needs to see the messages.
    """

    def __init__(self, fuse: bool) -> None:
        super().__init__(aggr="sum", node_dim=0)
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


def as_matrix(name: str, values: Any) -> Tensor:
    """View float values `[N, *]` as `[N, channels]`, widening half precision to float32."""
    check_tensor(name, values)
    if not values.is_floating_point():
        raise TypeError(f"'{name}' must hold floating-point numbers (got {values.dtype})")
    if values.dim() == 0:
        raise ValueError(f"'{name}' must have at least one dimension (got a scalar)")
    return widen(values.reshape(values.size(0), math.prod(values.shape[1:])))


def widen(values: Tensor) -> Tensor:
    return values if values.dtype == torch.float64 else values.float()


def safe_sqrt(values: Tensor) -> Tensor:
    """The square root, with a gradient of 0 in place of NaN at 0."""
    positive = values > 0
    return torch.where(positive, values, 1).sqrt() * positive
