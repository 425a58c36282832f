"""What the classifier and the regressor share: their rows, their graph, and their stored form."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from pyg_ctxdiff.estimator.points import Points
from pyg_ctxdiff.estimator.rows import as_container, read_new_rows
from pyg_ctxdiff.estimator.space import Space
from pyg_ctxdiff.estimator.stored import pack, unpack
from pyg_ctxdiff.estimator.tables.schema import Schema

NOT_KEPT = "the version that fitted this estimator did not keep {}; fit it again"
_Self = TypeVar("_Self", bound="GraphEstimator")


class GraphEstimator(BaseEstimator):
    """An estimator on the graph of its rows. Its `_not_stored` attributes are None when loaded."""

    _not_stored: tuple[str, ...] = ()
    transduction_: np.ndarray
    _schema: Schema | None
    _space: Space | None
    _points: Points
    _graph: csr_array

    @property
    def graph_(self) -> csr_array:
        check_is_fitted(self)
        if self._graph is None:
            raise AttributeError(NOT_KEPT.format("'graph_'"))
        edges, size = self._graph.tocoo(), len(self.transduction_)
        rows = self._points.rows.astype(np.int32)  # Much of scikit-learn refuses wider indices.
        return csr_array((edges.data, (rows[edges.row], rows[edges.col])), shape=(size, size))

    @property
    def metric_(self) -> str:
        check_is_fitted(self)
        return "precomputed" if self._space is None else self._space.metric.name

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return pack({name: state[name] for name in state if name not in self._not_stored})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(unpack(state) | dict.fromkeys(self._not_stored))

    @contextmanager
    def _all_or_nothing(self: _Self) -> Iterator[_Self]:
        """A draft of the estimator, whose attributes it takes in one step if the block succeeds."""
        draft = object.__new__(type(self))
        draft.__dict__ = dict(self.__dict__)
        yield draft
        self.__dict__ = draft.__dict__

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        X = as_container(X)
        if self._schema is not None and len(X.shape) == 2 and X.shape[0]:
            validate_data(self, X, reset=False, skip_check_array=True)
            return self._schema(X.toarray() if issparse(X) else X)
        rows = read_new_rows(X, self._space is None, self)
        validate_data(self, X, reset=False, skip_check_array=True)
        return rows
