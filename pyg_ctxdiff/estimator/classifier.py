from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from pyg_ctxdiff import exceptions
from pyg_ctxdiff._checks import check_count, check_scores
from pyg_ctxdiff.estimator import targets
from pyg_ctxdiff.estimator.edits import edit, read_row_numbers
from pyg_ctxdiff.estimator.layout import Layout
from pyg_ctxdiff.estimator.loop import Loop
from pyg_ctxdiff.estimator.mistakes import check_marker_is_no_class
from pyg_ctxdiff.estimator.points import Points
from pyg_ctxdiff.estimator.repeats import of_further_copies
from pyg_ctxdiff.estimator.rows import as_container, read_new_rows, read_rows
from pyg_ctxdiff.estimator.scoring import Scorer
from pyg_ctxdiff.estimator.solver import Request, Solver, is_by_class, read_prior
from pyg_ctxdiff.estimator.space import Space
from pyg_ctxdiff.estimator.stored import pack, unpack
from pyg_ctxdiff.estimator.tables.metric import TableMetric
from pyg_ctxdiff.estimator.tables.schema import Schema
from pyg_ctxdiff.exceptions import CalibrationWarning, warn
from pyg_ctxdiff.models import ContextLabelPropagation, PropagationResult

_NOT_STORED = "_solver", "_result", "_kept_scorer"
_NOT_KEPT = "the version that fitted this estimator did not keep {}; fit it again"


class StoppedEarlyWarning(ConvergenceWarning, exceptions.ConvergenceWarning):
    """A filter on scikit-learn's category catches it, and so does one on ours."""


