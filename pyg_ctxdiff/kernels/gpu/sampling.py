"""Farthest-point sampling, one graph to a program. The points are known to be finite."""

import torch
import triton
import triton.language as tl
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff._waits import send
from pyg_ctxdiff.kernels.gpu.launch import launch

_BLOCK = 1024


def farthest_points(x: Tensor, ptr: ndarray, start: Tensor, out_ptr: ndarray) -> Tensor:
    out, gap = start.new_empty(int(out_ptr[-1])), x.new_full((len(x),), torch.inf)
    inputs = gap, x, send(ptr, x.device), start, send(out_ptr, x.device), x.size(1), _BLOCK
    # Fused multiply-adds would round otherwise than the CPU does, and so break ties otherwise.
    launch(_farthest_points, (len(start),), out, *inputs, enable_fp_fusion=False)
    return out


@triton.jit
def _farthest_points(
    out: tl.tensor,
    gap: tl.tensor,
    x: tl.tensor,
    ptr: tl.tensor,
    start: tl.tensor,
    out_ptr: tl.tensor,
    dim: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    graph = tl.program_id(0)
    first, end = tl.load(ptr + graph), tl.load(ptr + graph + 1)
    slot, stop = tl.load(out_ptr + graph), tl.load(out_ptr + graph + 1)
    chosen = tl.load(start + graph)
    while slot < stop:
        tl.store(out + slot, chosen)
        widest, farthest = tl.full([BLOCK], -1.0, tl.float64), tl.zeros([BLOCK], tl.int64)
        offset = first
        while offset < end:
            p = offset + tl.arange(0, BLOCK)
            sqdist, d = tl.zeros([BLOCK], tl.float64), 0
            while d < dim:
                difference = tl.load(x + p * dim + d, p < end, 0.0) - tl.load(x + chosen * dim + d)
                sqdist += difference * difference
                d += 1
            least = tl.where(p == chosen, -1.0, tl.minimum(tl.load(gap + p, p < end, -1.0), sqdist))
            tl.store(gap + p, least, p < end)
            farthest, widest = tl.where(least > widest, p, farthest), tl.maximum(least, widest)
            offset += BLOCK
        chosen = tl.min(tl.where(widest == tl.max(widest), farthest, end))
        slot += 1
        tl.debug_barrier()
