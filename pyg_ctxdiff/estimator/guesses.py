"""Reading guessed labels and probabilities, and making guesses from the names of the classes."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from scipy.special import softmax
from sklearn.preprocessing import normalize

from pyg_ctxdiff._checks import check_scores
from pyg_ctxdiff._labels import is_missing, plain, read_labels, tidy
from pyg_ctxdiff.estimator.points import entries_per_row
from pyg_ctxdiff.estimator.request import Request
from pyg_ctxdiff.estimator.tables.schema import columns_of, is_frame

_SHARPNESS = 2.0  # In deviations of the cosines, so that it suits any encoder.


def read_vectors(embeddings: Any, width: int) -> tuple[list[Any], np.ndarray]:
    """The classes of `class_embeddings`, and a direction for each `[C, width]`."""
    if not isinstance(embeddings, Mapping):
        raise TypeError(
            "'class_embeddings' must map each class to a vector, as dict(zip(names, vectors)) does "
            f"(got {type(embeddings).__name__})"
        )
    if len(embeddings) < 2:
        raise ValueError("'class_embeddings' must hold at least two classes")
    vectors = []
    for name, vector in embeddings.items():
        try:
            own = np.atleast_2d(as_array(vector).astype(float))
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"'class_embeddings' must hold numbers, and {name!r} does not"
            ) from error
        if own.shape[1:] != (width,):
            raise ValueError(
                f"'class_embeddings' has a vector of shape {own.squeeze().shape} for {name!r}, but "
                f"'X' has {width} columns; embed both with the same model"
            )
        if not (np.isfinite(own).all() and own.any()):
            raise ValueError(f"the vector of {name!r} in 'class_embeddings' is zero, or not finite")
        vectors.append(normalize(own).mean(0))
    return read_names("class_embeddings", embeddings), np.stack(vectors)


def match_names(rows: Any, vectors: np.ndarray, axis: int | None = None) -> np.ndarray:
    """Probabilities `[N, C]` by the rows' angles to the vectors. An empty row gets zeros.

    With an `axis` of 1, no row depends on the others.
    """
    rows = rows.copy()
    np.nan_to_num(rows.data if issparse(rows) else rows, copy=False)
    cosine = normalize(rows, copy=False) @ normalize(vectors).T.astype(rows.dtype)
    cosine -= cosine.mean(1, keepdims=True)
    p = softmax(_SHARPNESS * cosine / cosine.std(axis, keepdims=True).clip(min=1e-12), 1)
    return (p * (entries_per_row(rows) > 0)[:, None]).astype(np.float32)


def share_of_names(request: Request, num_points: int) -> float:
    """Their say about a new row. It fades as there are fitted rows, or labels, to learn from."""
    seen = (num_points / 20 + request.given.sum()) / len(request.classes)
    return 1 / (1 + seen**2)


def is_matrix(values: Any) -> bool:
    """Whether it has several columns. In a list, a whole row may be missing."""
    if isinstance(values, list | tuple):
        rows: Any = (
            row for row in values if isinstance(row, list | tuple | np.ndarray | torch.Tensor)
        )
        return tuple(np.shape(next(rows, 0))) > (1,)
    return tuple(getattr(values, "shape", ()))[1:] > (1,)


def check_rows(name: str, values: Any, count: int) -> None:
    shape = getattr(values, "shape", None)
    if shape is None and isinstance(values, Sized):
        shape = (len(values),)
    if not shape or shape[0] != count:
        got = shape[0] if shape else f"one {type(values).__name__}"
        raise ValueError(f"'{name}' must have {count} rows, as 'X' has (got {got})")


def read_guesses(
    y_soft: Any, count: int, known: list[Any]
) -> tuple[list[Any] | None, np.ndarray, bool]:
    """The classes of the columns, if they have names; probabilities; and whether they were given.

    `known` are the classes so far. A row of zeros is no guess.
    """
    if isinstance(y_soft, Mapping):
        raise TypeError("'y_soft' must have an entry for each row, with None for no guess")
    check_rows("y_soft", y_soft, count)
    if is_matrix(y_soft):
        titles, values = read_matrix("y_soft", y_soft, count)
        return titles and _as_known(read_names("y_soft", titles), known), _chances(values), True
    labels = read_labels("y_soft", y_soft, known if len(known) > 1 else None)
    names = sorted(set(labels) - {None}, key=repr)
    if any(isinstance(name, float) and name % 1 for name in names):
        raise ValueError(
            "'y_soft' holds fractions; give a class for each row, or a column for each class"
        )
    if len(known) > 1 and len(names) > 1 and not set(known) & set(names):
        raise ValueError(f"'y_soft' guesses classes such as {names[0]!r}, and none of {known}")
    check_scores(count, len(names), 0, itemsize=4, arrays=20)
    place = {name: number for number, name in enumerate(names)}
    codes = np.array([place.get(label, -1) for label in labels])
    return names, (codes[:, None] == np.arange(len(names))).astype(np.float32), False


def read_matrix(name: str, matrix: Any, count: int) -> tuple[list[Any] | None, np.ndarray]:
    """The titles of its columns, unless they just count; and its numbers, with NaN for gaps."""
    titles = None
    if is_frame(matrix):
        columns = columns_of(matrix)
        titles = [plain(cells.name) for cells in columns]
        titles = None if titles == list(range(len(titles))) else titles
        words = [c.name for c in columns if (np.isnan(c.numbers()) & (c.names() != "")).any()]
        if words:
            raise ValueError(f"'{name}' must hold numbers, and its column {words[0]!r} does not")
        values = np.column_stack([cells.numbers() for cells in columns]).astype(float)
    else:
        try:
            if isinstance(matrix, list | tuple) and is_matrix(matrix):
                gap = [None] * max(map(np.size, matrix))
                matrix = [gap if np.ndim(row) == 0 and is_missing(row) else row for row in matrix]
            values = np.ma.filled(_real(as_array(matrix)), np.nan)
        except (TypeError, ValueError) as error:
            raise ValueError(f"'{name}' must be a matrix of numbers ({error})") from error
    if values.ndim != 2 or len(values) != count:
        raise ValueError(f"'{name}' must have {count} rows, as 'X' has (got shape {values.shape})")
    return titles, values


def read_names(option: str, names: Any) -> list[Any]:
    names = [*map(plain, names)]
    read = read_labels(option, names, [name for name in names if name == -1])
    if None in read or len(set(read)) < len(read):
        raise ValueError(f"'{option}' must name each class once (got {names})")
    return read


def as_array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        wide = torch.promote_types(values.dtype, torch.float64)
        return values.detach().cpu().to_dense().to(wide).numpy()
    return values.toarray() if issparse(values) else np.asanyarray(values)


def _real(values: np.ndarray) -> np.ndarray:
    if np.iscomplexobj(values):
        raise TypeError("they are complex")
    return values.astype(float)


def _as_known(titles: list[Any], known: list[Any]) -> list[Any]:
    """A file's header has made text of classes that are numbers."""
    spelled = {tidy(str(label)): label for label in known}
    titles = [spelled.get(tidy(title), title) for title in titles]
    if any(type(title) is int for title in titles):
        titles = [int(t) if isinstance(t, str) and t.isdecimal() else t for t in titles]
    return titles


def _chances(values: np.ndarray) -> np.ndarray:
    values = np.where(np.isnan(values), 0, values)
    if (bad := ((values < 0) | np.isinf(values)).any(1)).any():
        raise ValueError(
            f"'y_soft' has a negative or infinite value in row {bad.argmax()}; it takes "
            "probabilities, so apply softmax to logits"
        )
    totals = values.sum(1)[values.any(1)]  # Percentages and votes have equal ones.
    if values.max() > 1.001 and totals.min() < 0.9 * totals.max():
        raise ValueError(
            f"'y_soft' has the value {values.max():g} in row {values.max(1).argmax()}, which is no "
            "probability; drop any column of ids, and divide counts by their row's sum"
        )
    return normalize(values, "l1").astype(np.float32)
