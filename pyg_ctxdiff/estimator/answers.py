"""From `y`, `y_soft` and `class_embeddings` to a `Request`, and from one request to the next."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_consistent_length

from pyg_ctxdiff.estimator import tagging, targets
from pyg_ctxdiff.estimator.edits import edit
from pyg_ctxdiff.estimator.guesses import (
    check_rows,
    is_matrix,
    match_names,
    read_guesses,
    read_vectors,
)
from pyg_ctxdiff.estimator.request import Request


def read(rows: Any, y: Any, weight: Any, y_soft: Any, embeddings: Any) -> Request:
    """The request of a fit, without its prior and options."""
    count = rows.shape[0]
    if is_matrix(y):
        if embeddings is not None:
            raise ValueError("'class_embeddings' tells classes apart, and 'y' holds tags")
        return tagging.request_of(y, targets.read_weight(weight, count), y_soft)
    if y_soft is None and embeddings is None:
        classes, codes = targets.encode(y)
        check_consistent_length(rows, codes)
        return Request(classes, codes, targets.read_weight(weight, count), None, {})

    listed, vectors = ([], None) if embeddings is None else read_vectors(embeddings, rows.shape[1])
    labels = [None] * count if y is None else targets.read_targets(y, listed or [-1])
    # Without guesses these would be two classes. Now the guesses say whether -1 is one.
    signs = not listed and set(labels) == {-1, 1}
    if y is not None and not listed:
        labels = targets.read_targets(y, [] if signs else None)
    check_consistent_length(rows, labels)
    seen = sorted(set(labels) - {None}, key=repr)
    names: list[Any] = []
    guesses, closed = None, False
    if y_soft is not None:
        titles, guesses, closed = read_guesses(y_soft, count, listed or seen)
        names = _of_columns(guesses.shape[1], listed or seen) if titles is None else titles
    if signs and -1 in names:
        labels, seen = targets.read_targets(y, names), [-1, 1]
    if listed or closed:
        _check_listed("y", seen, listed or names)
        _check_listed("y_soft", names, listed or names)
    if not (every := {*listed, *names, *seen}):
        raise ValueError("'y' marks no row as labelled, and 'y_soft' has no guess")
    labelling = y if seen else None if closed else y_soft  # The classes get its dtype.
    classes = targets.sort_classes(every, getattr(labelling, "dtype", None))
    codes, weight = targets.places(labels, classes), targets.read_weight(weight, count)
    request = Request(classes, codes, weight, None, {})
    if guesses is not None:
        request = request._replace(guesses=_widened(guesses, names, classes), closed=closed)
    if vectors is not None:
        vectors = _widened(vectors.T, listed, classes).T
        request = request._replace(vectors=vectors, matches=match_names(rows, vectors), closed=True)
    return request


def edited(old: Request, rows: Any, labels: Any) -> Request:
    """After `rows` got `labels`."""
    if old.is_tags:
        return old._replace(codes=tagging.edited(old, rows, labels))
    classes, codes = edit(old.classes, old.codes, rows, labels, keep_classes=old.is_guessed)
    return _with_classes(old, classes, "labels")._replace(codes=codes)


def extended(old: Request, rows: Any, y: Any, weight: Any, y_soft: Any) -> Request:
    """With more rows, after those so far. `rows` are all of them."""
    first, count = len(old.codes), rows.shape[0] - len(old.codes)
    weight = np.append(old.weight, targets.read_weight(weight, count, may_be_zero=True))
    codes = np.concatenate([old.codes, np.full((count, *old.codes.shape[1:]), -1, old.codes.dtype)])
    new = old._replace(codes=codes, weight=weight)
    if old.vectors is not None:
        new = new._replace(matches=match_names(rows, old.vectors))
    if old.guesses is not None or y_soft is not None:
        guesses = np.full((len(codes), len(old.classes)), np.nan if old.is_tags else 0, np.float32)
        guesses[:first] = guesses[:first] if old.guesses is None else old.guesses
        new = new._replace(guesses=guesses)
    if y_soft is not None and old.is_tags:
        guesses[first:] = tagging.read_guesses(y_soft, count, old.classes)
    elif y_soft is not None:
        known = old.classes.tolist()
        names, chances, closed = read_guesses(y_soft, count, known)
        names = _of_columns(chances.shape[1], known) if names is None else names
        _check_listed("y", known if closed else [], names)
        new = _with_classes(
            new, targets.sort_classes({*known, *names}, old.classes.dtype), "y_soft"
        )
        new.guesses[first:] = _widened(chances, names, new.classes)  # type: ignore[index]
    if y is None:
        return new
    check_rows("y", y, count)
    return edited(new, np.arange(first, len(codes)), y)


def _of_columns(width: int, known: list[Any]) -> list[Any]:
    """The classes of columns without names: the known ones in order, or else numbers from 0."""
    if len(known) == width:
        return targets.sort_classes(set(known), None).tolist()
    if not set(known) <= set(range(width)):
        raise ValueError(
            f"'y_soft' has {width} columns, and the classes are {known}; give a column for each "
            "in sorted order, or a DataFrame whose columns name the classes"
        )
    return list(range(width))


def _with_classes(old: Request, classes: np.ndarray, name: str) -> Request:
    """With the same answers under other classes, which include the old if there are guesses."""
    if not old.is_guessed:
        return old._replace(classes=classes)
    names = old.classes.tolist()
    if old.closed:
        _check_listed(name, classes.tolist(), names)
        return old
    codes = np.append(targets.places(names, classes), -1)[old.codes]
    return old._replace(classes=classes, codes=codes, guesses=_widened(old.guesses, names, classes))


def _widened(values: Any, names: list[Any], classes: np.ndarray) -> np.ndarray:
    out = np.zeros((len(values), len(classes)), values.dtype)
    out[:, targets.places(names, classes)] = values
    return out


def _check_listed(name: str, found: list[Any], listed: list[Any]) -> None:
    if unknown := [label for label in found if label not in listed]:
        raise ValueError(
            f"'{name}' holds the class {unknown[0]!r}, which is none of those that have a vector "
            f"or a column of probabilities: {listed}"
        )
