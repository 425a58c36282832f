"""The neighbour lists behind the graph. They are kept, so that new points can join them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from pyg_ctxdiff.estimator import batches
from pyg_ctxdiff.estimator.neighbors import Neighbors
from pyg_ctxdiff.estimator.points import Points, entries_per_row, fingerprints
from pyg_ctxdiff.estimator.space import Space
from pyg_ctxdiff.estimator.tables.metric import TableMetric

_ACROSS = 0.3  # The weight of the edges that join like numbers across categories.
_FAINT = 0.5  # What two categories lie apart for those, in distances to the farthest neighbour.


class Links(NamedTuple):
    """Stored estimators hold these fields.

    Attributes:
        near: Each point's nearest ones.
        faint: In a table, the points with their categories counting for just `faintness`. Without
            the neighbours `across` these, each mix of categories would be an island.
        apart: Whether the unlabelled points are a batch that needs bridges to the labelled ones.
        num_rows: The number of rows that the metric was chosen for.
    """

    near: Neighbors
    faint: Space | None
    faintness: float
    across: Neighbors | None
    apart: bool
    num_rows: int

    @staticmethod
    def of(
        near: Neighbors, space: Space, rows: Any, apart: bool, num_rows: int, device: Any
    ) -> "Links":
        """`rows` are those of the points, which only a table needs."""
        metric = space.metric
        if not isinstance(metric, TableMetric) or not (jump := metric.largest_jump()):
            return Links(near, None, 1, None, apart, num_rows)
        step = float(near.sqdist[:, -1:].sqrt().median().nan_to_num())
        faintness = min(_FAINT * step / jump, 1)
        faint = Space(metric, metric.points(metric.traits(rows), faintness), space.scales[:1])
        return Links(near, faint, faintness, faint.neighbors(None, device), apart, num_rows)

    def graph(self, space: Space, labelled: np.ndarray, device: Any) -> csr_array:
        """The symmetric affinities of the points, of which a mask marks the `labelled`."""
        affinities = self.near.affinities(space.scales)
        if self.across is not None:
            affinities += _ACROSS * self.across.affinities(space.scales[:1])
        if self.apart and 0 < labelled.sum() < len(labelled):
            affinities += batches.bridges(space, labelled, device)
        return (affinities + affinities.T) / 2

    def lie_apart(self, first: int) -> bool:
        """Whether the points from the `first` on may be a batch that is offset from the others."""
        new, by_chance = self.near.points[first:], first / len(self.near.points)
        return len(new) >= batches.FEWEST and float((new < first).float().mean()) < by_chance / 2

    def joined_by(
        self, points: Points, space: Space, rows: Any, counted: np.ndarray, device: Any
    ) -> tuple[Points, Space, "Links"]:
        """After more `rows`, of which those that are `counted` and no copies become points."""
        if space.metric.name == "cosine":
            counted = counted & (entries_per_row(rows) > 0)
        points, first = points.extended(fingerprints(rows), counted)
        if len(first) == 0:
            return points, space, self
        space = _longer(space, space.transform(rows[first], device))
        links = self._replace(near=space.extended(self.near, device))
        if self.faint is not None and self.across is not None:
            metric: Any = space.metric
            faint = _longer(self.faint, metric.points(metric.traits(rows[first]), self.faintness))
            links = links._replace(faint=faint, across=faint.extended(self.across, device))
        return points, space, links


def stacked(old: Any, new: Any) -> Any:
    """The rows of both, dense or sparse as the `old` ones are."""
    if issparse(old):
        return vstack([old, csr_array(new)], "csr")
    return np.vstack([old, new.toarray() if issparse(new) else new])


def _longer(space: Space, points: Any) -> Space:
    return replace(space, points=stacked(space.points, points.astype(space.points.dtype)))
