"""Rows that are copies of each other but for noise. They would use up each other's neighbours."""

import numpy as np
from scipy.sparse import coo_array, csgraph
from torch import Tensor

from pyg_ctxdiff.estimator.neighbors import Neighbors, search
from pyg_ctxdiff.estimator.points import as_tensor

_APART = 10.0  # Copies lie this many times nearer to each other than to any other point.
_TINY = 1e-4  # Of the data's extent. It serves where even a thin sample is full of copies.
_SLIGHT = 0.05  # Merging a smaller share of the points is not worth another search.


def near_copies(points: Tensor, neighbors: Neighbors) -> np.ndarray | None:
    """A number for each point `[n]`, which copies share; or None if there are hardly any."""
    others, distance = neighbors.points.numpy(), neighbors.sqdist.sqrt().numpy()
    count = len(others)
    if distance.size == 0 or count < 30:
        return None
    # In a thin sample, few points meet a copy of their own.
    chosen = np.random.RandomState(0).permutation(count)[: max(int(count**0.5), 20)]
    sample = points.index_select(0, as_tensor(chosen, points.device))
    sample = sample.coalesce() if sample.is_sparse else sample
    spacing = search(sample, None, len(chosen) - 1).sqdist.sqrt()
    limit = max(float(spacing[:, 0].quantile(0.8)) / _APART, _TINY * float(spacing[:, -1].median()))

    # A point's copies end at a jump in its distances, or else fill its list.
    near = distance < limit
    jump = near & (np.roll(distance, -1, axis=1) > _APART * distance)
    jump[:, -1] = False
    before_jump = np.flip(np.logical_or.accumulate(np.flip(jump, 1), 1), 1)
    crowded = near[:, -1] & ~jump.any(1)
    island = _components(others, np.repeat(crowded[:, None], others.shape[1], 1))
    # Dense data fills the lists too, but there they chain up into something wide.
    reach = np.bincount(island, distance[:, -1]) / np.bincount(island) ** (2 / 3)
    closed = (np.bincount(island, ~crowded) == 0) & (reach < limit)
    group = _components(others, before_jump | (crowded & closed[island])[:, None])
    return group if group.max() + 1 < (1 - _SLIGHT) * count else None


def _components(others: np.ndarray, linked: np.ndarray) -> np.ndarray:
    ends = linked.nonzero()[0], others[linked]
    links = coo_array((np.ones(len(ends[0])), ends), (len(others),) * 2)
    return csgraph.connected_components(links, directed=False)[1]
