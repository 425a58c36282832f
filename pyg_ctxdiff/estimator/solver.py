"""Label propagation on the fitted points, again and again."""

from typing import Any

from scipy.sparse import csr_array

from pyg_ctxdiff.estimator.points import Points, as_edges, as_tensor
from pyg_ctxdiff.estimator.request import Request
from pyg_ctxdiff.estimator.space import Space
from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.models import ContextLabelPropagation, PropagationResult, TagResult

Result = PropagationResult | TagResult


class Solver:
    """The points' graph and features as tensors. It is never pickled."""

    def __init__(self, graph: csr_array, space: Space | None, dtype: Any, device: Any) -> None:
        edge_index, self.weight = as_edges(graph.astype(dtype), device)
        self.graph, self.device = prepare(edge_index, graph.shape[0]), device
        self.x = None if space is None else space.on(device)

    def solve(self, request: Request, points: Points, init: Result | None = None) -> Result:
        """An `init` from this solver brings its prepared graph and features along."""
        (labels, label_weight), guesses = request.pooled(points), request.pooled_guesses(points)
        on = {"edge_index": self.graph, "edge_weight": self.weight, "x": self.x}
        return ContextLabelPropagation(**request.options, multilabel=request.is_tags).solve(
            as_tensor(labels, self.device),
            num_classes=len(request.classes),
            class_prior=request.prior,
            label_weight=as_tensor(label_weight, self.device),
            y_soft=None if guesses is None else as_tensor(guesses, self.device),
            quiet=True,
            **(on if init is None else {"init": init}),
        )


def parts_of(result: Result) -> list[PropagationResult]:
    return result.tags if isinstance(result, TagResult) else [result]
