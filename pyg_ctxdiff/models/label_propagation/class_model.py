"""The fitted model of the features, which also scores rows that were not in the graph."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_ctxdiff._checks import check_edge_values, check_integers, check_tensor
from pyg_ctxdiff._features import check_evidence
from pyg_ctxdiff.models.label_propagation.projection import Projection
from pyg_ctxdiff.nn.numerics import normalize_rows

_BLOCK = 1 << 21  # The most kernel values at once.


class ClassModel:
    """What `ContextLabelPropagation` learned from `x`. Call it to score new rows.

    Get one as `solve(..., x=x).class_model`, or from another one's `state_dict()`.
    """

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        self._state = dict(state)

    def state_dict(self) -> dict[str, Tensor]:
        """All that it consists of, as tensors."""
        return dict(self._state)

    @torch.no_grad()
    def __call__(
        self, x: Tensor, edge_index: Tensor, edge_weight: Tensor, scores: Tensor
    ) -> Tensor:
        """Score new rows by their features and by their neighbours in the graph.

        Args:
            x: The new rows' features `[M, F]`.
            edge_index: Edges `[2, E]` from nodes of the graph to new rows, as `graph.knn` gives.
            edge_weight: Their weights `[E]`, as `KNNAffinity.weigh` gives.
            scores: The scores of the graph's nodes `[N, C]`.

        Returns:
            Scores `[M, C]`, in rows that sum to 1.
        """
        state, smooth = self._state, self._state["smooth"]
        x = check_evidence("x", x, smooth)
        check_tensor("scores", scores, smooth.device)
        if x.size(1) != state["width"] or scores.shape != (len(smooth), int(state["num_classes"])):
            raise ValueError(
                "'x' and 'scores' must be as wide as those that the model was fitted to"
            )
        mean = _mean_over_neighbors(edge_index, edge_weight, len(x), smooth)
        with torch.autocast(smooth.device.type, enabled=False):
            return self._score(x, mean, scores)

    def _score(self, x: Tensor, mean: Tensor, scores: Tensor) -> Tensor:
        state = self._state
        own = Projection(*(state[name] for name in Projection._fields))(x)
        z = normalize(own.lerp(mean @ state["smooth"], state["smoothing"]))
        votes = normalize_rows(mean @ scores[:, state["classes"]].to(z.dtype))
        logits = z @ state["weight"] + state["offset"] + state["vote_weight"] * votes
        logits += kernel_sum(z, state["anchors"], state["gamma"], state["coefficients"])
        out = scores.new_zeros(len(x), scores.size(1))
        out[:, state["classes"]] = blend(votes, softmax(logits), state["trust"]).to(out.dtype)
        return out


def kernel_sum(z: Tensor, anchors: Tensor, gamma: Tensor | float, coefficients: Tensor) -> Tensor:
    """Σ_a exp(γ (z · a − 1)) coefficients_a."""
    parts = z.split(max(_BLOCK // max(len(anchors), 1), 1))
    return torch.cat([kernel(part, anchors, gamma) @ coefficients for part in parts])


def kernel(z: Tensor, anchors: Tensor, gamma: Tensor | float) -> Tensor:
    return (z @ anchors.T).sub_(1).mul_(gamma).exp_()


def softmax(logits: Tensor) -> Tensor:
    """With no subnormal results, which are slow."""
    odds = (logits - logits.amax(1, keepdim=True)).clamp_(min=-30).exp_()
    return odds.div_(odds.sum(1, keepdim=True))


def blend(flow: Tensor, features: Tensor, trust: Tensor | float) -> Tensor:
    """Where no label reaches, the flow counts as undecided."""
    return flow.where(flow.any(1, keepdim=True), 1 / flow.size(1)).lerp_(features, trust)


def _mean_over_neighbors(edge_index: Any, edge_weight: Any, count: int, nodes: Tensor) -> Tensor:
    edges = check_integers("edge_index", edge_index, nodes.device)
    if edges.dim() != 2 or len(edges) != 2:
        raise ValueError(f"'edge_index' must have shape [2, E] (got {list(edges.shape)})")
    if ((edges < 0) | (edges >= edges.new_tensor([[len(nodes)], [count]]))).any():
        raise ValueError(f"'edge_index' must run from {len(nodes)} nodes to {count} new rows")
    weight = check_edge_values("edge_weight", edge_weight, nodes, edges.size(1))
    total = weight.new_zeros(count).index_add_(0, edges[1], weight)[edges[1]]
    weight = weight / total.where(total > 0, 1)
    return torch.sparse_coo_tensor(
        edges.flip(0), weight, (count, len(nodes)), check_invariants=False
    )
