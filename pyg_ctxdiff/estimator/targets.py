"""Between the user's labels and class numbers."""

from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_non_negative, column_or_1d

from pyg_ctxdiff._labels import read_labels


def read_targets(y: Any, classes: list[Any] | None = None, name: str = "y") -> list[Any]:
    """Each row's label, or None."""
    if y is None:
        raise ValueError("This classifier requires y to be passed, but the target y is None")
    if isinstance(y, list | tuple):
        y = np.array(y, dtype=object)  # It keeps numbers among strings, and shows nested rows.
    elif not hasattr(y, "__len__"):
        y = np.asarray(y)
    if len(shape := tuple(getattr(y, "shape", ()))) > 1:
        column_or_1d(np.empty(shape), warn=True)  # For scikit-learn's own warning, or its error.
    return read_labels(name, y, classes)


def encode(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes, and each row's place among them, or -1 for an unlabelled row."""
    labels = read_targets(y)
    distinct = set(labels) - {None}
    if not distinct:
        raise ValueError("'y' marks no row as labelled")
    classes = sort_classes(distinct, getattr(y, "dtype", None))
    return classes, places(labels, classes)


def sort_classes(distinct: set[Any], dtype: Any) -> np.ndarray:
    if len({isinstance(label, str) for label in distinct}) > 1:
        raise ValueError("'y' mixes strings with other labels")
    if any(isinstance(label, complex) for label in distinct):
        raise ValueError("'y' holds complex numbers, which are no classes")
    classes = as_classes(sorted(distinct), dtype)
    if classes.dtype.kind == "f" and np.isinf(classes).any():
        raise ValueError("Input y contains infinity")
    if classes.dtype.kind not in "iuOU":  # It would also warn of one label a class.
        check_classification_targets(classes)
    return classes


def places(labels: list[Any], classes: np.ndarray) -> np.ndarray:
    """Each label's place among the classes, or -1."""
    place = {label: number for number, label in enumerate(classes.tolist())}
    return np.array([place.get(label, -1) for label in labels], int)


def as_classes(labels: list[Any], dtype: Any) -> np.ndarray:
    """An array that holds the labels exactly: of the user's `dtype`, if that can."""
    texts = isinstance(labels[0], str)
    if isinstance(dtype, np.dtype) and dtype.kind == "U":
        return np.array(labels)
    own = [dtype] if isinstance(dtype, np.dtype) and dtype.kind in "biuf" else []
    for candidate in [] if texts else [*own, None, np.uint64]:
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                if (classes := np.array(labels, candidate)).tolist() == labels:
                    return classes
        except (OverflowError, TypeError, ValueError):
            continue
    return np.fromiter(labels, object)


def decode(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each row's best class. A row of zeros gets −1, or NaN if that is a class, or else None."""
    best, reached = scores.argmax(1), scores.any(1)
    if reached.all():
        return classes[best]
    marked = np.fromiter([*classes.astype(object), None], object)
    if classes.dtype.kind in "iuf":
        marker = np.array([np.nan]) if -1 in classes.tolist() else np.array([-1], np.int8)
        marked[-1], joined = marker.item(), np.append(classes, marker)
        marked = joined if joined[:-1].tolist() == classes.tolist() else marked  # Ids stay exact.
    return marked[np.where(reached, best, -1)]


def read_weight(sample_weight: Any, count: int, may_be_zero: bool = False) -> np.ndarray:
    if sample_weight is None:
        return np.ones(count)
    weight = check_array(
        sample_weight, ensure_2d=False, dtype=float, copy=True, input_name="sample_weight"
    )
    if weight.shape != (count,):
        raise ValueError(f"'sample_weight' must have shape ({count},) (got {weight.shape})")
    check_non_negative(weight, "'sample_weight'")
    if not (weight.any() or may_be_zero):
        raise ValueError("'sample_weight' must hold at least one weight that is not zero")
    return weight
