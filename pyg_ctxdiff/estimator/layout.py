"""From the user's `X` and options to the points and their graph."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.utils.validation import check_array, check_non_negative

from pyg_ctxdiff._checks import check_choice, check_count, check_size
from pyg_ctxdiff.estimator.metrics import METRICS, is_mostly_empty
from pyg_ctxdiff.estimator.mistakes import check_are_affinities
from pyg_ctxdiff.estimator.points import (
    Points,
    entries_per_row,
    find_points,
    fingerprints,
    magnitude,
)
from pyg_ctxdiff.estimator.space import Space, build_graph
from pyg_ctxdiff.exceptions import warn_unused


def read_rows(X: Any, precomputed: bool, estimator: Any = None) -> Any:
    """A copy of `X`: an array, or sparse rows with sorted columns and no stored zeros."""
    if np.ma.is_masked(X):
        raise ValueError("'X' is a masked array; fill or impute its masked entries first")
    read = partial(check_array, X, "csr", copy=True, estimator=estimator, input_name="X")
    rows = read(dtype=[np.float32, np.float64])
    if magnitude(rows) >= 2**24:  # Integers, such as timestamps, that float32 would round.
        rows = read(dtype=[np.float64, np.float32])
    if issparse(rows) or precomputed:
        rows = csr_array(rows)
        rows.sum_duplicates()
        rows.eliminate_zeros()
    if precomputed:
        check_non_negative(rows, "a precomputed affinity")
    return rows


@dataclass(frozen=True)
class Layout:
    """The options of `ContextDiffusionClassifier` that concern its features and their graph."""

    affinity: str = "knn"
    n_neighbors: int = 10
    metric: str = "auto"
    wide_neighbors: int | str | None = "auto"
    feature_weight: float | None = None
    align: bool = True

    @property
    def precomputed(self) -> bool:
        return check_choice("affinity", self.affinity, ("knn", "precomputed")) != "knn"

    def points(self, rows: Any, counted: np.ndarray) -> Points:
        """The distinct ones of the `counted` rows."""
        if self.precomputed:
            return find_points(np.arange(rows.shape[0]), counted)
        if self._metric(rows) == "cosine":
            counted = counted & (entries_per_row(rows) > 0)
        return find_points(fingerprints(rows), counted)

    def graph(
        self, rows: Any, points: Points, codes: np.ndarray, num_classes: int, device: Any
    ) -> tuple[Space | None, csr_array]:
        """The points' symmetric affinities. `codes` are their classes, or -1."""
        if self.precomputed:
            return None, self._own_graph(rows, points)
        k = min(max(self._scales()[0]), count := len(points.rows))
        check_size(f"the graph has {k:,} neighbours for each of {count:,} rows", 165 * k * count)
        distinct = rows if len(points.rows) == rows.shape[0] else rows[points.rows]
        options = self._metric(rows), *self._scales(), self.align, device
        return build_graph(distinct, codes, num_classes, *options)

    def _metric(self, rows: Any) -> str:
        metric = check_choice("metric", self.metric, ("auto", *METRICS))
        return "cosine" if metric == "auto" and is_mostly_empty(rows) else metric

    def _scales(self) -> tuple[tuple[int, ...], bool]:
        """The numbers of neighbours, and whether the data may decide against the second."""
        k, wide = check_count("n_neighbors", self.n_neighbors), self.wide_neighbors
        if wide is None or wide == "auto":
            return ((k, 30) if wide and k == 10 else (k,)), True
        return (k, check_count("wide_neighbors", wide, minimum=k + 1)), False

    def _own_graph(self, affinities: csr_array, points: Points) -> csr_array:
        if affinities.shape[0] != affinities.shape[1]:
            raise ValueError(f"a precomputed 'X' must be square (got shape {affinities.shape})")
        check_are_affinities(affinities)
        given = {f.name: getattr(self, f.name) != f.default for f in fields(self)[1:]}
        warn_unused("with affinity='precomputed'", **given)
        half = affinities[points.rows][:, points.rows] / 2
        graph = (half + half.T).tocoo()
        kept = graph.row != graph.col
        return csr_array((graph.data[kept], (graph.row[kept], graph.col[kept])), graph.shape)
