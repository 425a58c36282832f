"""Cross-validation where only some rows have a label."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_consistent_length, check_random_state

from pyg_ctxdiff._checks import check_count
from pyg_ctxdiff.estimator.guesses import is_matrix
from pyg_ctxdiff.estimator.numbers.inputs import read_numbers
from pyg_ctxdiff.estimator.targets import encode
from pyg_ctxdiff.exceptions import warn_unused


class LabeledKFold(BaseCrossValidator):
    """Folds of the labelled rows, for `cross_val_score` and `GridSearchCV`.

    Each labelled row is in one test set, and each class is dealt evenly among them. Unlabelled
    rows, marked as for `ContextDiffusionClassifier`, are in every training set. `y` may also
    hold tags, or numbers with fractions, whose range is then dealt evenly.

    Args:
        n_splits: The number of folds, from 2 to the number of labelled rows.
        shuffle: Deal each class's rows in random order.
        random_state: The seed or generator for that.

    Example:
        >>> y = ["a", "b", None, "a", "b", None]
        >>> [(train.tolist(), test.tolist()) for train, test in LabeledKFold(2).split(y, y)]
        [([2, 3, 4, 5], [0, 1]), ([0, 1, 2, 5], [3, 4])]
    """

    def __init__(self, n_splits: int = 5, *, shuffle: bool = False, random_state: Any = None):
        self.n_splits = check_count("n_splits", n_splits, minimum=2)
        self.shuffle, self.random_state = shuffle, random_state
        warn_unused("without 'shuffle'", random_state=random_state is not None and not shuffle)

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the training rows and the test rows of each fold. `groups` is not used."""
        if y is None:
            raise ValueError("LabeledKFold needs 'y', to tell which rows have a label")
        codes = _strata(y)
        check_consistent_length(X, codes)
        rows = np.flatnonzero(codes >= 0)
        if len(rows) < self.n_splits:
            raise ValueError(
                f"'n_splits' is {self.n_splits}, but only {len(rows)} rows have labels"
            )
        if self.shuffle:
            rows = check_random_state(self.random_state).permutation(rows)
        fold = np.full(len(codes), -1)
        fold[rows[codes[rows].argsort(kind="stable")]] = np.arange(len(rows)) % self.n_splits
        for number in range(self.n_splits):
            yield np.flatnonzero(fold != number), np.flatnonzero(fold == number)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of folds."""
        return self.n_splits


def _strata(y: Any) -> np.ndarray:
    """A number for each labelled row, which like labels share, and -1 for the others."""
    has_fractions = not is_matrix(y) and any(
        isinstance(label, float | np.floating) and label % 1 > 0
        for label in np.ravel(np.asarray(y, object))
    )
    if not (is_matrix(y) or has_fractions):
        return encode(y)[1]
    values = read_numbers(y).reshape(np.shape(y)[0], -1)
    known = ~np.isnan(values)
    known &= (values != -1) | ~np.isin(values[known], (-1, 0, 1)).all()
    strata = np.unique(np.nan_to_num(values), axis=0, return_inverse=True)[1].ravel()
    return np.where(known.any(1), strata, -1)
