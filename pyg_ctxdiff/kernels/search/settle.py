"""Asking for more candidates until every query's neighbours are certain.

A search proposes candidates, with a bound on the distance of every point that it left out. A query
whose k-th candidate beats the bound is settled, and the others are asked again for more.
"""

from collections.abc import Callable

import torch
from torch import Tensor

# propose(query, count) gives `count` candidates [Q, count] for each of the numbered queries, their
# exact distances (infinite for a filler), and a lower bound [Q] on that of any other point.
Propose = Callable[[Tensor, int], tuple[Tensor, Tensor, Tensor]]

_CANDIDATES_AT_ONCE = 1 << 21
_SPARE = 2


def settle(
    out: Tensor,
    pending: Tensor,
    x: Tensor,
    batch_x: Tensor,
    proposer: Callable[[Tensor | slice], Propose],
) -> None:
    """Fill the rows `pending` of `out`. `proposer(rows)` sets up a search of `x[rows]`."""
    if len(pending) == 0:
        return
    k, points = out.size(1), torch.arange(len(x), device=x.device)
    propose, count, thinned = proposer(slice(None)), k + _SPARE, False
    while len(pending):
        if count > 4 * (k + _SPARE) and not thinned:
            # Copies of one point tie for ever, and all but the first k of them lose.
            points, thinned = _first_copies(x, batch_x, k), True
            propose = proposer(points)
        count, unsettled = min(count, len(points)), []
        for query in pending.split(max(_CANDIDATES_AT_ONCE // count, 1)):
            index, distance, bound = propose(query, count)
            index = points[index] if thinned else index
            unsettled.append(rank(out, query, index, distance, bound))
        pending = torch.cat(unsettled) if count < len(points) else pending[:0]
        count *= 4


def rank(out: Tensor, query: Tensor, index: Tensor, distance: Tensor, bound: Tensor) -> Tensor:
    """Write the best candidates to `out[query]`, and return the queries that remain uncertain."""
    k = out.size(1)
    rows = (distance[:, 1:] <= distance[:, :-1]).any(1).nonzero()[:, 0]
    by_index, order = index[rows].sort(dim=1)
    distance[rows], order = distance[rows].gather(1, order).sort(dim=1, stable=True)
    index[rows] = by_index.gather(1, order)
    out[query] = index[:, :k].masked_fill(distance[:, :k] == torch.inf, -1)
    return query[(distance[:, k - 1] >= bound) & (bound < torch.inf)]


def _first_copies(x: Tensor, batch: Tensor, limit: int) -> Tensor:
    """The points that have fewer than `limit` earlier copies in their graph."""
    kind = x.unique(dim=0, return_inverse=True)[1] + batch * len(x)
    kind, order = kind.sort(stable=True)
    copy = torch.arange(len(x), device=x.device) - torch.searchsorted(kind, kind)
    return order[copy < limit].sort().values
