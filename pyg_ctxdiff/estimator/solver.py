"""Label propagation on the fitted points, again and again."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pyg_ctxdiff.estimator.points import Points, as_edges, as_tensor, pool_labels
from pyg_ctxdiff.estimator.space import Space
from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.models import ContextLabelPropagation, PropagationResult


class Request(NamedTuple):
    """All that one propagation depends on, beside the graph. Stored estimators hold these fields.

    Attributes:
        codes: Each row's place among the `classes` `[N]`, or −1 if it has no label.
        weight: Each row's weight `[N]`.
        prior: The sizes of the classes, if they are known.
        options: The arguments of `ContextLabelPropagation`.
    """

    classes: np.ndarray
    codes: np.ndarray
    weight: np.ndarray
    prior: Any
    options: dict[str, Any]

    @property
    def given(self) -> np.ndarray:
        """The rows whose label counts."""
        return (self.codes >= 0) & (self.weight > 0)

    def pooled(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        if len(self.classes) == 0:
            return np.zeros((len(points.rows), 0), np.float32), np.ones(len(points.rows))
        return pool_labels(points, self.codes, self.weight, len(self.classes))

    def codes_of(self, points: Points) -> np.ndarray:
        """Each point's commonest label, or −1."""
        labels = self.pooled(points)[0]
        return np.where(labels.any(1), labels.argmax(1) if labels.size else 0, -1)


class Solver:
    """The points' graph and features as tensors. It is never pickled."""

    def __init__(self, graph: csr_array, space: Space | None, dtype: Any, device: Any) -> None:
        edge_index, self.weight = as_edges(graph.astype(dtype), device)
        self.graph, self.device = prepare(edge_index, graph.shape[0]), device
        self.x = None if space is None else as_tensor(space.points, device)

    def solve(
        self, request: Request, points: Points, init: PropagationResult | None = None
    ) -> PropagationResult:
        """An `init` from this solver brings its prepared graph and features along."""
        labels, label_weight = request.pooled(points)
        on = {"edge_index": self.graph, "edge_weight": self.weight, "x": self.x}
        return ContextLabelPropagation(**request.options).solve(
            as_tensor(labels, self.device),
            num_classes=len(request.classes),
            class_prior=request.prior,
            label_weight=as_tensor(label_weight, self.device),
            quiet=True,
            **(on if init is None else {"init": init}),
        )


def is_by_class(prior: Any) -> bool:
    return isinstance(prior, Mapping) or hasattr(prior, "to_dict")  # Or a pandas Series.


def read_prior(prior: Any, classes: np.ndarray) -> Any:
    """The sizes in the order of the classes."""
    if not is_by_class(prior):
        return copy.deepcopy(prior)  # The caller may change theirs.
    if missing := [label for label in classes.tolist() if label not in prior]:
        raise ValueError(f"'class_prior' has no size for the classes {missing}")
    return [prior[label] for label in classes.tolist()]
