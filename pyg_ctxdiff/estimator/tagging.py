"""Tags: reading and editing them, and turning their scores `[N, 2 T]` into what the user sees."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pyg_ctxdiff._labels import is_missing
from pyg_ctxdiff.estimator.edits import read_row_numbers
from pyg_ctxdiff.estimator.guesses import is_matrix, read_matrix
from pyg_ctxdiff.estimator.request import Request
from pyg_ctxdiff.exceptions import CalibrationWarning, InputWarning, warn


def edited(old: Request, rows: Any, labels: Any) -> np.ndarray:
    rows, codes = read_row_numbers("rows", rows, len(old.codes)), old.codes.copy()
    if len(rows) == 0:
        return codes
    if is_matrix(labels):
        new = in_order("labels", labels, len(rows), old.classes)
    else:  # One for all.
        names = old.classes.tolist()
        if isinstance(labels, Mapping) or hasattr(labels, "to_dict"):
            if unknown := [name for name in dict(labels) if name not in names]:
                raise ValueError(
                    f"'labels' names {unknown[0]!r}, which is none of the tags {names}"
                )
            labels = [labels.get(name) for name in names]
        row = [labels] * len(names) if np.ndim(labels) == 0 else labels
        new = in_order("labels", [[None if is_missing(v) else v for v in row]], 1, old.classes)
    codes[rows] = new = np.where((new < 0) & (new >= 0).any(1, keepdims=True), codes[rows], new)
    if (overruled := (codes[rows] != new).any(1)).any():
        raise ValueError(f"row {rows[overruled][0]} is given twice, with two labels")
    return codes


def read_tags(name: str, tags: Any, count: int) -> tuple[list[Any] | None, np.ndarray]:
    """The tags' names if they have any, and 0, 1 or −1 for unknown `[N, T]`."""
    titles, values = read_matrix(name, tags, count)
    if (values == -1).any() and (values == 1).any() and not (values == 0).any():
        raise ValueError(f"'{name}' holds -1 and no 0; write 0 for no, and NaN for unknown")
    values = np.where(np.isnan(values), -1, values)
    if (odd := ~np.isin(values, (-1, 0, 1))).any():
        raise ValueError(
            f"'{name}' has several columns, so it must hold tags: 0, 1 or NaN (got "
            f"{values[odd][0]:g}). Pass a model's probabilities as 'y_soft'"
        )
    return titles, values.astype(np.int8)


def in_order(name: str, tags: Any, count: int, names: np.ndarray) -> np.ndarray:
    """Tags as `read_tags` gives them, with the columns of the fitted ones."""
    return _in_order(name, *read_tags(name, tags, count), names)


def request_of(y: Any, weight: np.ndarray, y_soft: Any) -> Request:
    titles, codes = read_tags("y", y, len(weight))
    names = np.arange(codes.shape[1]) if titles is None else np.array(titles, object)
    if (unknown := (codes < 0).all(0)).any() and y_soft is None:
        raise ValueError(f"'y' is unknown everywhere for the tag {names[unknown].tolist()[0]!r}")
    if (codes >= 0).all() and codes.sum(1).max() == 1 and 2 * codes.sum() < len(codes):
        warn(
            "Most rows of 'y' are all 0, which says that they have none of the tags. If they are "
            "unlabelled, make them NaN; and if a row has just one class, pass a column of classes",
            InputWarning,
        )
    guesses = None if y_soft is None else read_guesses(y_soft, len(weight), names)
    return Request(names, codes, weight, None, {}, guesses)


def _in_order(name: str, titles: list | None, values: np.ndarray, names: np.ndarray) -> np.ndarray:
    wanted = names.tolist()
    if titles is None or (names.dtype != object and set(titles) != set(wanted)):
        titles = wanted if values.shape[1] == len(wanted) else []
    if len(titles) != len(wanted) or set(titles) != set(wanted):
        raise ValueError(f"'{name}' must have a column for each of the tags {wanted}")
    return values if titles == wanted else values[:, [*map(titles.index, wanted)]]


def read_guesses(y_soft: Any, count: int, names: np.ndarray) -> np.ndarray:
    chances = _in_order("y_soft", *read_matrix("y_soft", y_soft, count), names)
    if ((chances < 0) | (chances > 1)).any():
        raise ValueError("'y_soft' must hold each tag's chance, from 0 to 1, or NaN")
    return chances.astype(np.float32)


def dtype_like(y: Any) -> np.dtype:
    """That of predicted tags."""
    dtype = getattr(y, "dtype", None)
    return dtype if isinstance(dtype, np.dtype) and dtype.kind in "biuf" else np.dtype(int)


def decode(scores: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Each tag's chance; and 1, 0, or −1 where nothing known of it reaches."""
    no, yes = scores[:, ::2], scores[:, 1::2]
    if (reached := no + yes > 0).all():
        return yes.copy(), (yes > no).astype(dtype)
    return yes.copy(), np.where(reached, yes > no, -1).astype(np.promote_types(dtype, np.int8))


def never_certain(scores: np.ndarray, request: Request) -> np.ndarray:
    """Where all that is known of a tag agrees, the other answer keeps half a label's chance."""
    pairs, least = scores.reshape(len(scores), -1, 2), 0.5 / ((request.codes >= 0).sum(0) + 1.01)
    sure = (pairs == 0).sum(2, keepdims=True) == 1
    return (
        np.where(sure, abs(pairs - least[:, None]), pairs)
        .astype(scores.dtype)
        .reshape(scores.shape)
    )


def warn_of_tags_without_a_no(request: Request) -> None:
    if (lacking := ~(request.codes == 0).any(0)).any() and not request.is_guessed:
        message = f"The tags {request.classes[lacking].tolist()} are 1 wherever they are known"
        warn(f"{message}, so every row gets them; mark some rows with 0", CalibrationWarning)
