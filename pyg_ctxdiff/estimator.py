"""Label propagation as a scikit-learn classifier."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from torch import Tensor

from pyg_ctxdiff import exceptions
from pyg_ctxdiff._checks import check_count
from pyg_ctxdiff._devices import is_limited, on_host_if_limited
from pyg_ctxdiff._extras import needs
from pyg_ctxdiff.exceptions import InputWarning, UnreachedWarning, warn
from pyg_ctxdiff.graph import knn
from pyg_ctxdiff.models import ContextLabelPropagation
from pyg_ctxdiff.nn import KNNAffinity

with needs("scikit-learn"):
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )

__all__ = ["ContextDiffusionClassifier"]


class StoppedEarlyWarning(ConvergenceWarning, exceptions.ConvergenceWarning):
    """A filter on scikit-learn's category catches it, and so does one on ours."""


class ContextDiffusionClassifier(ClassifierMixin, BaseEstimator):
    """Label all rows of `X` from a few, with `ContextLabelPropagation` on their kNN graph.

    Mark unlabelled rows of `y` with -1, `None` or NaN. Only if `y` holds -1 and 1 and nothing
    else are those read as two classes, with a warning. The cost is that of `knn_graph`; a sparse
    `X` is made dense.

    Args:
        n_neighbors: The k of the graph, and of predictions for new points.
        diffusivity: `"smooth"`, `"plain"`, `"local_match"` or `None`.
        class_prior: Known class sizes or proportions: a mapping from class to size, or a sequence
            in the order of `classes_`.
        cosine: Compare rows by angle, not by Euclidean distance.
        tol: The solver's relative residual.
        max_iter: The most iterations of one solve.
        device: Where to compute.
        verbose: Show a progress bar.

    Attributes:
        classes_: The classes, sorted.
        transduction_: The class of each row of `X`. A row that no label reaches gets -1 if the
            classes are numbers, and otherwise `None`.
        label_distributions_: The scores of each row `[n_samples, n_classes]`; zeros if unreached.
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
        diffusivity: str | None = "smooth",
        class_prior: Any = None,
        cosine: bool = False,
        tol: float = 1e-2,
        max_iter: int = 10_000,
        device: str | torch.device = "cpu",
        verbose: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.diffusivity = diffusivity
        self.class_prior = class_prior
        self.cosine = cosine
        self.tol = tol
        self.max_iter = max_iter
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any) -> "ContextDiffusionClassifier":
        """Propagate the labels in `y` over the rows of `X`."""
        affinity = KNNAffinity(check_count("n_neighbors", self.n_neighbors), cosine=self.cosine)
        model = ContextLabelPropagation(
            self.diffusivity, tol=self.tol, max_iter=self.max_iter, progress=self.verbose
        )
        X = self._read(X, reset=True)
        classes, codes = _encode(y)
        check_consistent_length(X, codes)

        edge_index, edge_weight = affinity(self._tensor(X))
        labels, prior = self._tensor(codes), self._prior(classes)
        result = model.solve(labels, edge_index, None, edge_weight, class_prior=prior, quiet=True)
        if not result.converged:
            message = f"The solver did not converge in {self.max_iter} iterations"
            warn(f"{message}; raise 'max_iter' or 'tol'", StoppedEarlyWarning)
        if unreached := int((result.labels < 0).sum()):
            message = f"No label reaches {unreached} of the {len(X)} rows, which get no class"
            warn(f"{message}; label some of them, or raise 'n_neighbors'", UnreachedWarning)
        self.X_, self.classes_ = X, classes
        self.label_distributions_ = result.scores.cpu().numpy()
        self.transduction_ = _decode(self.label_distributions_, classes)
        self.n_iter_ = max(result.num_iterations, 1)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Average the scores of each row's nearest training rows, among those a label reached."""
        check_is_fitted(self)
        queries = self._tensor(self._read(X, reset=False))
        points, scores = self._tensor(self.X_), self._tensor(self.label_distributions_)
        reached = scores.any(1)
        if not reached.all():
            points, scores = points[reached], scores[reached]
        return self._average(points, queries, scores)

    @on_host_if_limited
    def _average(self, points: Tensor, queries: Tensor, scores: Tensor) -> np.ndarray:
        edges, sqdist = knn(
            points, queries, self.n_neighbors, cosine=self.cosine, return_sqdist=True
        )
        index = edges[0].view(len(queries), -1)
        weight = KNNAffinity().weigh(sqdist, edges[1]).view(index.shape)
        total = (weight[:, :, None] * scores[index]).sum(1)
        return torch.nn.functional.normalize(total, p=1).cpu().numpy()

    def predict(self, X: Any) -> np.ndarray:
        """Predict the classes of new rows. For the training rows, use `transduction_`."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict` on the labelled rows of `y`."""
        check_consistent_length(X, y, sample_weight)
        predicted, (y, known) = self.predict(X), _read_targets(y)
        if -1 in self.classes_.tolist():
            known |= y == -1
        weight = None if sample_weight is None else np.asarray(sample_weight)[known]
        return float(np.average(predicted[known] == y[known], weights=weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _read(self, X: Any, reset: bool) -> np.ndarray:
        X = validate_data(self, X, reset=reset, accept_sparse="csr", dtype=[np.float32, np.float64])
        return X.toarray() if issparse(X) else X

    def _tensor(self, array: np.ndarray) -> Tensor:
        if array.dtype == np.float64 and is_limited(torch.device(self.device)):
            array = array.astype(np.float32)
        return torch.as_tensor(np.require(array, requirements=["C", "W"]), device=self.device)

    def _prior(self, classes: np.ndarray) -> Any:
        prior = self.class_prior
        if isinstance(prior, Mapping) or hasattr(prior, "to_dict"):  # Or a pandas Series.
            if missing := [label for label in classes.tolist() if label not in prior]:
                raise ValueError(f"'class_prior' has no size for the classes {missing}")
            prior = [prior[label] for label in classes.tolist()]
        return prior


def _read_targets(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return `y` as a vector, and which of its rows are labelled."""
    if y is None:
        raise ValueError("This classifier requires y to be passed, but the target y is None")
    if np.ma.is_masked(y):
        y = y.tolist()  # Masked entries become None.
    if isinstance(y, list | tuple) and any(isinstance(label, str) for label in y):
        y = np.array(y, dtype=object)  # NumPy would turn -1 and NaN among strings into strings.
    y = column_or_1d(np.asarray(y), warn=True)
    known = np.array([not _is_unlabelled(label) for label in y.tolist()], dtype=bool)
    return y, known & (y != "nan") if y.dtype.kind == "U" else known


def _encode(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes, and each row's place among them, or -1 for an unlabelled row."""
    y, known = _read_targets(y)
    if set(y[known].tolist()) == {1} and not known.all() and set(y[~known].tolist()) == {-1}:
        warn(
            "'y' holds only -1 and 1, which are read as two classes; to mark unlabelled rows "
            "beside a single class, use NaN",
            InputWarning,
        )
        known[:] = True
    if not known.any():
        raise ValueError("'y' marks no row as labelled")
    given = y[known]
    if given.dtype == object and len({isinstance(label, str) for label in given}) > 1:
        raise ValueError("'y' mixes strings with other labels")
    if given.dtype == object and not isinstance(given[0], str):
        given = np.array(given.tolist())  # Numbers, which were objects only beside None.
    if given.dtype.kind == "f" and np.isinf(given).any():
        raise ValueError("Input y contains infinity")
    check_classification_targets(given)
    codes = np.full(len(y), -1)
    classes, codes[known] = np.unique(given, return_inverse=True)
    return classes, codes


def _is_unlabelled(label: Any) -> bool:
    # Only a missing value (NaN, or pandas' NA) fails to give True when compared with itself.
    return label is None or str(label == label) != "True" or label in (-1, "-1")


def _decode(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    labels, reached = classes[scores.argmax(1)], scores.any(1)
    if reached.all():
        return labels
    numeric = classes.dtype.kind in "iuf"
    labels = labels.astype(np.promote_types(classes.dtype, np.int8) if numeric else object)
    labels[~reached] = -1 if numeric else None
    return labels
