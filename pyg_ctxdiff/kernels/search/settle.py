"""Asking for more candidates until every query's neighbours are certain.

A search proposes candidates, with a bound on the distance of every point that it left out. A query
whose k-th candidate beats the bound is settled, and the others are asked again for more.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from pyg_ctxdiff.kernels.search.copies import surplus

# propose(query, count) gives `count` candidates [Q, count] for each of the numbered queries, their
# exact distances (infinite for a filler), and a lower bound [Q] on that of any other point.
Propose = Callable[[Tensor, int], tuple[Tensor, Tensor, Tensor]]

_CANDIDATES_AT_ONCE = 1 << 21
_SPARE = 2


def settle(
    out: Tensor,
    pending: Tensor,
    x: Tensor,
    batch_x: Tensor | None,
    proposer: Callable[[Tensor | slice], Propose],
) -> None:
    """Fill the rows `pending` of `out`. `proposer(rows)` sets up a search of `x[rows]`."""
    if len(pending) == 0:
        return
    k, size = out.size(1), len(x)
    propose, count, thinned = proposer(slice(None)), k + _SPARE, False
    while len(pending):
        if count > 4 * (k + _SPARE) and not thinned:
            points, thinned = (~surplus(x, batch_x, k)).nonzero()[:, 0], True
            propose, size = proposer(points), len(points)
        unsettled = ask(out, pending, propose, min(count, size))
        pending, count = unsettled if count < size else pending[:0], 4 * count


def ask(out: Tensor, pending: Tensor, propose: Propose, count: int) -> Tensor:
    """Write the best of `count` candidates to `out`, and return the queries that stay uncertain."""
    k, doubts = out.size(1), []
    for query in pending.split(max(_CANDIDATES_AT_ONCE // count, 1)):
        index, distance, bound = propose(query, count)
        index, order = index.sort(dim=1)
        distance, order = distance.gather(1, order).sort(dim=1, stable=True)
        out[query] = index.gather(1, order[:, :k]).masked_fill_(distance[:, :k] == torch.inf, -1)
        doubts.append((distance[:, k - 1] >= bound) & (bound < torch.inf))
    return pending[torch.cat(doubts)]
