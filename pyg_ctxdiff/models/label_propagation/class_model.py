"""What scores rows that were not in the graph."""

from collections.abc import Iterator, Mapping
from typing import Any, get_type_hints

import torch
from torch import Tensor

from pyg_ctxdiff._checks import check_edge_values, check_integers, check_tensor
from pyg_ctxdiff._features import check_evidence
from pyg_ctxdiff.models.label_propagation.evidence import block_size
from pyg_ctxdiff.models.label_propagation.features import Lens, Views
from pyg_ctxdiff.models.label_propagation.readout.layers import Context, widen
from pyg_ctxdiff.models.label_propagation.readout.new_rows import NewRows, score_new
from pyg_ctxdiff.models.label_propagation.sources import OF_FEATURES
from pyg_ctxdiff.models.label_propagation.sources.means import Discriminant
from pyg_ctxdiff.nn.numerics import normalize_rows


class ClassModel:
    """What `ContextLabelPropagation` learned on one graph. Call it to score new rows.

    Get one as `solve(...).class_model`, or from another one's `state_dict()`. That holds its own
    copy of the trained weights that it needs, so its results stay when those are trained anew.
    """

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        if "context.gain" not in state:
            raise ValueError(
                "'state' is no state_dict() of a ClassModel of 0.2 or later; solve again"
            )
        self._state = state = dict(state)
        self._context = _restore(Context, "context", state)
        self._lens = _restore(Lens, "lens", state)
        found = {name: _restore(kind, name, state) for name, kind in OF_FEATURES.items()}
        self._sources = {name: source for name, source in found.items() if source is not None}
        self._discriminants = [_restore(Discriminant, name, state) for name in ("even", "mixed")]
        with torch.device("meta"):
            self._network = NewRows()
        weights = {name: state[f"network.{name}"] for name in self._network.state_dict()}
        self._network.requires_grad_(False).load_state_dict(weights, assign=True)

    def state_dict(self) -> dict[str, Tensor]:
        """All that it consists of, as tensors."""
        return dict(self._state)

    @torch.no_grad()
    def __call__(
        self, x: Tensor | None, edge_index: Tensor, edge_weight: Tensor, scores: Tensor
    ) -> Tensor:
        """Give new rows probabilities, from their features and their neighbours in the graph.

        Args:
            x: The new rows' features `[M, F]`. If the graph had none, they are not read, and with
                `None` the rows are those up to the last that has an edge.
            edge_index: Edges `[2, E]` from nodes of the graph to new rows, as `graph.knn` gives.
            edge_weight: Their weights `[E]`, as `KNNAffinity.weigh` gives.
            scores: The scores of the graph's nodes `[N, C]`.

        Returns:
            Probabilities `[M, C]`. A row is zero if neither its neighbours nor `x` say anything.
        """
        state, factor = self._state, self._state["factor"]
        check_tensor("scores", scores, factor.device)
        num_nodes, num_classes, width = state["shape"].tolist()
        x = None if x is None and self._lens is None else check_evidence("x", x, factor)
        if scores.shape != (num_nodes, num_classes) or (self._lens and x.size(1) != width):  # type: ignore[union-attr]
            raise ValueError(
                "'x' and 'scores' must be as wide as those that the model was fitted to"
            )
        count = None if x is None else len(x)
        mean = _mean_over_neighbors(edge_index, edge_weight, count, num_nodes, factor)
        with torch.autocast(factor.device.type, enabled=False):
            near = normalize_rows((mean @ scores.to(factor.dtype))[:, state["classes"]])
            # The read-out knows nothing of the factors that met a class prior.
            plain = normalize_rows(near / factor)
            if x is not None and self._lens is not None:
                views, _ = self._lens(x, lambda own: own.lerp(mean @ state["smoothed"], 0.5))
                p = normalize_rows(self._read(plain, views) * factor)
                p = near.lerp(p, state["feature_weight"])
            else:
                p = self._read(plain, None) * factor
        out = scores.new_zeros(len(p), num_classes)
        return out.index_copy_(1, state["classes"], normalize_rows(p).to(out.dtype))

    def _read(self, near: Tensor, views: Views | None) -> Tensor:
        out, step = torch.empty_like(near), block_size(near.size(1))
        for block in (slice(first, first + step) for first in range(0, len(near), step)):
            own = views and views.of(block)
            scores = {} if own is None else score_new(self._sources, own, near.size(1))
            out[block] = widen(
                *self._network(near[block], own, scores, self._discriminants, self._context)
            )
        return out


def flatten(parts: Mapping[str, Any]) -> Iterator[tuple[str, Tensor]]:
    """The tensors in nested mappings and named tuples, under dotted names."""
    for name, part in parts.items():
        if isinstance(part, Tensor):
            yield name, part
        else:
            inner = flatten(part if isinstance(part, Mapping) else part._asdict())
            yield from ((f"{name}.{key}", value) for key, value in inner)


def _restore(kind: Any, name: str, state: Mapping[str, Tensor]) -> Any:
    """The named tuple that `flatten` took apart, or None if it is absent."""
    if kind is Tensor:
        return state.get(name)
    hints = get_type_hints(kind)
    parts = [_restore(hints[field], f"{name}.{field}", state) for field in kind._fields]
    return None if parts[0] is None else kind(*parts)


def _mean_over_neighbors(
    edge_index: Any, edge_weight: Any, count: int | None, num_nodes: int, like: Tensor
) -> Tensor:
    edges = check_integers("edge_index", edge_index, like.device)
    if edges.dim() != 2 or len(edges) != 2:
        raise ValueError(f"'edge_index' must have shape [2, E] (got {list(edges.shape)})")
    if count is None:
        count = int(edges[1].max()) + 1 if edges.numel() else 0
    if ((edges < 0) | (edges >= edges.new_tensor([[num_nodes], [count]]))).any():
        raise ValueError(f"'edge_index' must run from {num_nodes} nodes to {count} new rows")
    weight = check_edge_values("edge_weight", edge_weight, like, edges.size(1))
    total = weight.new_zeros(count).index_add_(0, edges[1], weight)[edges[1]]
    weight = weight / total.where(total > 0, 1)
    return torch.sparse_coo_tensor(
        edges.flip(0), weight, (count, num_nodes), check_invariants=False
    )
