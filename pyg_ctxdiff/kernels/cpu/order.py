"""The order in which a kernel visits the nodes. It changes no result."""

import numpy as np
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.launch import as_array, kernel
from pyg_ctxdiff.kernels.rows import Rows

_CACHE_BYTES = 1 << 23
_WIDE_ROW_BYTES = 256  # With narrower rows, the search costs as much as it saves.


def visiting_order(x: Tensor, rows: Rows) -> ndarray:
    """Breadth first if `x` outgrows the cache, so that successive nodes read the same rows."""
    order = np.arange(len(rows.ptr) - 1, dtype=np.uint32)
    if x.dim() == 2 and x.nbytes > max(_CACHE_BYTES, _WIDE_ROW_BYTES * (len(x) - 1)):
        _breadth_first(order, as_array(rows.ptr), as_array(rows.col))
    return order


@kernel
def _breadth_first(order: ndarray, ptr: ndarray, col: ndarray) -> None:
    seen, head, tail = np.zeros(len(order), np.bool_), 0, 0
    for root in range(len(order)):
        if not seen[root]:
            order[tail], seen[root], tail = root, True, tail + 1
        while head < tail:
            i, head = order[head], head + 1
            for p in range(ptr[i], ptr[i + 1]):
                if not seen[col[p]]:
                    order[tail], seen[col[p]], tail = col[p], True, tail + 1
