"""Choosing how rows are compared, as a map after which Euclidean distance serves."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array, issparse
from sklearn.decomposition import PCA

from pyg_ctxdiff._features import LARGEST
from pyg_ctxdiff.estimator.points import as_dense, entries_per_row, magnitude

METRICS = ("euclidean", "cosine", "centered_cosine", "standardized", "root")
_SPARSE = 0.05  # Rows that are filled less than this stay sparse.
_SAMPLE = 2048


@dataclass(frozen=True)
class Metric:
    """A fitted metric. Stored estimators hold these fields.

    Attributes:
        sparse: Whether the points are sparse.
        mean: What is subtracted from each row `[F]`.
        scale: What each column is then divided by `[F]`.
        basis: The directions that the rows are then projected on `[F, r]`.
    """

    name: str
    sparse: bool = False
    mean: np.ndarray | None = None
    scale: np.ndarray | None = None
    basis: np.ndarray | None = None

    def __call__(self, X: Any) -> Any:
        if self.sparse:
            X = csr_array(X, copy=True)
            if self.name == "cosine":
                rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
                X.data /= np.sqrt(np.bincount(rows, X.data.astype(float) ** 2))[rows]
            return X
        X = as_dense(X)
        X = np.sqrt(X.clip(min=0)) if self.name == "root" else X
        X = X if self.mean is None else X - self.mean
        X = X if self.scale is None else X / self.scale
        X = X if self.basis is None else X @ self.basis
        return X if self.name in ("euclidean", "standardized") else _to_unit_length(X)


def is_mostly_empty(X: Any) -> bool:
    """Whether the rows are like counts of words, which are compared by their angle."""
    return _filled(X) < (0.5 if issparse(X) else _SPARSE)


def fit_metric(X: Any, name: str, num_classes: int) -> Metric:
    """Fit the named metric to distinct rows, or with "auto" the one that suits them."""
    if (size := magnitude(X)) and not 1 / LARGEST <= size <= LARGEST:
        raise ValueError(f"the largest value in 'X' is {size:g}, too extreme to square; rescale it")
    if name in ("euclidean", "cosine"):
        return Metric(name, sparse=_filled(X) < _SPARSE)
    if issparse(X) and _filled(X) < _SPARSE:
        raise ValueError(f"metric={name!r} would make 'X' dense; use 'cosine' or 'euclidean'")
    X = as_dense(X)
    mean, deviation = X.mean(0, dtype=float).astype(X.dtype), _deviation(X)
    name = _choose(X, mean, deviation) if name == "auto" else name
    if name == "standardized":
        return Metric(name, mean=mean, scale=np.where(deviation > 0, deviation, 1))
    if name == "root":
        return _fit_root(X, num_classes)
    return Metric(name, mean=mean if name == "centered_cosine" else None)


def _choose(X: np.ndarray, mean: np.ndarray, deviation: np.ndarray) -> str:
    varying = np.sort(deviation[deviation > 0])
    if len(varying) == 0:
        return "euclidean"
    if varying[-1] > 20 * varying[(len(varying) - 1) // 2] and _filled(X) > 0.5:
        return "standardized"  # A table, whose columns have units of their own.
    rows = torch.from_numpy((X[:: -(-len(X) // _SAMPLE)] - mean) / varying[-1]).cpu()
    gram = rows @ rows.T if len(rows) < rows.size(1) else rows.T @ rows
    dimensions = float(gram.trace() ** 2 / gram.square().sum())  # The participation ratio.
    wide = X.shape[1] >= 100 and dimensions >= 5
    if wide and X.min() >= 0 and len(gram) >= 60:
        # Where the variances have already levelled off, evening them out would drown the classes.
        variance = torch.linalg.eigvalsh(gram).flip(0)
        if variance[10] > 2.5 * variance[39]:
            return "root"  # Intensities, or the output of a ReLU.
    return "centered_cosine" if wide or dimensions >= 20 else "euclidean"


def _fit_root(X: np.ndarray, num_classes: int) -> Metric:
    """Principal directions of the square roots, with the strongest ten evened out."""
    if X.min() < 0:
        raise ValueError("metric='root' needs an 'X' without negative values")
    roots = np.sqrt(X)
    mean, scale = roots.mean(0, dtype=float).astype(X.dtype), np.full(1, roots.max() or 1, X.dtype)
    roots -= mean
    roots /= scale
    if not roots.any():
        return Metric("root")
    pca = PCA(min(max(80, 2 * num_classes), *X.shape), copy=False, random_state=0).fit(roots)
    variance = pca.explained_variance_
    damping = np.sqrt(variance + max(variance[:11][-1], 1e-4 * variance[0]))
    return Metric("root", mean=mean, scale=scale, basis=pca.components_.T / damping)


def _filled(X: Any) -> float:
    """The share of entries that are not zero, in the rows that have any."""
    counts = entries_per_row(X)
    return counts.sum() / (np.count_nonzero(counts) * X.shape[1]) if counts.any() else 1.0


def _deviation(X: np.ndarray) -> np.ndarray:
    """Each column's, with exactly 0 for a constant one, and without overflow."""
    low = X.min(0)
    span = X.max(0) - low
    return span * ((X - low) / np.where(span > 0, span, 1)).std(0)


def _to_unit_length(X: np.ndarray) -> np.ndarray:
    length = np.sqrt(np.einsum("ij,ij->i", X, X, dtype=float))
    return X / np.where(length > 0, length, 1).astype(X.dtype)[:, None]
