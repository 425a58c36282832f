from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    check_non_negative,
    validate_data,
)
from torch import Tensor

from pyg_ctxdiff import exceptions
from pyg_ctxdiff._checks import check_choice, check_count
from pyg_ctxdiff.estimator import targets
from pyg_ctxdiff.estimator.metrics import METRICS, is_mostly_empty
from pyg_ctxdiff.estimator.points import (
    Points,
    as_tensor,
    entries_per_row,
    find_points,
    fingerprints,
    look_up,
    magnitude,
    pool_labels,
)
from pyg_ctxdiff.estimator.space import build_graph
from pyg_ctxdiff.estimator.stored import VERSION, upgrade
from pyg_ctxdiff.exceptions import UnreachedWarning, warn, warn_unused
from pyg_ctxdiff.models import ClassModel, ContextLabelPropagation


class StoppedEarlyWarning(ConvergenceWarning, exceptions.ConvergenceWarning):
    """A filter on scikit-learn's category catches it, and so does one on ours."""


class ContextDiffusionClassifier(ClassifierMixin, BaseEstimator):
    """Label all rows of `X` from a few, with `ContextLabelPropagation` on their kNN graph.

    It chooses how to compare the rows, and uses the features as evidence beside the graph as far
    as that suits them. The label propagation guide has the rules. Sparse rows stay sparse, and
    repeated rows are one point. The cost is mostly that of `graph.knn`, in memory linear in `X`.

    Mark unlabelled rows of `y` with -1, `None`, NaN or `""`. Beside one of the latter three, -1 is
    a class. If `y` holds -1 and 1 and nothing else, those are two classes too, with a warning.

    Args:
        n_neighbors: The k of the graph, and of predictions for new rows.
        affinity: `"knn"`, or `"precomputed"` if `X` is your own graph: non-negative affinities
            `[N, N]`, which may be one-way. `predict` then takes those of new rows `[M, N]`.
        metric: `"auto"`, `"euclidean"`, `"cosine"`, `"centered_cosine"`, `"standardized"` or
            `"root"`.
        wide_neighbors: A second, larger k, whose affinities are averaged with the first's, or
            `None`. With `"auto"` it is 30 under the cosine metrics, if `n_neighbors` is left at
            10 and there are 60 rows a class.
        feature_weight: How much the features count, from 0 to 1. By default the data decides.
        align: If the unlabelled rows lie apart from 50 or more labelled ones, shift them back.
        diffusivity: `"smooth"`, `"plain"`, `"local_match"` or `None`.
        class_prior: Known class sizes or proportions: a mapping from class to size, or a sequence
            in the order of `classes_`.
        cosine: The same as `metric="cosine"`.
        tol: The solver's relative residual.
        max_iter: The most iterations of one solve.
        device: Where to compute.
        verbose: Show a progress bar.

    Attributes:
        classes_: The classes, sorted.
        transduction_: The class of each row of `X`. A row without one gets -1 if the classes are
            numbers (NaN if -1 is a class), and otherwise `None`.
        label_distributions_: The scores of each row `[n_samples, n_classes]`; zeros for no class.
        graph_: The symmetric affinities that were used, as a sparse `[n_samples, n_samples]`. Of
            repeated rows, only the first has edges.
        metric_: The metric that was used.
        n_neighbors_: The one or two numbers of neighbours that were used.
        feature_weight_: How much the features counted, from 0 to 1.
        shift_: What was subtracted from the unlabelled rows `[n_features]`, or `None`.
        X_: The training rows.
        n_iter_: The solver's iterations, over all its solves; 1 if there was nothing to solve.

    Example:
        >>> X = [[0.0], [0.1], [0.2], [5.0], [5.1], [5.2]]
        >>> model = ContextDiffusionClassifier(2).fit(X, ["a", None, None, None, None, "b"])
        >>> model.transduction_.tolist()
        ['a', 'a', 'a', 'b', 'b', 'b']
        >>> model.predict([[4.0]]).tolist()
        ['b']
    """

    def __init__(
        self,
        n_neighbors: int = 10,
        *,
        affinity: str = "knn",
        metric: str = "auto",
        wide_neighbors: int | str | None = "auto",
        feature_weight: float | None = None,
        align: bool = True,
        diffusivity: str | None = "smooth",
        class_prior: Any = None,
        cosine: bool = False,
        tol: float = 1e-2,
        max_iter: int = 10_000,
        device: str | torch.device = "cpu",
        verbose: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.affinity = affinity
        self.metric = metric
        self.wide_neighbors = wide_neighbors
        self.feature_weight = feature_weight
        self.align = align
        self.diffusivity = diffusivity
        self.class_prior = class_prior
        self.cosine = cosine
        self.tol = tol
        self.max_iter = max_iter
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "ContextDiffusionClassifier":
        """Propagate the labels in `y` over the rows of `X`.

        A weight counts as so many copies of its row. It sets what a label counts for beside the
        others of its class. A row of weight 0 takes no part, and is labelled as a new row is.
        """
        options: dict[str, Any] = {
            "tol": self.tol,
            "max_iter": self.max_iter,
            "progress": self.verbose,
        }
        model = ContextLabelPropagation(
            self.diffusivity, feature_weight=self.feature_weight, **options
        )
        precomputed = check_choice("affinity", self.affinity, ("knn", "precomputed")) != "knn"
        rows = self._check(X, precomputed)
        classes, codes = targets.encode(y)
        check_consistent_length(rows, codes)
        weight, prior = _read_weight(sample_weight, len(codes)), self._prior(classes)

        if precomputed:
            space, points = None, find_points(np.arange(len(codes)), weight > 0)
        else:
            metric = self._metric(rows)
            counted = (weight > 0) & ((entries_per_row(rows) > 0) | (metric != "cosine"))
            points = find_points(fingerprints(rows), counted)
        labels, label_weight = pool_labels(points, codes, weight, len(classes))
        if precomputed:
            graph, x = self._own_graph(rows, points), None
        else:
            distinct = rows if len(points.rows) == len(codes) else rows[points.rows]
            given = labels.sum(1) > 0
            space, graph = build_graph(
                distinct, given, len(classes), metric, *self._scales(), self.align, self.device
            )
            x = as_tensor(space.points, self.device)

        edge_index, edge_weight = self._edges(graph.astype(rows.dtype))
        result = model.solve(
            as_tensor(labels, self.device),
            edge_index,
            edge_weight=edge_weight,
            num_classes=len(classes),
            class_prior=prior,
            x=x,
            label_weight=as_tensor(label_weight, self.device),
            quiet=True,
        )
        validate_data(self, X, skip_check_array=True)  # Nothing is changed before this line.
        self.X_, self.classes_, self.n_iter_ = rows, classes, max(result.num_iterations, 1)
        self.feature_weight_ = float(result.feature_weight[0])
        state = {} if result.class_model is None else result.class_model.state_dict()
        self._class_model = {name: value.cpu().numpy() for name, value in state.items()}
        self._space, self._points, self._scores = space, points, result.scores.cpu().numpy()
        self._graph = graph
        self.label_distributions_ = self._on_rows(rows, codes, weight)
        self.transduction_ = targets.decode(self.label_distributions_, classes)
        if not result.converged:
            message = f"The solver did not converge in {self.max_iter} iterations"
            warn(f"{message}; raise 'max_iter' or 'tol'", StoppedEarlyWarning)
        self._warn_of_rows_without_class(rows, self.label_distributions_)
        return self

    def fit_predict(self, X: Any, y: Any, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return `transduction_`."""
        return self.fit(X, y, sample_weight).transduction_

    def predict_proba(self, X: Any) -> np.ndarray:
        """Score new rows by their nearest fitted rows, and by the features as `fit` did.

        A copy of a fitted row gets that row's scores. A row gets zeros, with a warning, if it is
        empty under the cosine metric, or if most of its neighbours have no class.
        """
        check_is_fitted(self)
        rows = self._check(X, self._space is None)
        validate_data(self, X, reset=False, skip_check_array=True)
        point = np.full(rows.shape[0], -1)
        if self._space is not None:
            point = look_up(fingerprints(rows), self._points.keys)
        scores = self._gather(point, rows)
        self._warn_of_rows_without_class(rows, scores)
        return scores

    def predict(self, X: Any) -> np.ndarray:
        """Predict the classes of new rows. One without a class is marked as in `transduction_`."""
        return targets.decode(self.predict_proba(X), self.classes_)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict` on the labelled rows of `y`."""
        check_consistent_length(X, y, sample_weight)
        predicted, (y, known) = self.predict(X), targets.read_targets(y, self.classes_)
        weight = None if sample_weight is None else np.asarray(sample_weight)[known]
        return float(np.average(predicted[known] == y[known], weights=weight))

    @property
    def graph_(self) -> csr_array:
        check_is_fitted(self)
        if self._graph is None:
            raise AttributeError(
                "the version that fitted this estimator did not keep 'graph_'; fit it again"
            )
        edges, size = self._graph.tocoo(), len(self.transduction_)
        rows = self._points.rows.astype(np.int32)  # Much of scikit-learn refuses wider indices.
        return csr_array((edges.data, (rows[edges.row], rows[edges.col])), shape=(size, size))

    @property
    def metric_(self) -> str:
        check_is_fitted(self)
        return "precomputed" if self._space is None else self._space.metric.name

    @property
    def n_neighbors_(self) -> tuple[int, ...]:
        check_is_fitted(self)
        return () if self._space is None else self._space.scales

    @property
    def shift_(self) -> np.ndarray | None:
        check_is_fitted(self)
        return None if self._space is None else self._space.shift

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.affinity == "precomputed"
        tags.classifier_tags.poor_score = tags.input_tags.pairwise  # On the checks' linear kernel.
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format": VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgrade(state))

    def _check(self, X: Any, precomputed: bool) -> Any:
        """`X` as an array, or as sparse rows with sorted columns and no stored zeros."""
        if np.ma.is_masked(X):
            raise ValueError("'X' is a masked array; fill or impute its masked entries first")
        read = partial(check_array, X, "csr", estimator=self, input_name="X")
        rows = read(dtype=[np.float32, np.float64])
        if magnitude(rows) >= 2**24:  # Integers, such as timestamps, that float32 would round.
            rows = read(dtype=[np.float64, np.float32])
        if issparse(rows) or precomputed:
            rows = csr_array(rows, copy=True)
            rows.sum_duplicates()
            rows.eliminate_zeros()
        if precomputed:
            check_non_negative(rows, "a precomputed affinity")
        return rows

    def _metric(self, rows: Any) -> str:
        metric = check_choice("metric", self.metric, ("auto", *METRICS))
        if self.cosine and metric not in ("auto", "cosine"):
            raise ValueError(f"cosine=True contradicts metric={metric!r}")
        return "cosine" if metric == "auto" and (self.cosine or is_mostly_empty(rows)) else metric

    def _scales(self) -> tuple[tuple[int, ...], bool]:
        """The numbers of neighbours, and whether the data may decide against the second."""
        k, wide = check_count("n_neighbors", self.n_neighbors), self.wide_neighbors
        if wide is None or wide == "auto":
            return ((k, 30) if wide and k == 10 else (k,)), True
        return (k, check_count("wide_neighbors", wide, minimum=k + 1)), False

    def _own_graph(self, affinities: csr_array, points: Points) -> csr_array:
        if affinities.shape[0] != affinities.shape[1]:
            raise ValueError(f"a precomputed 'X' must be square (got shape {affinities.shape})")
        defaults, given = ContextDiffusionClassifier().get_params(), self.get_params()
        names = "n_neighbors", "metric", "wide_neighbors", "feature_weight", "align", "cosine"
        warn_unused("with affinity='precomputed'", **{n: given[n] != defaults[n] for n in names})
        half = affinities[points.rows][:, points.rows] / 2
        graph = (half + half.T).tocoo()
        kept = graph.row != graph.col
        return csr_array((graph.data[kept], (graph.row[kept], graph.col[kept])), graph.shape)

    def _edges(self, affinities: csr_array) -> tuple[Tensor, Tensor]:
        """From the columns to the rows."""
        edges = affinities.tocoo()
        edge_index = np.stack([edges.col, edges.row]).astype(np.int64)
        return as_tensor(edge_index, self.device), as_tensor(edges.data, self.device)

    def _prior(self, classes: np.ndarray) -> Any:
        prior = self.class_prior
        if isinstance(prior, Mapping) or hasattr(prior, "to_dict"):  # Or a pandas Series.
            if missing := [label for label in classes.tolist() if label not in prior]:
                raise ValueError(f"'class_prior' has no size for the classes {missing}")
            prior = [prior[label] for label in classes.tolist()]
        return prior

    def _on_rows(self, rows: Any, codes: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """The scores of the fitted rows. Each keeps its own label, whatever its copies have."""
        scores, given = self._gather(self._points.of_row, rows), (codes >= 0) & (weight > 0)
        scores[given] = 0
        scores[given, codes[given]] = 1
        return scores

    def _gather(self, point: np.ndarray, rows: Any) -> np.ndarray:
        """The scores of each row's point. A row whose point is −1 is scored as a new one."""
        scores, new = self._scores[point], point < 0
        scores[new] = 0
        if self.metric_ == "cosine":
            new &= entries_per_row(rows) > 0
        if new.any():
            scores[new] = self._extend(rows if new.all() else rows[new])
        return scores

    def _extend(self, rows: Any) -> np.ndarray:
        if self._space is None:
            affinities = rows[:, self._points.rows].astype(float)
        else:
            x, affinities = self._space.place(rows, self.device)
        total = affinities.sum(1)[:, None]
        votes = affinities @ self._scores.astype(float) / np.where(total > 0, total, 1)
        reached = votes.sum(1, keepdims=True)
        if self._class_model:
            model = ClassModel({k: as_tensor(v, self.device) for k, v in self._class_model.items()})
            scores = model(x, *self._edges(affinities), as_tensor(self._scores, self.device))
            return scores.cpu().numpy() * (reached > 0)
        return votes * (reached > 0.5) / reached.clip(min=0.5)

    def _warn_of_rows_without_class(self, rows: Any, scores: np.ndarray) -> None:
        unreached = ~scores.any(1)
        empty = unreached & (entries_per_row(rows) == 0) & (self.metric_ == "cosine")
        if empty.any():
            message = f"{empty.sum()} of the {len(scores)} rows are empty, and get no class"
            warn(message, UnreachedWarning)
        if count := (unreached & ~empty).sum():
            remedy = "add edges" if self._space is None else "raise 'n_neighbors'"
            message = f"No label reaches {count} of the {len(scores)} rows, which get no class"
            warn(f"{message}; label some of them, or {remedy}", UnreachedWarning)


def _read_weight(sample_weight: Any, count: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(count)
    weight = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weight.shape != (count,):
        raise ValueError(f"'sample_weight' must have shape ({count},) (got {weight.shape})")
    check_non_negative(weight, "'sample_weight'")
    if not weight.any():
        raise ValueError("'sample_weight' must hold at least one weight that is not zero")
    return weight
