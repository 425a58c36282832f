from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from pyg_ctxdiff import exceptions
from pyg_ctxdiff._checks import check_count, check_scores
from pyg_ctxdiff.estimator import answers, tagging, targets
from pyg_ctxdiff.estimator.base import NOT_KEPT, GraphEstimator
from pyg_ctxdiff.estimator.edits import read_row_numbers
from pyg_ctxdiff.estimator.guesses import match_names, share_of_names
from pyg_ctxdiff.estimator.layout import Layout
from pyg_ctxdiff.estimator.links import Links, stacked
from pyg_ctxdiff.estimator.loop import Loop, fill_up
from pyg_ctxdiff.estimator.mistakes import check_marker_is_no_class
from pyg_ctxdiff.estimator.repeats import scores_of_points, with_own_labels
from pyg_ctxdiff.estimator.request import Request, is_by_class, read_prior
from pyg_ctxdiff.estimator.rows import as_container, read_rows, with_categories_of
from pyg_ctxdiff.estimator.scoring import Scorer, states_of
from pyg_ctxdiff.estimator.solver import Result, Solver, parts_of
from pyg_ctxdiff.estimator.tables.metric import TableMetric
from pyg_ctxdiff.exceptions import CalibrationWarning, warn
from pyg_ctxdiff.models import ContextLabelPropagation


class StoppedEarlyWarning(ConvergenceWarning, exceptions.ConvergenceWarning):
    """A filter on scikit-learn's category catches it, and so does one on ours."""


