"""Reading the user's `X`."""

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.utils.validation import check_array, check_non_negative

from pyg_ctxdiff.estimator.points import magnitude
from pyg_ctxdiff.estimator.tables.schema import EMBED, Schema, columns_of, fit_schema, is_frame


def read_rows(X: Any, precomputed: bool, estimator: Any = None) -> tuple[Any, Schema | None]:
    """The rows as numbers, and how they were read if some columns hold other things."""
    X = as_container(X)
    if not precomputed and _has_columns(X):
        schema = fit_schema(columns := columns_of(X))
        if (schema.kinds != "number").any() or not all(cells.is_number for cells in columns):
            return schema.encode(columns), schema
    return _read_numbers(X, precomputed, estimator), None


def read_new_rows(X: Any, precomputed: bool, estimator: Any) -> Any:
    """Rows from `as_container`, for an estimator that was fitted to numbers alone."""
    if not precomputed and _has_columns(X) and not all(c.is_number for c in columns_of(X)):
        return Schema(np.full(X.shape[1], "number"), {})(X)
    return _read_numbers(X, precomputed, estimator)


def with_categories_of(X: Any, rows: Any, schema: Schema | None) -> tuple[Schema, Any] | None:
    """As `Schema.extended`, for any `X` and the `rows` that `read_rows` gave."""
    if issparse(rows) or not _has_columns(X := as_container(X)):
        return None
    return (schema or Schema(np.full(X.shape[1], "number"), {})).extended(rows, X)


def as_container(X: Any) -> Any:
    """A DataFrame, a sparse matrix, or an array."""
    if hasattr(X, "obsm"):
        raise TypeError(
            "'X' is an AnnData; pass adata.obsm['X_pca'] or adata.X, or else "
            "adata.obsp['connectivities'] with affinity='precomputed'"
        )
    if is_frame(X) or issparse(X):
        return X
    if not isinstance(X, list | tuple) and not hasattr(X, "__array__"):
        raise TypeError(
            f"'X' must be an array, a DataFrame or a sparse matrix (got {type(X).__name__})"
        )
    if np.ma.is_masked(X):
        return X.astype(object).filled(np.nan) if X.dtype.kind != "f" else X.filled(np.nan)
    first = X[0] if isinstance(X, list | tuple) and X else None
    words = isinstance(first, str) or (isinstance(first, list | tuple) and str in map(type, first))
    array = np.asarray(X, object if words else None)  # NumPy would pad each text to the longest.
    if array.ndim == 1 and any(isinstance(cell, str) for cell in array[:100]):
        raise ValueError(f"'X' is a list of texts, and needs rows of numbers; {EMBED}")
    return array


def _read_numbers(X: Any, precomputed: bool, estimator: Any = None) -> Any:
    """A copy of `X`: an array, or sparse rows with sorted columns and no stored zeros."""
    finite = precomputed or "allow-nan"
    read = partial(
        check_array,
        X,
        "csr",
        copy=True,
        ensure_all_finite=finite,
        estimator=estimator,
        input_name="X",
    )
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


def _has_columns(X: Any) -> bool:
    """Whether the columns may differ in type."""
    filled = len(X.shape) == 2 and 0 not in X.shape
    return filled and (is_frame(X) or (not issparse(X) and X.dtype.kind in "OUTmM"))
