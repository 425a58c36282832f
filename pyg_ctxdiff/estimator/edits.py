"""Checking the rows and labels of an update, and applying them."""

from typing import Any

import numpy as np

from pyg_ctxdiff.estimator.targets import as_classes, read_targets


def read_row_numbers(name: str, rows: Any, count: int) -> np.ndarray:
    """A number, numbers or a mask, as numbers."""
    rows = np.atleast_1d(rows)
    if rows.dtype == bool and rows.shape == (count,):
        return np.flatnonzero(rows)
    if rows.size and rows.dtype.kind not in "iu":
        raise TypeError(f"'{name}' must hold row indices, or {count} booleans (got {rows.dtype})")
    if rows.ndim != 1:
        raise ValueError(f"'{name}' must be a vector (got shape {rows.shape})")
    if (outside := (rows < 0) | (rows >= count)).any():
        raise ValueError(f"'{name}' holds {rows[outside][0]}, out of range for {count} rows")
    return rows.astype(int)


def edit(
    classes: np.ndarray, codes: np.ndarray, rows: Any, labels: Any, keep_classes: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The classes and each row's place among them, after `rows` got `labels`.

    A class that is left without a label goes, unless the classes are to be kept.
    """
    rows = read_row_numbers("rows", rows, len(codes))
    if isinstance(labels, str) or not hasattr(labels, "__len__") or getattr(labels, "ndim", 1) == 0:
        labels = [labels] * len(rows)
    if len(labels) != len(rows):
        raise ValueError(f"there are {len(rows)} 'rows', but {len(labels)} 'labels'")
    labels, old = read_targets(labels, classes.tolist(), "labels"), classes.tolist()
    given = [_like(old[0], label) for label in labels if label is not None]
    every = sorted({*old, *given})
    place = {label: number for number, label in enumerate(every)}
    new = np.array([place.get(label, -1) for label in labels], int)
    places = np.array([place[label] for label in old])

    codes = np.where(codes < 0, -1, places[codes])
    codes[rows] = new
    if (overruled := codes[rows] != new).any():
        raise ValueError(f"row {rows[overruled][0]} is given twice, with two labels")
    if keep_classes:
        return as_classes(every, classes.dtype), codes
    if (codes < 0).all():
        raise ValueError("that would withdraw every label")
    used, codes[codes >= 0] = np.unique(codes[codes >= 0], return_inverse=True)
    return as_classes([every[number] for number in used], classes.dtype), codes


def _like(example: Any, label: Any) -> Any:
    """The label in a form that joins the classes without changing what they are."""
    if _kind(label) != (kind := _kind(example)):
        raise TypeError(f"the label {label!r} is of another type than the classes, {kind}")
    if kind == "whole numbers" and abs(label) >= 2**63 > abs(example):
        raise ValueError(f"the label {label!r} is too large for a class")
    return int(label) if kind == "whole numbers" else label


def _kind(label: Any) -> str:
    if isinstance(label, str | bool | np.bool_):
        return "strings" if isinstance(label, str) else "booleans"
    whole = isinstance(label, int | float | np.number) and float(label).is_integer()
    return "whole numbers" if whole else type(label).__name__ + " objects"
