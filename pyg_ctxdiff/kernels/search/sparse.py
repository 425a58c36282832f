"""Search among sparse rows, by SciPy's products on the host. Memory follows the entries."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

_BLOCK = 1 << 22  # The most distances at once.


def nearest(x: Tensor, y: Tensor, k: int, cosine: bool) -> tuple[Tensor, Tensor]:
    """Each query's nearest rows `[M, k]`, by distance and then by index, and the squared distances.

    The rows are coalesced COO matrices. The distances come from products, so they are good to
    about 10⁻¹⁶ times the rows' squared lengths.
    """
    k, columns = min(k, len(x)), np.union1d(*(t.indices()[1].cpu().numpy() for t in (x, y)))
    (points, size_x), (queries, size_y) = (_rows(t, columns, cosine) for t in (x, y))
    index, sqdist = np.empty((len(y), k), np.int64), np.empty((len(y), k))
    transposed, step = points.T.tocsr(), max(_BLOCK // max(len(x), 1), 1)
    for first in range(0, len(y) if k else 0, step):
        part = slice(first, first + step)
        block = (queries[part] @ transposed).toarray()
        block *= -2
        block += size_x
        last = np.partition(block, k - 1, axis=1)[:, k - 1, None]
        nearer, tied = block < last, block == last
        tied &= tied.cumsum(1, dtype=np.int32) <= k - nearer.sum(1, keepdims=True)
        found = (nearer | tied).nonzero()[1].reshape(-1, k)
        order = np.take_along_axis(block, found, 1).argsort(1, kind="stable")
        index[part] = np.take_along_axis(found, order, 1)
        sqdist[part] = np.take_along_axis(block, index[part], 1) + size_y[part, None]
    return torch.from_numpy(index).to(x.device), torch.from_numpy(sqdist.clip(min=0)).to(x.device)


def _rows(x: Tensor, columns: np.ndarray, cosine: bool) -> tuple[Any, np.ndarray]:
    """The rows on the given columns alone, and their squared lengths."""
    from scipy.sparse import csr_array

    (row, column), value = x.indices().cpu().numpy(), x.values().cpu().double().numpy()
    column = np.searchsorted(columns, column)
    size: np.ndarray = np.bincount(row, value**2, len(x))
    if cosine:  # Rows of zeros go to an axis of their own, as dense ones do.
        empty = np.flatnonzero(size == 0)
        value = np.append(value / np.sqrt(np.where(size > 0, size, 1))[row], np.ones(len(empty)))
        row, column = np.append(row, empty), np.append(column, np.full(len(empty), len(columns)))
        size = np.ones(len(x))
    return csr_array((value, (row, column)), shape=(len(x), len(columns) + 1)), size
