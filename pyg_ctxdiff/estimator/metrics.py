"""Choosing how rows are compared, as a map after which Euclidean distance serves."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array, issparse
from sklearn.decomposition import PCA

from pyg_ctxdiff._features import LARGEST
from pyg_ctxdiff.estimator.points import as_dense, entries_per_row, magnitude
from pyg_ctxdiff.estimator.tables.columns import survey
from pyg_ctxdiff.estimator.tables.metric import WIDE, TableMetric, fit_table

METRICS = ("euclidean", "cosine", "centered_cosine", "standardized", "root", "table")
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
        fill: What stands in for NaN in each column, before all that.
    """

    name: str
    sparse: bool = False
    mean: np.ndarray | None = None
    scale: np.ndarray | None = None
    basis: np.ndarray | None = None
    fill: np.ndarray | float = 0.0

    def __call__(self, X: Any) -> Any:
        if self.sparse:
            X = csr_array(X, copy=True)
            X.data[np.isnan(X.data)] = 0
            if self.name == "cosine":
                rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
                X.data /= np.sqrt(np.bincount(rows, X.data.astype(float) ** 2))[rows]
            return X
        X = _filled_in(as_dense(X), self.fill)
        X = np.sqrt(X.clip(min=0)) if self.name == "root" else X
        X = X if self.mean is None else X - self.mean
        X = X if self.scale is None else X / self.scale
        X = X if self.basis is None else X @ self.basis
        return X if self.name in ("euclidean", "standardized") else _to_unit_length(X)

    def in_one_unit(self, X: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, float]:
        """The rows without gaps, and their unit."""
        return _filled_in(X, self.fill), 1.0


def fit_metric(
    X: Any, name: str, num_classes: int, coded: np.ndarray | None, may_be_table: bool = True
) -> Metric | TableMetric:
    """Fit the named metric to distinct rows, or with "auto" the one that suits them.

    `coded` are the columns that hold categories. "auto" gives a table only if it `may_be_table`.
    """
    if (size := magnitude(X)) and not 1 / LARGEST <= size <= LARGEST:
        raise ValueError(f"the largest value in 'X' is {size:g}, too extreme to square; rescale it")
    coded = np.empty(0, int) if coded is None else coded
    if len(coded) and name not in ("auto", "table"):
        raise ValueError(f"metric={name!r} needs numbers, and 'X' has categories; use 'auto'")
    stays_sparse = issparse(X) and _filled(X) < _SPARSE
    if stays_sparse and name not in ("auto", "euclidean", "cosine"):
        raise ValueError(f"metric={name!r} would make 'X' dense; use 'cosine' or 'euclidean'")
    if name in ("auto", "table") and may_be_table and not stays_sparse:
        dense = as_dense(X)
        certain = name == "table" or len(coded) > 0 or _has_units(dense)
        if certain or not _are_short_vectors(dense):
            columns = np.setdiff1d(np.arange(X.shape[1]), coded)
            if found := survey(dense, columns, np.inf if certain else WIDE):
                return fit_table(dense, found, coded)
    if name == "auto" and _filled(X) < (0.5 if issparse(X) else _SPARSE):
        name = "cosine"  # Like counts of words.
    if name in ("euclidean", "cosine") and _filled(X) < _SPARSE:
        return Metric(name, sparse=True)
    X = as_dense(X)
    known = ~np.isnan(X)
    fill = (X.sum(0, float, where=known) / known.sum(0).clip(min=1)).astype(X.dtype)
    return replace(_fit_vectors(_filled_in(X, fill), name, num_classes), fill=fill)


def _has_units(X: np.ndarray) -> bool:
    """Whether one of many filled columns varies far more than the others, as no vector's does.

    Among few columns, it takes less to drown the others.
    """
    if X.shape[1] < WIDE or _filled(X) <= 0.5:
        return False
    varying = np.sort((deviation := _deviation(X))[deviation > 0])
    return (
        len(varying) > 0
        and varying[-1] > min(X.shape[1] / 25, 20) * varying[(len(varying) - 1) // 2]
    )


def _are_short_vectors(X: np.ndarray) -> bool:
    """Whether too few columns to count as vectors show by their values that they share a unit."""
    if not 10 <= X.shape[1] < WIDE:
        return False
    on_a_sphere = np.allclose(np.linalg.norm(X, axis=1), 1, atol=1e-2) and X.min() < 0
    return on_a_sphere or _are_intensities(X) or _are_components(X)


def _are_intensities(X: np.ndarray) -> bool:
    """Whether the rows are like small images: on a blank ground, and saturated at one value."""
    if X.shape[1] < WIDE // 2 or np.nanmin(X, initial=0) < 0:
        return False
    top = np.nanmax(X, 0, initial=0)
    between = ((X > 0) & (top > X)).any(0)
    return bool(_filled(X) < 0.75 and (between & (top == top.max())).mean() > 0.5)


def _are_components(X: np.ndarray) -> bool:
    """Whether the columns are centred, uncorrelated and ever smaller, as principal ones are."""
    deviation = _deviation(X)
    if not (abs(X.mean(0)) < deviation).all() or deviation[0] < 1.2 * deviation[-1]:
        return False
    falling = np.corrcoef(np.log(deviation), np.log1p(np.arange(X.shape[1])))[0, 1] < -0.85
    between = np.corrcoef(X / deviation, rowvar=False)[np.triu_indices(X.shape[1], 1)]
    return bool(falling and abs(between).mean() < 0.12)


def _filled_in(X: np.ndarray, fill: np.ndarray | float) -> np.ndarray:
    return np.where(gaps, fill, X) if (gaps := np.isnan(X)).any() else X


def _fit_vectors(X: np.ndarray, name: str, num_classes: int) -> Metric:
    if name in ("euclidean", "cosine"):
        return Metric(name)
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
    rows = torch.from_numpy((X[:: -(-len(X) // _SAMPLE)] - mean) / varying[-1]).cpu()
    gram = rows @ rows.T if len(rows) < rows.size(1) else rows.T @ rows
    dimensions = float(gram.trace() ** 2 / gram.square().sum())  # The participation ratio.
    wide = X.shape[1] >= WIDE and dimensions >= 5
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
