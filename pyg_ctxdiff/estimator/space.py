"""The points under their metric."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array, issparse
from torch import Tensor
from torch.nn.functional import pad

from pyg_ctxdiff.estimator.metrics import Metric
from pyg_ctxdiff.estimator.neighbors import Neighbors, search, search_few
from pyg_ctxdiff.estimator.points import as_dense, as_tensor
from pyg_ctxdiff.estimator.tables.metric import TableMetric

_FEW = 4  # Queries that are not worth a tree, or a copy of the points.
_AT_FIRST = 2


@dataclass(frozen=True)
class Space:
    """What places a new row among the fitted points. Stored estimators hold these fields.

    Attributes:
        points: The fitted points, after the metric.
        scales: The numbers of neighbours whose affinities are averaged.
        shift: What was subtracted from the unlabelled rows, to lay them on the labelled ones.
    """

    metric: Metric | TableMetric
    points: Any
    scales: tuple[int, ...]
    shift: np.ndarray | None = None

    def on(self, device: Any) -> Tensor:
        """The points, which stay on that device until another one is asked for."""
        if (key := torch.device(device)) not in self._tensors:
            self._tensors.clear()
            with torch.inference_mode(False):
                self._tensors[key] = as_tensor(self.points, device)
        return self._tensors[key]

    def neighbors(self, queries: Any, device: Any) -> Neighbors:
        """Of rows after the metric, or with None of the points themselves."""
        if queries is not None and not issparse(queries) and len(queries) <= _FEW:
            return search_few(self.points, self._squares, queries, max(self.scales))
        queries = None if queries is None else as_tensor(queries, device)
        points, angular = self.on(device), self.metric.name == "cosine"
        return search(points, queries, max(self.scales), angular)

    def extended(self, old: Neighbors, device: Any) -> Neighbors:
        """The points' own neighbours, from those that the first points have among themselves."""
        first, k, angular = old.num_points, max(self.scales), self.metric.name == "cosine"
        every, new = self.on(device), as_tensor(self.points[first:], device)
        of_new = search(every, new, k + 1, angular).without_own(first)
        room = (0, of_new.points.size(1) - old.points.size(1))  # The old points may have been few.
        index = torch.cat([pad(old.points, room), of_new.points])
        sqdist = torch.cat([pad(old.sqdist, room, value=torch.inf), of_new.sqdist])
        # Few new points enter an old one's list, so ask for more only while all of them do.
        rows, wanted = torch.arange(first, device="cpu"), min(_AT_FIRST, k)
        while len(rows):
            found = search(new, as_tensor(self.points[rows.numpy()], device), wanted, angular)
            done = (found.sqdist[:, -1] >= sqdist[rows, -1]) | (wanted >= min(k, len(new)))
            own = rows[done]
            both, order = torch.cat([sqdist[own], found.sqdist[done]], 1).sort(stable=True)
            ends = torch.cat([index[own], first + found.points[done]], 1).gather(1, order)
            sqdist[own], index[own] = both[:, : index.size(1)], ends[:, : index.size(1)]
            rows, wanted = rows[~done], k
        return of_new._replace(points=index, sqdist=sqdist)

    def place(self, X: Any, device: Any) -> tuple[Tensor, csr_array]:
        """New rows after the metric, and their affinities to the points."""
        rows = self.transform(X, device)
        return as_tensor(rows, device), self.neighbors(rows, device).affinities(self.scales)

    def transform(self, X: Any, device: Any) -> Any:
        """New rows after the metric.

        After a shift, a row counts as being from whichever of the two sets puts it nearer to one.
        """
        rows = self.metric(X)
        if self.shift is not None:
            moved = self.metric(as_dense(X) - self.shift)
            gaps = [self.neighbors(r, device).sqdist[:, :1] for r in (rows, moved)]
            rows = np.where((gaps[1] < gaps[0]).numpy(), moved, rows)
        return rows

    @cached_property
    def _squares(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.points, self.points)

    @cached_property
    def _tensors(self) -> dict[torch.device, Tensor]:
        return {}
