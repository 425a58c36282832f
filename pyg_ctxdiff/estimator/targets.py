"""Between the user's labels, of any type and with any marker for none, and class numbers."""

from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_non_negative, column_or_1d

from pyg_ctxdiff.exceptions import InputWarning, warn


def read_targets(y: Any, classes: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return `y` as a vector, and which of its rows are labelled.

    −1 marks an unlabelled row, unless another marker does, or it is one of the known `classes`.
    """
    if y is None:
        raise ValueError("This classifier requires y to be passed, but the target y is None")
    if np.ma.is_masked(y):
        y = y.tolist()  # Masked entries become None.
    if isinstance(y, list | tuple) and any(isinstance(label, str) for label in y):
        y = np.array(y, dtype=object)  # NumPy would turn -1 and NaN among strings into strings.
    y = column_or_1d(np.asarray(y), warn=True)
    labels = y.tolist()
    missing = np.array([_is_missing(label) for label in labels], dtype=bool)
    if y.dtype.kind == "U":
        missing |= y == "nan"
    present = [None if gap else label for label, gap in zip(labels, missing, strict=True)]
    if classes is not None:
        markers = {-1, "-1"} - set(classes.tolist())
    elif any(isinstance(label, str) and not _is_integer(label) for label in present):
        markers = {-1, "-1"}  # Among words, it is no class.
    else:
        markers = set() if missing.any() else {-1, "-1"}
    return y, ~missing & np.array([label not in tuple(markers) for label in present], dtype=bool)


def encode(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes, and each row's place among them, or -1 for an unlabelled row."""
    y, known = read_targets(y)
    if set(y[known].tolist()) == {1} and not known.all() and set(y[~known].tolist()) == {-1}:
        warn(
            "'y' holds only -1 and 1, which are read as two classes; to mark unlabelled rows "
            "beside a single class, use NaN",
            InputWarning,
        )
        known[:] = True
    elif y[known].tolist().count(-1) > len(y) / 2:
        warn(
            "Most of 'y' is -1, which is read as a class because 'y' has missing values too; "
            "if those rows are unlabelled, mark them in the same way",
            InputWarning,
        )
    if not known.any():
        raise ValueError("'y' marks no row as labelled")
    given = y[known]
    if given.dtype == object and len({isinstance(label, str) for label in given}) > 1:
        raise ValueError("'y' mixes strings with other labels")
    if given.dtype == object and not isinstance(given[0], str):
        given = np.array(given.tolist())  # Numbers, which were objects only beside None.
    if given.dtype.kind == "f" and np.isinf(given).any():
        raise ValueError("Input y contains infinity")
    if given.dtype.kind not in "iuOU":  # It would also warn of one label a class.
        check_classification_targets(np.unique(given))
    codes = np.full(len(y), -1)
    classes, codes[known] = np.unique(given, return_inverse=True)
    return classes, codes


def decode(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each row's best class. A row of zeros gets −1, or NaN if that is a class, or else None."""
    labels, reached = classes[scores.argmax(1)], scores.any(1)
    if reached.all():
        return labels
    marker: Any = (
        None if classes.dtype.kind not in "iuf" else np.nan if -1 in classes else np.int8(-1)
    )
    labels = labels.astype(np.promote_types(classes.dtype, np.array(marker).dtype))
    labels[~reached] = marker
    return labels


def read_weight(sample_weight: Any, count: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(count)
    weight = check_array(
        sample_weight, ensure_2d=False, dtype=float, copy=True, input_name="sample_weight"
    )
    if weight.shape != (count,):
        raise ValueError(f"'sample_weight' must have shape ({count},) (got {weight.shape})")
    check_non_negative(weight, "'sample_weight'")
    if not weight.any():
        raise ValueError("'sample_weight' must hold at least one weight that is not zero")
    return weight


def _is_missing(label: Any) -> bool:
    # Only a missing value (NaN, or pandas' NA) fails to give True when compared with itself.
    blank = isinstance(label, str) and not label.strip()
    return label is None or blank or str(label == label) != "True"


def _is_integer(text: str) -> bool:
    return text.removeprefix("-").isdecimal()
