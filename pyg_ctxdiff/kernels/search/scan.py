"""The CPU's search among many features: one pass over tiles of products in low precision.

A product bounds a distance from both sides. A point stays on a query's shortlist while its lower
bound is within the k-th smallest upper bound, and exact distances then rank the shortlist.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff import _devices
from pyg_ctxdiff.kernels.search.bounds import ROUNDING, UNDERFLOW, frame, summing_error
from pyg_ctxdiff.kernels.search.copies import surplus

_TILE = 2048
_MOST_NEIGHBORS = 128  # Shortlists are sorted by insertion.
_BLOCK = 1 << 18


class _Rounded(NamedTuple):
    """Points, padded to whole runs, and each one's terms in the bounds on half a squared distance.

    The lower bound is offset_x + offset_y − x·y, and the upper one is margin_x + margin_y more.
    """

    points: Tensor
    offset: ndarray
    margin: ndarray


def pays(x: Tensor, y: Tensor, k: int) -> bool:
    """In very many dimensions, sums drift."""
    return x.size(1) < 2**16 and k <= _MOST_NEIGHBORS and len(x) >= 32 * k and len(y) >= 256


def nearest(x: Tensor, y: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The lists, and the queries that have none, since rounding left too many points in doubt."""
    from pyg_ctxdiff.kernels.search.candidates import Shortlists

    exact = _has_exact_products(x) and (x is y or _has_exact_products(y))
    place = None if exact else frame(x, y)
    points = _round(x, place)
    queries = points if x is y else _round(y, place)
    if exact:  # Unequal keys differ by ½ or more, so this ranks ties and changes nothing else.
        points.offset[: len(x)] += np.linspace(0, 0.25, len(x))
    points.offset[: len(x)][surplus(x, None, k).numpy()] = np.inf
    lists = Shortlists(x, y, k, points.offset, points.margin, queries.margin)
    buffer = points.points.new_empty(_TILE**2)
    for i in range(0, len(y), _TILE):
        rows = queries.points[i : i + _TILE]
        # If x is y, a tile also serves as its mirror image. Its own comes first, as data that is
        # in order has the nearest points there.
        for j in range(i, -1, -_TILE) if x is y else range(0, len(x), _TILE):
            columns = points.points[j : j + _TILE].T
            tile = buffer[: len(rows) * columns.size(1)].view(len(rows), -1)
            dots = torch.mm(rows, columns, out=tile).bfloat16()
            lists.offer(dots, i, j, mirrored=False)
            if x is y and j < i:
                lists.offer(dots, i, j, mirrored=True)
    return lists.finish()


def _has_exact_products(x: Tensor) -> bool:
    """As small counts and one-hot codes do, among which most ties arise."""
    parts = x.split(max(_BLOCK // x.size(1), 1))
    return all(part.round().equal(part) and part.square().sum(1).max() <= 256 for part in parts)


def _round(x: Tensor, place: tuple[Tensor, Tensor] | None) -> _Rounded:
    """With no centre and unit to `place` them by, the points' products must be exact."""
    from pyg_ctxdiff.kernels.search.candidates import RUN, product_dtype

    dtype, size, step = product_dtype(), -(-len(x) // RUN) * RUN, max(_BLOCK // x.size(1), 1)
    points, norm = x.new_zeros(size, x.size(1), dtype=dtype), np.full(size, np.inf)
    for first in range(0, len(x), step):
        exact = x[first : first + step].double()
        exact = exact if place is None else (exact - place[0]).div_(place[1])
        points[first : first + len(exact)] = exact
        norm[first : first + len(exact)] = torch.linalg.vector_norm(exact, dim=1).square_().numpy()
    # The product is rounded to bfloat16, and maybe both of its factors were.
    roundings = 3 if dtype == torch.bfloat16 or _devices.rounds_products(x.device) else 1
    error = 1.01 * roundings * ROUNDING + summing_error(x.size(1), torch.float32)
    error, least = (2.0**-20, 2.0**-20) if place is None else (error, UNDERFLOW)
    offset, margin = norm * (1 - error) / 2 - least, norm * error + 2 * least
    return _Rounded(points, offset.astype(np.float32), margin.astype(np.float32))
