"""The numbers to predict, and the rows as the models of the features see them."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.extmath import randomized_svd

from pyg_ctxdiff._labels import is_missing, plain
from pyg_ctxdiff.estimator.guesses import as_array, read_matrix
from pyg_ctxdiff.estimator.metrics import Metric
from pyg_ctxdiff.estimator.points import fingerprints
from pyg_ctxdiff.estimator.space import Space
from pyg_ctxdiff.estimator.tables.metric import TableMetric
from pyg_ctxdiff.estimator.tables.schema import is_frame

_RANK, _SAMPLE = 256, 8192


def read_numbers(y: Any) -> np.ndarray:
    """Floats `[N]` or `[N, columns]`, with NaN for no label."""
    if y is None:
        raise ValueError("This regressor requires y to be passed, but the target y is None")
    values = read_matrix("y", y, len(y))[1] if is_frame(y) else as_array(y)
    if values.dtype.kind in "cmM":
        raise ValueError(f"Complex data not supported, nor are times, and 'y' is {values.dtype}")
    if values.dtype.kind not in "biuf":
        cells = [np.nan if is_missing(cell) else plain(cell) for cell in values.ravel()]
        try:
            values = np.array(cells, float).reshape(values.shape)
        except (TypeError, ValueError) as error:
            raise ValueError(f"'y' must hold numbers, and NaN for no label ({error})") from error
    values = np.ma.filled(values.astype(float), np.nan)
    if values.ndim not in (1, 2) or values.shape[1:] == (0,):
        raise ValueError(f"'y' must have shape [N] or [N, columns] (got {values.shape})")
    if np.isinf(values).any():
        raise ValueError("Input y contains infinity")
    return values


class View(NamedTuple):
    """Rows under a metric, centred and of about length 1. Stored estimators hold these fields.

    Attributes:
        basis: The directions that wide rows are projected on first, or None.
        by_column: Whether each column has a meaning of its own, as in a table.
    """

    metric: Metric | TableMetric
    basis: np.ndarray | None
    mean: np.ndarray
    length: np.ndarray | float
    by_column: bool

    @staticmethod
    def fit(space: Space, rows: Any) -> "View":
        metric = space.metric
        is_table = isinstance(metric, TableMetric) and not metric.has_vector
        metric = metric.unweighted() if is_table else metric  # type: ignore[union-attr]
        sample, basis = _under(metric, rows[:: -(-rows.shape[0] // _SAMPLE)]), None
        if issparse(sample) or (sample.shape[1] > 4 * _RANK and not is_table):
            basis = randomized_svd(sample, min(_RANK, *sample.shape), random_state=0)[2].T
        x = np.asarray(sample if basis is None else sample @ basis, float)
        # Only the heavy tails of a table's numbers exceed a deviation of 1.
        unit = x.std(0).clip(min=1) if is_table else 1
        length = unit * (float(np.sqrt((x / unit).var(0).sum())) or 1)
        return View(metric, basis, x.mean(0), length, is_table or x.shape[1] <= 32)

    def __call__(self, rows: Any) -> np.ndarray:
        x = _under(self.metric, rows)
        return ((x if self.basis is None else x @ self.basis) - self.mean) / self.length

    @staticmethod
    def order(x: np.ndarray) -> np.ndarray:
        """One that is as good as random, and does not depend on that of the rows."""
        return fingerprints(np.round(x * 256)).argsort(kind="stable")


def _under(metric: Metric | TableMetric, rows: Any) -> Any:
    return metric.straightened(rows) if isinstance(metric, TableMetric) else metric(rows)
