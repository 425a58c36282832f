"""Farthest-point sampling, one graph to a thread."""

import numpy as np
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.cpu.launch import WORK_PER_RANGE, kernel, launch


def farthest_points(x: Tensor, ptr: ndarray, start: Tensor, out_ptr: ndarray) -> Tensor:
    out, gap, chosen = start.new_empty(out_ptr[-1]), np.full(len(x), np.inf), start.clone()
    work, counts, x = 4 * x.size(1) * np.diff(ptr), np.diff(out_ptr), x.T.contiguous()
    window = max(WORK_PER_RANGE // int(work.max(initial=1)), 1)  # So that Ctrl-C is heard.
    for done in range(0, counts.max(initial=0), window):
        slots = out_ptr[:-1] + np.minimum([[done], [done + window]], counts)
        total = int(work @ (slots[1] - slots[0]))
        launch(_farthest_points, len(start), total, out, x, ptr, slots, gap, chosen)
    return out


@kernel
def _farthest_points(
    begin: int,
    end: int,
    out: ndarray,
    x: ndarray,
    ptr: ndarray,
    slots: ndarray,
    gaps: ndarray,
    upcoming: ndarray,
) -> None:
    """Fill some slots of each graph. The `gaps` and its `upcoming` point carry on to the next."""
    for g in range(begin, end):
        gap, sqdist = gaps[ptr[g] : ptr[g + 1]], np.empty(ptr[g + 1] - ptr[g])
        chosen = upcoming[g] - ptr[g]
        for slot in range(slots[0, g], slots[1, g]):
            out[slot], gap[chosen], sqdist[:] = ptr[g] + chosen, -1, 0
            for d in range(len(x)):
                row = x[d, ptr[g] : ptr[g + 1]]
                centre = row[chosen]
                for p in range(len(row)):
                    sqdist[p] += (row[p] - centre) * (row[p] - centre)
            for p in range(len(gap)):
                gap[p] = sqdist[p] if sqdist[p] < gap[p] else gap[p]
            widest = -1.0
            for p in range(len(gap)):
                if gap[p] > widest:
                    chosen, widest = p, gap[p]
        upcoming[g] = ptr[g] + chosen
