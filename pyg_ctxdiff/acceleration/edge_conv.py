"""`EdgeConv`, as far as its network can be seen through."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch.nn import Dropout, Identity, LeakyReLU, ReLU, Sequential
from torch.nn.functional import dropout, linear
from torch.nn.parameter import UninitializedParameter

from pyg_ctxdiff import ops
from pyg_ctxdiff._features import widen
from pyg_ctxdiff.acceleration.base import Accelerated, Left, is_stock, pair
from pyg_ctxdiff.graph.derived import degrees

Step = Callable[[Tensor], Tensor]


class EdgeConv(Accelerated, pyg.EdgeConv):
    """A first linear map of [x_i, x_j − x_i] is a_i + b_j, for two maps of the nodes.

    A rising function commutes with the maximum. So one or two layers with ReLUs hold nothing on
    the edges. Any other network runs on them from its second step on.
    """

    def fused_propagate(self, edge_index: Any, size: Any, x: Any) -> Tensor:
        source, target = pair(x)
        self.check(edge_index, self.width(source))
        first, *rest = _steps(self.nn) or [None]
        if not _is_linear(first) or target is None or source.shape[1:] != target.shape[1:]:
            raise Left("its network does not start with a plain linear layer")
        if source.dim() != 2 or first.weight.size(1) != 2 * source.size(1):
            raise Left("its network does not fit the features")
        edges, (own, apart) = self.edges(edge_index, size, source, target), first.weight.chunk(2, 1)
        dtype = linear(source[:0], apart).dtype  # That which autocast gives.
        with torch.autocast(source.device.type, enabled=False):  # These two nearly cancel.
            a = edges.padded(linear(widen(target), widen(own) - widen(apart)))
            b = edges.padded(linear(widen(source), widen(apart)))
        a = a if first.bias is None else a + first.bias
        graph, last = edges.graph, [rest.pop()] if rest and _slope(rest[-1]) is not None else []

        if self.aggregation == "max" and not rest:
            out = a + ops.neighbor_max(b, graph)
        elif self.aggregation == "max" and _is_a_layer(rest):
            out = ops.neighbor_layer_max(a, b, rest[1].weight, graph, _slope(rest[0]))  # type: ignore[arg-type]
            out = out if rest[1].bias is None else out + rest[1].bias.to(out.dtype)
        else:
            j, i = graph.edge_index
            messages = _apply(rest + last, (a.index_select(0, i) + b.index_select(0, j)).to(dtype))
            return self.aggregate(messages, i, dim_size=edges.num_targets)
        return edges.cut(_apply(last, out.to(dtype)).masked_fill(degrees(graph)[:, None] == 0, 0))

    def width(self, source: Tensor) -> int:
        """Its network is seldom narrower, however few the features are."""
        return max(2 * source.shape[1:].numel(), 32)


def _steps(network: Any) -> list[Any]:
    """What it does in turn. A part that cannot be taken apart is one step."""
    if is_stock(network, Sequential):
        return [step for part in network for step in _steps(part)]
    if is_stock(network, pyg.MLP):
        parts = []
        for number, (lin, p) in enumerate(zip(network.lins, network.dropout, strict=True)):
            inner = [network.act, network.norms[number]] if number < len(network.norms) else []
            parts += [lin, *(inner if network.act_first else inner[::-1])]
            parts += [partial(dropout, p=p)] if p and network.training else []
        return [step for part in parts if part is not None for step in _steps(part)]
    is_idle = is_stock(network, Dropout) and not (network.p and network.training)
    return [] if is_idle or is_stock(network, Identity) else [network]


def _apply(steps: list[Step], values: Tensor) -> Tensor:
    return reduce(lambda values, step: step(values), steps, values)


def _is_linear(step: Any) -> bool:
    is_plain = is_stock(step, torch.nn.Linear, pyg.Linear)
    return is_plain and not isinstance(step.weight, UninitializedParameter)


def _is_a_layer(steps: list[Any]) -> bool:
    return len(steps) == 2 and _slope(steps[0]) is not None and _is_linear(steps[1])


def _slope(step: Any) -> float | None:
    """That of a ReLU, leaky or not, below 0."""
    if not is_stock(step, ReLU, LeakyReLU):
        return None
    slope = getattr(step, "negative_slope", 0.0)
    return slope if slope >= 0 else None
