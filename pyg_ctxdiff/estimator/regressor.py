import warnings
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.stats import rankdata
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_consistent_length, validate_data

from pyg_ctxdiff.estimator.base import GraphEstimator
from pyg_ctxdiff.estimator.layout import Layout
from pyg_ctxdiff.estimator.numbers.blend import NumberModel
from pyg_ctxdiff.estimator.numbers.inputs import View, read_numbers
from pyg_ctxdiff.estimator.points import as_tensor
from pyg_ctxdiff.estimator.request import Request
from pyg_ctxdiff.estimator.rows import as_container, read_rows
from pyg_ctxdiff.estimator.scoring import Scorer
from pyg_ctxdiff.estimator.solver import Solver
from pyg_ctxdiff.exceptions import UnreachedWarning
from pyg_ctxdiff.models import ContextInterpolation


class ContextDiffusionRegressor(RegressorMixin, GraphEstimator):
    """Predict a number for all rows of `X` from a few, with `ContextInterpolation` on their graph.

    It reads and joins the rows as `ContextDiffusionClassifier` does. The values from the graph are
    blended with those of a Gaussian process and of trees on the features, by how well each
    predicts labels that it did not see. Memory is linear in the size of `X`.

    Mark unlabelled rows of `y` with NaN or `None`; -1 is a number like any other. `y` may have
    several columns, each with its own gaps. A call that fails leaves the estimator as it was.

    Args:
        n_neighbors: The k of the graph, and of predictions for new rows.
        affinity: `"knn"`, or `"precomputed"` if `X` is your own graph. Then only the graph counts.
        metric: As for `ContextDiffusionClassifier`.
        diffusivity: As for `ContextInterpolation`.
        device: Where the search and the interpolation run. The other models run on the CPU.

    Attributes:
        transduction_: The number of each row of `X`, in the shape of `y`. A given one stays.
        shares_: What the graph, the process and the trees count for `[3]`, or `[columns, 3]`.
        graph_: The symmetric affinities that were used, as a sparse `[n_samples, n_samples]`.
        metric_: The metric that was used.

    Example:
        >>> X = [[0.0], [1.0], [2.0], [3.0], [4.0], [5.0], [6.0]]
        >>> model = ContextDiffusionRegressor(2).fit(X, [0, None, 20, None, 40, None, 60])
        >>> model.transduction_.round(-1).tolist()
        [0.0, 10.0, 20.0, 30.0, 40.0, 50.0, 60.0]
    """

    _not_stored = ("_kept_scorer",)
    _kept_scorer: Scorer | None

    def __init__(
        self,
        n_neighbors: int = 10,
        *,
        affinity: str = "knn",
        metric: str = "auto",
        diffusivity: str | None = "plain",
        device: str | torch.device = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.affinity = affinity
        self.metric = metric
        self.diffusivity = diffusivity
        self.device = device

    def fit(self, X: Any, y: Any) -> "ContextDiffusionRegressor":
        """Fill in the NaN of `y`, which is `[N]` or `[N, columns]`."""
        layout = Layout(self.affinity, self.n_neighbors, self.metric)
        model = ContextInterpolation(self.diffusivity)
        (rows, schema), given = read_rows(X, layout.precomputed, self), read_numbers(y)
        check_consistent_length(rows, given)
        columns = given.reshape(len(given), -1)
        if np.isnan(columns).all(0).any():
            raise ValueError("'y' marks no row as labelled" + " in a column" * (given.ndim > 1))
        with self._all_or_nothing() as draft:
            validate_data(draft, as_container(X), skip_check_array=True)
            coded = None if schema is None else schema.coded
            placed = layout.place(rows, coded, _as_classes(columns), 1, self.device)
            draft._schema, (draft._points, draft._space, draft._graph, _) = schema, placed
            draft._fit_models(rows, columns, model)
            draft.shares_ = np.reshape([m.shares for m in draft._models], (*given.shape[1:], 3))
            found = draft._predict(rows, draft._points.of_row)
            draft.transduction_ = np.where(np.isnan(given), found, given)
        return self

    def fit_predict(self, X: Any, y: Any) -> np.ndarray:
        """Fit, and return `transduction_`."""
        return self.fit(X, y).transduction_

    def predict(self, X: Any) -> np.ndarray:
        """The numbers of new rows. A copy of a fitted row gets what an unlabelled copy got."""
        rows = self._new_rows(X)
        return self._predict(rows, self._scorer().find(rows))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of `predict` on the labelled rows of `y`, averaged over its columns."""
        found, given = (v.reshape(len(v), -1) for v in (self.predict(X), read_numbers(y)))
        check_consistent_length(found, given, sample_weight)
        weight = np.ones(len(given)) if sample_weight is None else np.asarray(sample_weight)
        columns = zip(given.T, found.T, ~np.isnan(given.T), strict=True)
        return float(
            np.mean([r2_score(a[k], b[k], sample_weight=weight[k]) for a, b, k in columns])
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        tags.input_tags.allow_nan = tags.input_tags.string = self.affinity != "precomputed"
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.affinity == "precomputed"
        tags.regressor_tags.poor_score = tags.input_tags.pairwise  # On the checks' linear kernel.
        return tags

    def _fit_models(self, rows: Any, columns: np.ndarray, model: ContextInterpolation) -> None:
        points, space = self._points, self._space
        of_points = rows[points.rows]
        self._view = None if space is None else View.fit(space, of_points)
        on = Solver(self._graph, None, np.float32, self.device)
        interpolate, self._models, self._kept_scorer = partial(_interpolate, model, on), [], None
        for column in columns.T:
            known = ~np.isnan(column) & (points.of_row >= 0)
            if not known.any():
                raise ValueError("'y' labels only rows that are empty")
            labelled, place, copies = np.unique(
                points.of_row[known], return_inverse=True, return_counts=True
            )
            y = np.bincount(place, column[known] / copies[place])
            x = None if self._view is None else self._view(of_points[labelled])
            order = np.arange(len(y)) if x is None else View.order(x)
            by_column = self._view is not None and self._view.by_column
            labels = None if x is None else x[order], labelled[order], y[order], copies[order]
            self._models.append(NumberModel.fit(*labels, interpolate, by_column))

    def _scorer(self) -> Scorer:
        if self._kept_scorer is None or self._kept_scorer.device != self.device:
            on_graph = np.column_stack([model.on_graph for model in self._models])
            self._kept_scorer = Scorer(self._space, self._points, on_graph, [], self.device)
        return self._kept_scorer

    def _predict(self, rows: Any, point: np.ndarray) -> np.ndarray:
        """A row that is no point takes its neighbours' mean from the graph."""
        scorer = self._scorer()
        on_graph = scorer.scores[point]
        if (new := point < 0).any():
            ties = scorer.place(rows[new])[1]
            on_graph[new] = ties @ scorer.scores / ties.sum(1).clip(min=1e-300)[:, None]
        x = None if self._view is None else self._view(rows)
        found = [model(x, own) for model, own in zip(self._models, on_graph.T, strict=True)]
        return np.column_stack(found).reshape(-1, *self.shares_.shape[:-1])


def _as_classes(columns: np.ndarray) -> Request:
    """The lowest, middle and highest third of each column. They show which columns of `X` count."""
    rank = rankdata(columns, axis=0, nan_policy="omit") - 0.5
    thirds = np.nan_to_num(3 * rank // (~np.isnan(columns)).sum(0), nan=-1).astype(np.int8)
    return Request(np.arange(columns.shape[1]), thirds, np.ones(len(columns)), None, {})


def _interpolate(
    model: ContextInterpolation, on: Solver, points: np.ndarray, values: np.ndarray
) -> np.ndarray:
    given = np.full(on.graph.num_nodes, np.nan, np.float32)
    given[points] = values
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnreachedWarning)  # The features speak for such rows.
        return model(as_tensor(given, on.device), on.graph, on.weight).cpu().numpy().astype(float)
