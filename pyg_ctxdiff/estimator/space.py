"""The points under their metric, and the graph on them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor

from pyg_ctxdiff.estimator.batches import find_shift, mixing
from pyg_ctxdiff.estimator.metrics import Metric, fit_metric
from pyg_ctxdiff.estimator.neighbors import Neighbors, search
from pyg_ctxdiff.estimator.points import as_dense, as_tensor
from pyg_ctxdiff.exceptions import InputWarning, warn

_ROWS_PER_CLASS = 60  # With fewer, a wider neighbourhood would reach into other classes.


@dataclass(frozen=True)
class Space:
    """What places a new row among the fitted points. Stored estimators hold these fields.

    Attributes:
        points: The fitted points, after the metric.
        scales: The numbers of neighbours whose affinities are averaged.
        shift: What was subtracted from the unlabelled rows, to lay them on the labelled ones.
    """

    metric: Metric
    points: Any
    scales: tuple[int, ...]
    shift: np.ndarray | None = None

    def neighbors(self, queries: Any, device: Any) -> Neighbors:
        """Of rows after the metric, or with None of the points themselves."""
        queries = None if queries is None else as_tensor(queries, device)
        points, angular = as_tensor(self.points, device), self.metric.name == "cosine"
        return search(points, queries, max(self.scales), angular)

    def place(self, X: Any, device: Any) -> tuple[Tensor, csr_array]:
        """New rows after the metric, and their affinities to the points."""
        rows = self.transform(X, device)
        return as_tensor(rows, device), self.neighbors(rows, device).affinities(self.scales)

    def transform(self, X: Any, device: Any) -> Any:
        """New rows after the metric.

        After a shift, a row counts as being from whichever of the two sets puts it nearer to one.
        """
        rows = self.metric(X)
        if self.shift is not None:
            moved = self.metric(as_dense(X) - self.shift)
            gaps = [replace(self, scales=(1,)).neighbors(r, device).sqdist for r in (rows, moved)]
            rows = np.where((gaps[1] < gaps[0]).numpy(), moved, rows)
        return rows


def build_graph(
    X: Any,
    codes: np.ndarray,
    num_classes: int,
    metric: str,
    scales: tuple[int, ...],
    optional: bool,
    align: bool,
    device: Any,
) -> tuple[Space, csr_array]:
    """Fit the metric to distinct rows, and return their symmetric affinities.

    `codes` are their classes, or -1. If `optional`, the scales after the first serve
    only where they suit the data.
    """

    def attempt(X: Any, shift: np.ndarray | None = None) -> tuple[Space, Neighbors]:
        fitted = fit_metric(X, metric, num_classes)
        roomy = "cosine" in fitted.name and X.shape[0] >= _ROWS_PER_CLASS * num_classes
        space = Space(fitted, fitted(X), scales if roomy or not optional else scales[:1], shift)
        return space, space.neighbors(None, device)

    space, neighbors = attempt(X)
    given, shift = codes >= 0, None
    mixed = mixing(neighbors, given) if align else 1
    if mixed < 0.5 and not space.metric.sparse and metric != "root":
        X = as_dense(X)
        shift = find_shift(as_tensor(X, device), codes, neighbors)
    if shift is not None:
        moved = attempt(X - shift * ~given[:, None], shift)
        after = mixing(moved[1], given)
        if after > min(0.7, 0.2 + 3 * mixed):  # Otherwise the labels just clump.
            (space, neighbors), mixed = moved, after
    affinities = neighbors.affinities(space.scales)
    if shift is not None and mixed < 0.1:
        message = (
            "The unlabelled rows lie apart from the labelled ones, and no one shift joins them"
        )
        warn(f"{message}; each is tied to its nearest labelled rows", InputWarning)
        affinities += _bridges(space, given, device)
    return space, (affinities + affinities.T) / 2


def _bridges(space: Space, given: np.ndarray, device: Any) -> csr_array:
    reference, query = np.flatnonzero(given), np.flatnonzero(~given)
    found = replace(space, points=space.points[reference]).neighbors(space.points[query], device)
    ties = found.affinities(space.scales).tocoo()
    return csr_array((ties.data, (query[ties.row], reference[ties.col])), (len(given),) * 2)
