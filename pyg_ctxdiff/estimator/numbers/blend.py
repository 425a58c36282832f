"""One number from the graph, a Gaussian process and trees, mixed by how well each does."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from pyg_ctxdiff.estimator.numbers.process import Process
from pyg_ctxdiff.estimator.numbers.trees import Trees

_USUAL = np.array([0.1, 0.65, 0.25])  # The shares of the graph, the process and the trees.
_BELIEF = 20.0  # What those count for, in labels with the usual error.
_FOLDS = 5


class NumberModel(NamedTuple):
    """Stored estimators hold these fields.

    Attributes:
        on_graph: The interpolated labels at each point `[n]`, standardised.
        shares: Those of the graph, the process and the trees.
        mean: That of the labels.
        unit: Their deviation.
    """

    on_graph: np.ndarray
    process: Process | None
    trees: Trees | None
    shares: np.ndarray
    mean: float
    unit: float

    @staticmethod
    def fit(
        x: np.ndarray | None,
        labelled: np.ndarray,
        y: np.ndarray,
        copies: np.ndarray,
        interpolate: Callable[[np.ndarray, np.ndarray], np.ndarray],
        by_column: bool,
    ) -> "NumberModel":
        """To the labels `y` of some points, whose order is as good as random.

        Args:
            x: The features of those points, or None if only the graph counts.
            copies: The number of labels that each is the mean of.
            interpolate: From some points and their values, to those of all points.
            by_column: As for `Process.fit`.
        """
        size = abs(y).max() or 1.0  # So that no square overflows.
        mean, unit = size * (y / size).mean(), size * (y / size).std()
        y = (y - mean) / (unit or 1)
        on_graph = interpolate(labelled, y)
        if x is None or unit == 0:
            return NumberModel(on_graph, None, None, np.array([1.0, 0, 0]), mean, unit)
        left_out = np.empty((len(y), 3))
        for fold in range(min(_FOLDS, len(y))):
            out = np.arange(len(y)) % _FOLDS == fold
            left_out[out, 0] = interpolate(labelled[~out], y[~out])[labelled[out]]
        process, left_out[:, 1] = Process.fit(x, y, copies, by_column)
        trees, left_out[:, 2] = Trees.fit(x, y, copies)
        return NumberModel(on_graph, process, trees, _shares(left_out - y[:, None]), mean, unit)

    def __call__(self, x: np.ndarray | None, on_graph: np.ndarray) -> np.ndarray:
        """For rows with these features, and these values from the graph."""
        out = self.shares[0] * on_graph
        if x is not None and self.process is not None and self.trees is not None:
            out = out + self.shares[1] * self.process(x) + self.shares[2] * self.trees(x)
        return self.mean + self.unit * out


def _shares(errors: np.ndarray) -> np.ndarray:
    """Those with a sum of 1 under which the errors `[L, 3]` cancel best, near the usual ones."""
    errors = errors / (np.sqrt(np.square(errors).mean(0).min()) + 1e-12)
    pull = np.sqrt(_BELIEF) * (np.eye(3) - _USUAL[:, None])
    # The best mix has the direction of the solution that is only drawn towards a sum of 1.
    rows = np.vstack([errors, pull, np.ones(3)])
    shares = nnls(rows, np.eye(1, len(rows), len(rows) - 1)[0])[0]
    return shares / shares.sum()
