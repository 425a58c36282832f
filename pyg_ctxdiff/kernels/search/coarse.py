"""A shortlist of neighbours from points rounded to bfloat16, with a rigorous error bound.

Products of bfloat16 numbers are exact in float32 and in TF32, so the bound holds whatever matrix
precision the user has set.
"""

import math

import torch
from torch import Tensor

from pyg_ctxdiff._features import magnitude
from pyg_ctxdiff.kernels.dispatch import on_cpu

_TILE = 2048


def pays(x: Tensor, y: Tensor, k: int) -> bool:
    """In few dimensions neighbours are closer than rounding resolves; in very many, sums drift."""
    return 16 < x.size(1) < 2**16 and len(x) >= 16 * _length(k) and len(y) >= 256


def block_size(x: Tensor) -> int:
    """How many float32 distances to hold at once."""
    return 1 << (24 if x.device.type == "cpu" else 27)


def propose(x: Tensor, y: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return candidates for each query, and a lower bound on all other squared distances."""
    centre = x[:: max(len(x) // 1024, 1)].double().mean(0)
    scale = 2.0 ** -math.frexp(max(magnitude(x), magnitude(y)))[1]
    points = _round(x, centre, scale)
    queries = points if x is y else _round(y, centre, scale)
    shortlist = _shortlist_cpu if on_cpu(x) else _shortlist
    key, index = shortlist(points[0], queries[0], points[1].float(), _length(k))
    # The distance between rounded points is off by no more than both have moved. A point that moved
    # far is far from the centre too, so only points up to the candidates' reach need be counted.
    rounded = (2 * (key.amax(1).double() + queries[1])).clamp_(min=0).sqrt_()
    radius, order = (2 * points[1]).sqrt().sort()
    moved = points[2][order].cummax(0).values
    reach = 1.1 * ((2 * queries[1]).sqrt() + rounded)
    within = (torch.searchsorted(radius, reach, right=True) - 1).clamp_(min=0)
    bound = (rounded - queries[2] - moved[within]).clamp_(min=0) / scale
    return index, bound.square_()


def _length(k: int) -> int:
    return 2 * k + 10


def _round(x: Tensor, centre: Tensor, scale: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return the rounded points, a little less than half their squared norms, and their shifts."""
    dtype = torch.float32
    if on_cpu(x):
        from pyg_ctxdiff.kernels.search.candidates import product_dtype

        dtype = product_dtype()
    # The dot product is summed in float32, and on the CPU it is then rounded to bfloat16.
    error = (x.size(1) + 8) * 2.0**-22 + (2.0**-8 if on_cpu(x) else 0)
    rounded, norm, shift = x.new_empty(x.shape, dtype=dtype), [], []
    step = max(block_size(x) // 64 // x.size(1), 1)
    for part, into in zip(x.split(step), rounded.split(step), strict=True):
        exact = (part - centre).mul_(scale)
        near = into.copy_(exact.bfloat16()).double()
        norm.append(torch.linalg.vector_norm(near, dim=1))
        shift.append(torch.linalg.vector_norm(exact.sub_(near), dim=1))
    # The constant covers products that underflow.
    return rounded, torch.cat(norm).square_() * (1 - error) / 2, torch.cat(shift) + 1e-15


def _shortlist(x: Tensor, y: Tensor, offset: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """For each query, the `length` smallest keys `offset_j − x_j·y_i` and their points."""
    parts = [
        torch.addmm(offset, part, x.T, alpha=-1).topk(length, dim=1, largest=False, sorted=False)
        for part in y.split(max(block_size(x) // len(x), 1))
    ]
    return torch.cat([part.values for part in parts]), torch.cat([part.indices for part in parts])


def _shortlist_cpu(x: Tensor, y: Tensor, offset: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """The same by cache-sized tiles. When x is y, each tile also serves as its mirror image."""
    from pyg_ctxdiff.kernels.search.candidates import shortlist

    key = offset.new_full((len(y), length), torch.inf)
    index = torch.zeros_like(key, dtype=torch.long)
    for i in range(0, len(y), _TILE):
        rows = slice(i, i + _TILE)
        for j in range(i if x is y else 0, len(x), _TILE):
            columns = slice(j, j + _TILE)
            dots = (y[rows] @ x[columns].T).bfloat16()
            shortlist(dots, offset[columns], j, key[rows], index[rows])
            if x is y and j > i:
                shortlist(dots.T, offset[rows], i, key[columns], index[columns])
    return key, index