class ContextDiffusionClassifier(ClassifierMixin, BaseEstimator):
    """Label all rows of `X` from a few, with `ContextLabelPropagation` on their kNN graph.

    It chooses how to compare the rows, and joins each to its nearest ones. A small trained
    network weighs the diffusion on that graph against regressions, trees and class means, and gives
    probabilities. The manual's page on label propagation has the details.
    Sparse rows stay sparse, and repeated rows become one node.
    `X` may be a table as it was read, with categories, dates and gaps: see the page on tables.
    The time is mostly that of `graph.knn`, and memory is linear in the size of `X`.

    Mark unlabelled rows of `y` with -1, `None`, NaN or `""`. The manual's page on label
    propagation says when -1 is a class instead. The estimator keeps its own copy of the rows, and
    a call that fails or is interrupted leaves it as it was.

    To label a data set bit by bit, start with `choose_rows`, and go on with `suggest` and `update`.

    Args:
        n_neighbors: The k of the graph, and of predictions for new rows.
        affinity: `"knn"`, or `"precomputed"` if `X` is your own graph: non-negative affinities
            `[N, N]`, which may be one-way. `predict` then takes those of new rows `[M, N]`.
        metric: `"auto"`, `"table"`, `"euclidean"`, `"cosine"`, `"centered_cosine"`,
            `"standardized"` or `"root"`, which compares the square roots of non-negative values
            such as pixels. Only the first two take categories.
        wide_neighbors: A second, larger k, whose affinities are averaged with the first's, or
            `None`. With `"auto"` it is 30 under the cosine metrics, if `n_neighbors` is left at
            10 and there are 60 rows a class.
        feature_weight: With 0, only the graph counts. By default, as with 1, the network judges
            how far to trust the features. A number between mixes the two results.
        align: If the unlabelled rows are offset from 50 or more labelled ones, as a new batch of
            measurements may be, remove that offset. It takes two classes among them to show one.
        distrust: Set aside the labels with a low `label_quality_`, and give their rows a class
            like any other. By default a given label stays.
        diffusivity: The rule that weakens edges between classes: `"smooth"`, `"plain"` or
            `"local_match"`, as in `nn.SmoothDiffusivity` and its siblings. `None` weakens none.
        class_prior: Known class sizes or proportions: a mapping from class to size, or a sequence
            in the order of `classes_`.
        tol: The linear solver stops at this error, relative to its input.
        max_iter: The limit on that solver's iterations, each time that it runs.
        device: Where to compute.
        verbose: Show a progress bar.

    Attributes:
        classes_: The classes, sorted.
        transduction_: The class of each row of `X`. A row without one gets -1 if the classes are
            numbers (NaN if -1 is a class), and otherwise `None`.
        label_distributions_: The probabilities of each row `[n_samples, n_classes]`; zeros for no
            class. A labelled row has its label.
        confidence_: The largest of them: the chance that `transduction_` is right, for each row.
        label_quality_: The chance that a row's given label is right, or NaN if it has none.
        graph_: The symmetric affinities that were used, as a sparse `[n_samples, n_samples]`. Of
            repeated rows, only one has edges.
        metric_: The metric that was used.
        column_weights_: What each column of a table counted for `[n_features]`, from 0 to 1; or
            `None` under another metric.
        n_neighbors_: The one or two numbers of neighbours that were used.
        feature_weight_: How much the features could count: `feature_weight`, or 1 by default. It is
            0 if there were none to use.
        shift_: What was subtracted from the unlabelled rows `[n_features]`, or `None`.
        X_: A copy of the training rows, as numbers.
        n_iter_: The solver's iterations, over all its solves; 1 if there was nothing to solve.

    Example:
        >>> X = [[0.0], [0.1], [0.2], [5.0], [5.1], [5.2]]
        >>> model = ContextDiffusionClassifier(2).fit(X, ["a", None, None, None, None, "b"])
        >>> model.transduction_.tolist()
        ['a', 'a', 'a', 'b', 'b', 'b']
        >>> model.predict([[4.0]]).tolist()
        ['b']
    """

    X_: Any
    _schema: Schema | None
    _space: Space | None
    _points: Points
    _graph: csr_array
    _solver: Solver | None
    _result: PropagationResult | None
    _kept_scorer: Scorer | None

    def __init__(
        self,
        n_neighbors: int = 10,
        *,
        affinity: str = "knn",
        metric: str = "auto",
        wide_neighbors: int | str | None = "auto",
        feature_weight: float | None = None,
        align: bool = True,
        distrust: bool = False,
        diffusivity: str | None = "smooth",
        class_prior: Any = None,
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
        self.distrust = distrust
        self.diffusivity = diffusivity
        self.class_prior = class_prior
        self.tol = tol
        self.max_iter = max_iter
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "ContextDiffusionClassifier":
        """Propagate the labels in `y` over the rows of `X`.

        A weight counts as so many copies of its row. It sets what a label counts for beside the
        others of its class. A row of weight 0 takes no part, and is labelled as a new row is.
        """
        rows, schema = read_rows(X, self._layout().precomputed, self)
        classes, codes = targets.encode(y)
        check_consistent_length(rows, codes)
        request = self._request_for(classes, codes, targets.read_weight(sample_weight, len(codes)))
        with self._all_or_nothing() as draft:
            validate_data(draft, as_container(X), skip_check_array=True)
            draft.X_, draft._schema = rows, schema
            draft._check_size(request)
            draft._build(request)
        return self

    def fit_predict(self, X: Any, y: Any, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return `transduction_`."""
        return self.fit(X, y, sample_weight).transduction_

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities of new rows, from their nearest fitted rows and from their features.

        A copy of a fitted row gets what an unlabelled copy got in `fit`. A row gets zeros, with a
        warning, if it is empty under the cosine metric, or if its neighbours have no class.
        """
        rows = self._new_rows(X)
        check_scores(rows.shape[0], len(self.classes_), 0, itemsize=8, arrays=4)
        scores = self._scorer()(self._scorer().find(rows), rows)
        self._scorer().warn_of_rows_without_class(rows, scores)
        return scores

    def predict(self, X: Any) -> np.ndarray:
        """Predict the classes of new rows. One without a class is marked as in `transduction_`."""
        return targets.decode(self.predict_proba(X), self.classes_)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict` on the labelled rows of `y`."""
        predicted, labels = self.predict(X).tolist(), targets.read_targets(y, self.classes_)
        check_consistent_length(predicted, labels, sample_weight)
        known = [row for row, label in enumerate(labels) if label is not None]
        if not known:
            raise ValueError("'y' marks no row as labelled")
        weight = None if sample_weight is None else np.asarray(sample_weight)[known]
        return float(np.average([predicted[row] == labels[row] for row in known], weights=weight))

    def suggest(self, n: int) -> np.ndarray:
        """The indices of the `n` unlabelled rows to label next, or of all that are left.

        Parts of the graph that no label reaches come first. The other rows are varied, and stand
        for those that are far from the labels or in doubt. Equal calls give equal rows.
        """
        return self._loop().suggest(check_count("n", n, minimum=0))

    def update(self, rows: Any, labels: Any) -> "ContextDiffusionClassifier":
        """Add, change or withdraw labels, and propagate them over the fitted graph.

        It takes about half the time of `fit`. On a table, it weighs the columns and builds the
        graph anew whenever the labels that are new since then reach half of the earlier ones.

        Args:
            rows: Indices of fitted rows, or a boolean for each.
            labels: A label for each of them, or one for all. It may be a new class. `None`, NaN
                and `""` withdraw a label, and so does -1 unless it is one of `classes_`.
        """
        solver, old = self._resume()
        classes, codes = edit(old.classes, old.codes, rows, labels)
        in_order = self.class_prior is not None and not is_by_class(self.class_prior)
        if in_order and not np.array_equal(classes, old.classes):
            raise ValueError("the classes change, so 'class_prior' must map each class to its size")
        request = self._request_for(classes, codes, old.weight)
        self._check_size(request)
        with self._all_or_nothing() as draft:
            if self._weights_are_stale(request):
                draft._build(request)
            else:
                init = self._result if request.options == old.options else None
                draft._adopt(request, solver.solve(request, self._points, init))
        return self

    def novelty(self, X: Any) -> np.ndarray:
        """How little each row is like any known class: about 0 if typical, and at most 100.

        A row is novel if it lies far from the fitted rows, or in a cluster of them that has no
        label. `X` may hold new rows and fitted ones.
        """
        rows = self._new_rows(X)
        return self._loop().novelty(rows, self._graph)

    def explain(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """The labelled rows that gave a fitted row its class, and their shares, the largest first.

        The shares sum to 1. Both arrays are empty for a row without a class.
        """
        loop = self._loop()
        row = row.item() if isinstance(row, torch.Tensor) and row.numel() == 1 else row  # type: ignore[assignment]
        (row,) = read_row_numbers("row", check_count("row", row, minimum=0), len(loop.scores))
        return loop.explain(row)

    @property
    def confidence_(self) -> np.ndarray:
        check_is_fitted(self)
        if len(self.classes_) == 1:
            message = "With labels of one class only, a confidence of 1 says nothing"
            warn(f"{message}; label another class", CalibrationWarning)
        return self.label_distributions_.max(1) if self._calibrated else self._loop().confidence()

    @property
    def label_quality_(self) -> np.ndarray:
        return self._loop().label_quality()

    @property
    def graph_(self) -> csr_array:
        check_is_fitted(self)
        if self._graph is None:
            raise AttributeError(_NOT_KEPT.format("'graph_'"))
        edges, size = self._graph.tocoo(), len(self.transduction_)
        rows = self._points.rows.astype(np.int32)  # Much of scikit-learn refuses wider indices.
        return csr_array((edges.data, (rows[edges.row], rows[edges.col])), shape=(size, size))

    @property
    def metric_(self) -> str:
        check_is_fitted(self)
        return "precomputed" if self._space is None else self._space.metric.name

    @property
    def column_weights_(self) -> np.ndarray | None:
        check_is_fitted(self, "_space")
        metric = self._space and self._space.metric
        return metric.column_weights() if isinstance(metric, TableMetric) else None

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
        tags.input_tags.allow_nan = tags.input_tags.string = self.affinity != "precomputed"
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.affinity == "precomputed"
        tags.classifier_tags.poor_score = tags.input_tags.pairwise  # On the checks' linear kernel.
        return tags

    def __dir__(self) -> list[str]:
        """A notebook's display reads all attributes, and must start no solve and no warning."""
        names = set(object.__dir__(self)) - {"confidence_", "label_quality_"}
        return [name for name in names if hasattr(self, name)]

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return pack({name: state[name] for name in state if name not in _NOT_STORED})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(unpack(state) | dict.fromkeys(_NOT_STORED))

    def _request_for(self, classes: np.ndarray, codes: np.ndarray, weight: np.ndarray) -> Request:
        names = "diffusivity", "feature_weight", "distrust", "tol", "max_iter"
        options: dict[str, Any] = {name: getattr(self, name) for name in names}
        options["progress"] = self.verbose
        ContextLabelPropagation(**options)  # It refuses a bad option before the graph is built.
        return Request(classes, codes, weight, read_prior(self.class_prior, classes), options)

    def _layout(self) -> Layout:
        return Layout(**{field.name: getattr(self, field.name) for field in fields(Layout)})

    def _build(self, request: Request) -> None:
        """Build the graph of the rows, and propagate the labels over it."""
        coded, classes = None if self._schema is None else self._schema.coded, request.classes
        placed = self._layout().place(self.X_, coded, request, len(classes), self.device)
        self._points, self._space, self._graph = placed
        if self.class_prior is None:
            check_marker_is_no_class(self._graph, request.codes_of(self._points), classes)
        self._weighed_by = None if self.column_weights_ is None else request
        self._solver = Solver(self._graph, self._space, self.X_.dtype, self.device)
        self._adopt(request, self._solver.solve(request, self._points))

    def _weights_are_stale(self, request: Request) -> bool:
        if (old := self._weighed_by) is None:
            return False
        then, now = (
            np.fromiter([*r.classes.tolist(), None], object)[r.codes] for r in (old, request)
        )
        return 2 * (then != now).sum() >= old.given.sum()

    def _check_size(self, request: Request) -> None:
        arrays = 11 if self.feature_weight == 0 or self.affinity == "precomputed" else 14
        sizes = self.X_.shape[0], len(request.classes), int(request.given.sum())
        check_scores(*sizes, self.X_.dtype.itemsize, arrays)

    @contextmanager
    def _all_or_nothing(self) -> Iterator["ContextDiffusionClassifier"]:
        """A draft of the estimator, whose attributes it takes in one step if the block succeeds."""
        draft = object.__new__(type(self))
        draft.__dict__ = dict(self.__dict__)
        yield draft
        self.__dict__ = draft.__dict__

    def _adopt(self, request: Request, result: PropagationResult) -> None:
        self._request, self._result, self.classes_ = request, result, request.classes.copy()
        self.n_iter_ = max(result.num_iterations, 1)
        self.feature_weight_ = float(result.feature_weight[0])
        state = {} if result.class_model is None else result.class_model.state_dict()
        self._class_model = {name: value.cpu().numpy() for name, value in state.items()}
        believed, point = result.mask.cpu().numpy(), self._points.of_row
        scores = result.scores.cpu().numpy()
        self._scores = of_further_copies(scores, believed, self._points, request, self._graph)
        self._calibrated, self._kept_scorer = True, None
        scores = self._scorer()(point, self.X_)
        # Each row keeps its own label, whatever its copies have.
        kept = request.given & ((point < 0) | believed[point])
        scores[kept] = 0
        scores[kept, request.codes[kept]] = 1
        self.label_distributions_ = scores
        self.transduction_ = targets.decode(scores, self.classes_)
        if not result.converged:
            message = f"The solver did not converge in {self.max_iter} iterations"
            warn(f"{message}; raise 'max_iter' or 'tol'", StoppedEarlyWarning)
        self._scorer().warn_of_rows_without_class(self.X_, scores)

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        X = as_container(X)
        if self._schema is not None and len(X.shape) == 2 and X.shape[0]:
            validate_data(self, X, reset=False, skip_check_array=True)
            return self._schema(X.toarray() if issparse(X) else X)
        rows = read_new_rows(X, self._space is None, self)
        validate_data(self, X, reset=False, skip_check_array=True)
        return rows

    def _scorer(self) -> Scorer:
        if self._kept_scorer is None or self._kept_scorer.device != self.device:
            fitted = self._space, self._points, self._scores, self._class_model
            self._kept_scorer = Scorer(*fitted, self.device)
        return self._kept_scorer

    def _resume(self) -> tuple[Solver, Request]:
        check_is_fitted(self)
        if self._request is None:
            raise AttributeError(_NOT_KEPT.format("which rows had a label"))
        if self._solver is None:
            self._solver = Solver(self._graph, self._space, self.X_.dtype, self.device)
        return self._solver, self._request

    def _loop(self) -> Loop:
        solver, request = self._resume()
        result = self._result = self._result or solver.solve(request, self._points)
        return Loop(self.X_, self.label_distributions_, self._scorer(), request, result, solver.x)