class ContextDiffusionClassifier(ClassifierMixin, GraphEstimator):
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
    You can also start from guesses (`y_soft`) or from `class_embeddings`, with no label at all.

    A `y` with several columns holds tags: 1, 0, or NaN for unknown. Results then have a column for
    each tag, and `classes_` names the tags.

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
        class_embeddings: A mapping from each class to a vector like the rows of `X`, such as its
            embedded name, or to several. Their angles to a row give a guess at its class.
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

    _not_stored = "_solver", "_result", "_kept_scorer"
    X_: Any
    _links: Links | None
    _solver: Solver | None
    _result: Result | None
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
        class_embeddings: Any = None,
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
        self.class_embeddings = class_embeddings
        self.tol = tol
        self.max_iter = max_iter
        self.device = device
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, y_soft: Any = None
    ) -> "ContextDiffusionClassifier":
        """Propagate the labels in `y` over the rows of `X`.

        Args:
            y: Each row's label `[N]` or tags `[N, T]`. With guesses, it may be left out.
            sample_weight: A weight counts as so many copies of its row. It sets what a label counts
                for beside the others of its class. A row of weight 0 takes no part, and is
                labelled as a new row is.
            y_soft: A guessed label for each row, or probabilities `[N, C]`. A DataFrame's columns
                name the classes; other columns are in the order of `classes_`. Labels outweigh the
                guesses, and show how far to trust them.
        """
        precomputed = self._layout().precomputed
        rows, schema = read_rows(X, precomputed, self)
        if self.class_embeddings is not None and (precomputed or (schema and len(schema.coded))):
            raise ValueError("'class_embeddings' needs an 'X' of vectors, like its own")
        request = answers.read(rows, y, sample_weight, y_soft, self.class_embeddings)
        with self._all_or_nothing() as draft:
            validate_data(draft, as_container(X), skip_check_array=True)
            draft.X_, draft._schema = rows, schema
            draft._tag_dtype = tagging.dtype_like(y)
            draft._build(draft._completed(request))
        return self

    def fit_predict(
        self, X: Any, y: Any = None, sample_weight: Any = None, y_soft: Any = None
    ) -> np.ndarray:
        """Fit, and return `transduction_`."""
        return self.fit(X, y, sample_weight, y_soft).transduction_

    @available_if(lambda self: self.affinity != "precomputed")
    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        y_soft: Any = None,
    ) -> "ContextDiffusionClassifier":
        """Add rows after the fitted ones, labelled or not, and label all rows again.

        It does not search among the old rows again, and the metric stays. But all is built anew
        if the rows have doubled, if the new ones lie apart and may need `align`, if a table gets a
        new category, or if its weights are stale as in `update`. The first call is a `fit`, and
        the arguments are its own. A precomputed graph cannot grow.

        Args:
            classes: It is not needed, since a class may first appear in any call.
        """
        if not hasattr(self, "X_"):
            return self.fit(X, y, sample_weight, y_soft)
        old, new = self._last_request(), self._new_rows(X)
        if self._space is None:
            raise ValueError("it was fitted with affinity='precomputed'; call fit on all rows")
        with self._all_or_nothing() as draft:
            if (table := with_categories_of(X, self.X_, self._schema)) is not None:
                draft._schema, draft.X_ = table
                new, draft._links = draft._new_rows(X), None
            draft.X_ = stacked(draft.X_, new)
            request = answers.extended(old, draft.X_, y, sample_weight, y_soft)
            request = draft._completed(request, old)
            (draft._solve_afresh if draft._grow(request, new) else draft._build)(request)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities of new rows, from their nearest fitted rows and from their features.

        A copy of a fitted row gets what an unlabelled copy got in `fit`. A row gets zeros, with a
        warning, if it is empty under the cosine metric, or if its neighbours have no class.
        """
        return self._results(self._score_new(X))[0]

    def predict(self, X: Any) -> np.ndarray:
        """Predict the classes of new rows. One without a class is marked as in `transduction_`."""
        return self._results(self._score_new(X))[1]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict` on the labelled rows of `y`. All known tags must be right."""
        predicted = self.predict(X)
        if predicted.ndim == 2:
            codes = tagging.in_order("y", y, len(predicted), self.classes_)
            known, right = (codes >= 0).any(1), ((codes == predicted) | (codes < 0)).all(1)
        else:
            labels = targets.read_targets(y, self.classes_.tolist())
            check_consistent_length(predicted, labels)
            known = np.array([label is not None for label in labels])
            right = np.array([a == b for a, b in zip(predicted.tolist(), labels, strict=True)])
        check_consistent_length(predicted, sample_weight)
        if not known.any():
            raise ValueError("'y' marks no row as labelled")
        weight = None if sample_weight is None else np.asarray(sample_weight)[known]
        return float(np.average(right[known], weights=weight))

    def suggest(self, n: int) -> np.ndarray:
        """The indices of the `n` unlabelled rows to label next, or of all that are left.

        Parts of the graph that no label reaches come first. The other rows are varied, and stand
        for those that are far from the labels, in doubt, or probably guessed wrongly. Equal calls
        give equal rows.
        """
        chosen = self._last_result().suggest(n := check_count("n", n, minimum=0)).cpu().numpy()
        free = self._request.codes.reshape(len(self.transduction_), -1).min(1) < 0
        return fill_up(self._points.rows[chosen], free, n)

    def update(self, rows: Any, labels: Any) -> "ContextDiffusionClassifier":
        """Add, change or withdraw labels, and propagate them over the fitted graph.

        It takes about half the time of `fit`. On a table, it weighs the columns and builds the
        graph anew whenever the labels that are new since then reach half of the earlier ones.

        Args:
            rows: Indices of fitted rows, or a boolean for each.
            labels: A label for each of them, or one for all. It may be a new class. `None`, NaN
                and `""` withdraw a label, and so does -1 unless it is one of `classes_`. For tags,
                a row `[T]` for each, or one for all. Only a row of nothing but gaps withdraws.
        """
        old = self._last_request()
        request = self._completed(answers.edited(old, rows, labels), old)
        with self._all_or_nothing() as draft:
            if self._is_stale(request):
                draft._build(request)
            else:
                init = self._result if request.options == old.options else None
                draft._adopt(request, draft._kept_solver().solve(request, self._points, init))
        return self

    def novelty(self, X: Any) -> np.ndarray:
        """How little each row is like any known class: about 0 if typical, and at most 100.

        A row is novel if it lies far from the fitted rows, or in a cluster of them that has no
        label. `X` may hold new rows and fitted ones. With tags, the first one's labels count.
        """
        rows = self._new_rows(X)
        return self._loop().novelty(rows, self._graph)

    def explain(self, row: int, *, tag: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The labelled rows that gave a fitted row its class, and their shares, the largest first.

        The shares sum to 1. Both arrays are empty for a row without a class, or if its class has
        only guesses. With tags, name one as `tag`.
        """
        names = self.classes_.tolist() if self._last_request().is_tags else [None]
        if tag not in names:
            raise ValueError(f"'tag' must be one of {names} (got {tag!r})")
        loop = self._loop(names.index(tag))
        row = row.item() if isinstance(row, torch.Tensor) and row.numel() == 1 else row  # type: ignore[assignment]
        (row,) = read_row_numbers("row", check_count("row", row, minimum=0), len(loop.scores))
        return loop.explain(row)

    @property
    def confidence_(self) -> np.ndarray:
        check_is_fitted(self)
        if len(self.classes_) == 1:
            message = "With labels of one class only, a confidence of 1 says nothing"
            warn(f"{message}; label another class", CalibrationWarning)
        if (p := self.label_distributions_).shape == self.transduction_.shape:  # Tags.
            return np.maximum(p, 1 - p) * (self.transduction_ >= 0)
        return p.max(1) if self._calibrated else self._loop().confidence()

    @property
    def label_quality_(self) -> np.ndarray:
        request = self._last_request()
        found = [self._loop(part).label_quality() for part in range(len(self._class_models))]
        return np.column_stack(found).reshape(request.codes.shape)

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
        tags.input_tags.sparse = tags.classifier_tags.multi_label = True
        tags.input_tags.allow_nan = tags.input_tags.string = self.affinity != "precomputed"
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.affinity == "precomputed"
        tags.classifier_tags.poor_score = tags.input_tags.pairwise  # On the checks' linear kernel.
        return tags

    def __dir__(self) -> list[str]:
        """A notebook's display reads all attributes, and must start no solve and no warning."""
        names = set(object.__dir__(self)) - {"confidence_", "label_quality_"}
        return [name for name in names if hasattr(self, name)]

    def _completed(self, request: Request, old: Request | None = None) -> Request:
        """With the prior and the options, once it is known to fit into memory."""
        in_order = self.class_prior is not None and not is_by_class(self.class_prior)
        if old is not None and in_order and not np.array_equal(request.classes, old.classes):
            raise ValueError("the classes change, so 'class_prior' must map each class to its size")
        names = "diffusivity", "feature_weight", "distrust", "tol", "max_iter"
        options: dict[str, Any] = {name: getattr(self, name) for name in names}
        options["progress"] = self.verbose
        ContextLabelPropagation(**options)  # It refuses a bad option before the graph is built.
        arrays = 11 if self.feature_weight == 0 or self.affinity == "precomputed" else 14
        arrays += 9 * request.is_guessed + 9 * request.is_tags
        sizes = self.X_.shape[0], len(request.classes), int(request.given.sum())
        check_scores(*sizes, self.X_.dtype.itemsize, arrays)
        return request._replace(
            prior=read_prior(self.class_prior, request.classes), options=options
        )

    def _layout(self) -> Layout:
        return Layout(**{field.name: getattr(self, field.name) for field in fields(Layout)})

    def _build(self, request: Request) -> None:
        """Build the graph of the rows, and propagate the labels over it."""
        coded, classes = None if self._schema is None else self._schema.coded, request.classes
        placed = self._layout().place(self.X_, coded, request, len(classes), self.device)
        self._points, self._space, self._graph, self._links = placed
        counts = request.given & (self._points.of_row >= 0)
        if not (counts.any() or (request.is_guessed and len(self._points.rows))):
            raise ValueError("'y' labels only rows that are empty, or whose 'sample_weight' is 0")
        if self.class_prior is None and not request.is_tags:
            check_marker_is_no_class(self._graph, request.codes_of(self._points), classes)
        self._weighed_by = None if self.column_weights_ is None else request
        self._solve_afresh(request)

    def _grow(self, request: Request, new: Any) -> bool:
        """Add the last rows to the graph, and say whether that will do."""
        links, space, first = self._links, self._space, len(self._points.rows)
        if links is None or space is None or len(request.weight) >= 2 * links.num_rows:
            return False
        counted = request.weight[-new.shape[0] :] > 0
        points, space, links = links.joined_by(self._points, space, new, counted, self.device)
        if self._is_stale(request) or (self.align and links.lie_apart(first)):
            return False
        self._points, self._space, self._links = points, space, links
        self._graph = links.graph(space, request.codes_of(points) >= 0, self.device)
        return True

    def _solve_afresh(self, request: Request) -> None:
        self._solver = None
        self._adopt(request, self._kept_solver().solve(request, self._points))

    def _is_stale(self, request: Request) -> bool:
        """Whether a table's weights come from too few of these labels."""
        old = self._weighed_by
        return old is not None and 2 * request.count_changes(old) >= max(old.given.sum(), 1)

    def _adopt(self, request: Request, result: Result) -> None:
        self._request, self._result, self.classes_ = request, result, request.classes.copy()
        parts, points = list(zip(request.parts(), parts_of(result), strict=True)), self._points
        self.n_iter_ = max(result.num_iterations, 1)
        self.feature_weight_ = max(float(found.feature_weight[0]) for _, found in parts)
        self._class_models = states_of([found.class_model for _, found in parts])
        self._scores = np.hstack([scores_of_points(*part, points, self._graph) for part in parts])
        self._calibrated, self._kept_scorer = True, None
        scores = self._of_rows(points.of_row, self.X_)
        for part, own in zip(parts, np.hsplit(scores, len(parts)), strict=True):
            with_own_labels(*part, points, out=own)
        self.label_distributions_, self.transduction_ = self._results(scores)
        if not result.converged:
            message = f"The solver did not converge in {self.max_iter} iterations"
            warn(f"{message}; raise 'max_iter' or 'tol'", StoppedEarlyWarning)
        if request.is_tags:
            tagging.warn_of_tags_without_a_no(request)
        self._scorer().warn_of_rows_without_class(self.X_, scores)

    def _has_tags(self) -> bool:
        return self._request is not None and self._request.is_tags

    def _score_new(self, X: Any) -> np.ndarray:
        rows = self._new_rows(X)
        check_scores(rows.shape[0], self._scores.shape[1], 0, itemsize=8, arrays=4)
        scores = self._of_rows(point := self._scorer().find(rows), rows)
        if self._request is not None and self._request.vectors is not None:
            share = share_of_names(self._request, len(self._points.rows)) * (point < 0)[:, None]
            scores += share * (match_names(rows, self._request.vectors, axis=1) - scores)
        self._scorer().warn_of_rows_without_class(rows, scores)
        return scores

    def _of_rows(self, point: np.ndarray, rows: Any) -> np.ndarray:
        scores = self._scorer()(point, rows)
        return tagging.never_certain(scores, self._request) if self._has_tags() else scores

    def _results(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities and the labels, as the user sees them."""
        if self._has_tags():
            return tagging.decode(scores, self._tag_dtype)
        return scores, targets.decode(scores, self.classes_)

    def _scorer(self) -> Scorer:
        if self._kept_scorer is None or self._kept_scorer.device != self.device:
            fitted = self._space, self._points, self._scores, self._class_models
            self._kept_scorer = Scorer(*fitted, self.device)
        return self._kept_scorer

    def _last_request(self) -> Request:
        check_is_fitted(self)
        if self._request is None:
            raise AttributeError(NOT_KEPT.format("which rows had a label"))
        return self._request

    def _kept_solver(self) -> Solver:
        self._solver = self._solver or Solver(self._graph, self._space, self.X_.dtype, self.device)
        return self._solver

    def _last_result(self) -> Result:
        request = self._last_request()
        self._result = self._result or self._kept_solver().solve(request, self._points)
        return self._result

    def _loop(self, part: int = 0) -> Loop:
        """That of the classes, or of one tag."""
        result, request = parts_of(self._last_result())[part], self._request.parts()[part]
        scores, scorer = self.label_distributions_, self._scorer()
        if self._has_tags():
            scores = self.transduction_[:, part, None] == np.arange(2)
            scorer = replace(scorer, scores=self._scores[:, 2 * part : 2 * part + 2])
        return Loop(self.X_, scores, scorer, request, result, self._kept_solver().x)
