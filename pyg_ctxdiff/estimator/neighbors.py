"""Weighted nearest neighbours, as SciPy matrices with a row for each query."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from pyg_ctxdiff._devices import on_host_if_limited
from pyg_ctxdiff.graph import knn
from pyg_ctxdiff.nn import KNNAffinity


class Neighbors(NamedTuple):
    """Each query's nearest points `[M, k]` and their squared distances, on the host.

    `unrelated` is a squared distance from which on a neighbour does not count.
    """

    points: Tensor
    sqdist: Tensor
    num_points: int
    unrelated: float = torch.inf

    def affinities(self, scales: tuple[int, ...]) -> csr_array:
        """The mean of `KNNAffinity`'s one-way weights for each number of neighbours."""
        weight, rows = torch.zeros_like(self.sqdist), torch.arange(len(self.points), device="cpu")
        target = rows[:, None].expand_as(weight)
        for k in scales:
            part = KNNAffinity().weigh(self.sqdist[:, :k].flatten(), target[:, :k].flatten())
            weight[:, :k] += part.view_as(weight[:, :k]) / len(scales)
        kept = self.sqdist < self.unrelated
        values, *ends = (t[kept].numpy() for t in (weight, target.int(), self.points.int()))
        return csr_array((values, tuple(ends)), shape=(len(rows), self.num_points))

    def without_own(self, first: int) -> "Neighbors":
        """One neighbour fewer, if the queries are the points from the `first` on."""
        count, k = self.points.shape
        own = self.points == torch.arange(first, first + count, device="cpu")[:, None]
        own[:, -1] |= ~own.any(1)  # Among points that coincide, it need not come first, or at all.
        index, sqdist = (t[~own].view(count, k - 1) for t in self[:2])
        return self._replace(points=index, sqdist=sqdist)


def search(points: Tensor, queries: Tensor | None, k: int, angular: bool = False) -> Neighbors:
    """Without `queries`, each point's nearest other points.

    If `angular`, sparse points have length 1, and two that share no column are unrelated.
    """
    if queries is None:
        return search(points, points, k + 1, angular).without_own(0)
    index, sqdist = (torch.from_numpy(t).view(len(queries), -1) for t in _knn(points, queries, k))
    return Neighbors(
        index, sqdist, len(points), 2 - 1e-5 if angular and points.is_sparse else torch.inf
    )


def search_few(points: np.ndarray, squares: np.ndarray, queries: np.ndarray, k: int) -> Neighbors:
    """Like `search`, with no set-up but the points' squared lengths: one pass for each query."""
    k, rounding = min(k, len(points)), (points.shape[1] + 4) * np.finfo(points.dtype).eps
    index, sqdist = np.empty((len(queries), k), int), np.empty((len(queries), k))
    for row, query in enumerate(queries.astype(float)):
        with np.errstate(all="ignore"):  # What overflows stays in doubt.
            rough = squares - points @ (2 * query).astype(points.dtype)
            error = rounding * (squares + query @ query)
            near = np.flatnonzero(~(rough - error > np.partition(rough + error, k - 1)[k - 1]))
        exact = np.square(points[near] - query).sum(1)
        order = exact.argsort(kind="stable")[:k]
        index[row], sqdist[row] = near[order], exact[order]
    return Neighbors(torch.from_numpy(index), torch.from_numpy(sqdist), len(points))


@on_host_if_limited
def _knn(points: Tensor, queries: Tensor, k: int) -> tuple:
    edges, sqdist = knn(points, queries, k, return_sqdist=True)
    return edges[0].cpu().numpy(), sqdist.cpu().numpy()
