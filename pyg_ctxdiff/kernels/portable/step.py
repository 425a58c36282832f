"""A whole step of diffusion on a graph so small that launches, not bytes, take the time."""

import math

import torch
from torch import Tensor

from pyg_ctxdiff.kernels.portable.edges import (
    differences,
    edge_sum,
    fits_one_chunk,
    neighbor_sum,
    sum_of_edges,
)
from pyg_ctxdiff.kernels.portable.two_hop import common_neighbor_sum
from pyg_ctxdiff.kernels.protocol import LOWEST_LOGIT, Width
from pyg_ctxdiff.kernels.rows import Rows

_FLOORED = 1.001 * math.exp(LOWEST_LOGIT)


class Step:
    """See `DiffusionStep` in `protocol`."""

    def __init__(
        self, w: Tensor, rate: Tensor, width: Width | None, rows: Rows, turned: Rows
    ) -> None:
        scale, smooth = width[:2] if width else (None, False)
        self._share = w * rate.index_select(0, rows.targets)
        self._scale, self._rows, self._turned = scale, rows, turned
        self._context = _Context(rows, turned) if smooth else None
        if scale is None:
            self._kept = (1 - edge_sum(self._share, rows))[:, None]

    @staticmethod
    def suits(x: Tensor, width: Width | None, rows: Rows) -> bool:
        return fits_one_chunk(x, rows) and not (width and width.relative)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        d, weight = differences(x, self._rows), self._share
        saved: tuple[Tensor, ...] = ()
        if self._scale is not None:
            q = d.square().sum(1).mul_(self._scale).clamp_(min=LOWEST_LOGIT).exp_()
            saved = (q,) if self._context is None else (q, *self._context.forward(q))
            weight = weight * saved[-1]
        return x - sum_of_edges(d.mul_(weight[:, None]), self._rows), *saved

    def backward(self, grad: Tensor, x: Tensor, *saved: Tensor) -> Tensor:
        if self._scale is None:
            return neighbor_sum(grad, self._share, self._turned).addcmul_(self._kept, grad)
        # All of these are the negatives of gradients: in p d, in p, in q, in ‖d‖², and in d.
        d = differences(x, self._rows)
        pull = grad.index_select(0, self._rows.targets).mul_(self._share[:, None])
        slope = (pull * d).sum(1)
        slope = slope if self._context is None else self._context.backward(slope, *saved)
        slope.mul_(saved[0]).masked_fill_(saved[0] <= _FLOORED, 0).mul_(self._scale)
        pull.mul_(saved[-1][:, None]).addcmul_(d, slope[:, None], value=2)
        return sum_of_edges(pull, self._turned).sub_(sum_of_edges(pull, self._rows)).add_(grad)


class _Context:
    """The smooth diffusivity p of a symmetric q."""

    def __init__(self, rows: Rows, turned: Rows) -> None:
        assert rows.first_corner is not None
        self._rows, self._own = rows, rows.first_corner.diff() + 4
        self._reverse = torch.empty_like(rows.edge).index_put_((rows.edge,), turned.edge)

    def forward(self, q: Tensor) -> tuple[Tensor, Tensor]:
        """s_i + s_j, and p."""
        s, ends = edge_sum(q, self._rows).add_(1), self._rows.ends
        total = s.index_select(0, ends.flatten()).view(ends.shape).sum(0)
        support = common_neighbor_sum(q, q, self._rows).addcmul_(self._own, q)
        return total, support.div_(total).clamp_(max=1)

    def backward(self, grad: Tensor, q: Tensor, total: Tensor, p: Tensor) -> Tensor:
        """The gradient in q, of which an edge and its reverse each get a part."""
        half = grad.div_(total).mul_(p < 1)
        both = half + half.index_select(0, self._reverse)
        through_s = edge_sum(both * p, self._rows).index_select(0, self._rows.targets)
        return common_neighbor_sum(both, q, self._rows).addcmul_(self._own, half).sub_(through_s)
