"""What the user has said about the rows."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pyg_ctxdiff.estimator.points import Points, pool_labels


class Request(NamedTuple):
    """All that one propagation depends on, beside the graph. Stored estimators hold these fields.

    Attributes:
        classes: Or the names of the tags.
        codes: Each row's place among the `classes` `[N]`, or −1 if it has no label. For tags they
            are 0, 1 or −1 `[N, T]`.
        weight: Each row's weight `[N]`.
        prior: The sizes of the classes, if they are known.
        options: The arguments of `ContextLabelPropagation`.
        guesses: Those of `y_soft` `[N, C]`, with zeros for none; or `[N, T]`, with NaN.
        vectors: Those of `class_embeddings` `[C, F]`.
        matches: The guesses that they give `[N, C]`.
        closed: Whether probabilities or vectors have listed all classes.
    """

    classes: np.ndarray
    codes: np.ndarray
    weight: np.ndarray
    prior: Any
    options: dict[str, Any]
    guesses: np.ndarray | None = None
    vectors: np.ndarray | None = None
    matches: np.ndarray | None = None
    closed: bool = False

    @property
    def is_tags(self) -> bool:
        return self.codes.ndim == 2

    @property
    def is_guessed(self) -> bool:
        return self.guesses is not None or self.vectors is not None

    @property
    def given(self) -> np.ndarray:
        """The rows whose label counts."""
        return (self.codes >= 0).reshape(len(self.weight), -1).any(1) & (self.weight > 0)

    def parts(self) -> list["Request"]:
        """This request, or one with a class for each value in each column of `codes`."""
        if not self.is_tags:
            return [self]
        classes = np.arange(max(self.codes.max() + 1, 2))
        return [Request(classes, codes, self.weight, None, {}) for codes in self.codes.T]

    def pooled(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Each point's class weights or tags, and what its label counts for."""
        if len(self.classes) == 0:
            return np.zeros((len(points.rows), 0), np.float32), np.ones(len(points.rows))
        if not self.is_tags:
            return pool_labels(points, self.codes, self.weight, len(self.classes))
        tags = self._mean(points, np.where(self.codes < 0, np.nan, self.codes))
        return tags, pool_labels(points, self.given - 1, self.weight, 1)[1]

    def pooled_guesses(self, points: Points) -> np.ndarray | None:
        found = [values for values in (self.guesses, self.matches) if values is not None]
        return self._mean(points, np.sum(found, 0)) if found else None

    def evidence(self, points: Points) -> list[np.ndarray]:
        """Class weights `[n, C]` that a table's columns may tell of."""
        found = [part.pooled(points)[0] for part in self.parts()]
        if not self.is_tags and (guesses := self.pooled_guesses(points)) is not None:
            best = (guesses == guesses.max(1, keepdims=True)) & (guesses > 0)
            found.append(best / best.sum(1, keepdims=True).clip(min=1))
        return [labels for labels in found if labels.any()] or found[:1]

    def codes_of(self, points: Points) -> np.ndarray:
        """Each point's commonest label, or −1. Of tags, the first counts."""
        labels = self.parts()[0].pooled(points)[0]
        return np.where(labels.any(1), labels.argmax(1) if labels.size else 0, -1)

    def count_changes(self, old: "Request") -> int:
        """The rows whose label is another than in an `old` request, which may have fewer rows."""
        then, now = (
            r.codes if r.is_tags else np.fromiter([*r.classes.tolist(), None], object)[r.codes]
            for r in (old, self)
        )
        changed = (then != now[: len(then)]).reshape(len(then), -1).any(1)
        return int(changed.sum() + self.given[len(then) :].sum())

    def _mean(self, points: Points, values: np.ndarray) -> np.ndarray:
        """Over each point's rows, leaving NaN out."""
        rows = np.flatnonzero((points.of_row >= 0) & (self.weight > 0))
        shape, weight = (len(points.rows), len(values)), self.weight[rows] / self.weight.max()
        copies = csr_array((weight, (points.of_row[rows], rows)), shape)
        with np.errstate(invalid="ignore"):
            return (copies @ np.nan_to_num(values) / (copies @ ~np.isnan(values))).astype(
                np.float32
            )


def is_by_class(prior: Any) -> bool:
    return isinstance(prior, Mapping) or hasattr(prior, "to_dict")  # Or a pandas Series.


def read_prior(prior: Any, classes: np.ndarray) -> Any:
    """The sizes in the order of the classes."""
    if not is_by_class(prior):
        return copy.deepcopy(prior)  # The caller may change theirs.
    if missing := [label for label in classes.tolist() if label not in prior]:
        raise ValueError(f"'class_prior' has no size for the classes {missing}")
    return [prior[label] for label in classes.tolist()]
