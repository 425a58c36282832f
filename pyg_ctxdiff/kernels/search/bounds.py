"""Lower bounds on distances, from matrix products.

‖x − y‖² = ‖x‖² + ‖y‖² − 2 x·y is fast but cancels. With the norms shrunk by more than rounding can
add, it never exceeds the true value.
"""

import torch
from torch import Tensor

from pyg_ctxdiff import _devices

ROUNDING = 2.0**-8  # Of bfloat16, the coarsest type that a product may run in.
UNDERFLOW = 1e-30  # Covers products of tiny coordinates, beside others of size 1.


def block_size(x: Tensor) -> int:
    """How many float32 distances to hold at once."""
    return 1 << (24 if x.device.type == "cpu" else 27)


def summing_error(features: int, dtype: torch.dtype) -> float:
    """A bound on the error of a squared distance, as a share of ‖x‖² + ‖y‖²."""
    return 4 * (features + 4) * torch.finfo(dtype).eps


def frame(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """A float64 centre of the points, and a unit that brings their coordinates within ±2."""
    ends = torch.stack([*x.aminmax(), *y.aminmax()]).abs().amax().double()
    return x[:: max(len(x) // 1024, 1)].double().mean(0), ends.clamp_(min=1e-150)


class Bounds:
    """Bounds in `dtype` on the squared distances from queries among `y` to the points `x`.

    Attributes:
        unit: The squared distance that counts as 1.
    """

    def __init__(self, x: Tensor, y: Tensor, dtype: torch.dtype) -> None:
        self._error, self._dtype = summing_error(x.size(1), dtype), dtype
        if dtype == torch.float32 and _devices.rounds_products(x.device):
            self._error += 3 * ROUNDING
        self._centre, self._length = frame(x, y)
        self.unit = self._length.square()
        self._points, self._offset = self._place(x)

    def table(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """The bounds `[Q, N]`, but for a term `[Q, 1]` of each query's own."""
        queries, own = self._place(queries)
        return torch.addmm(self._offset, queries, self._points.T, alpha=-2), own[:, None]

    def slack(self) -> Tensor:
        """About how far a bound can be below the truth."""
        return 4 * self._error * self._offset.amax() * self.unit

    def _place(self, x: Tensor) -> tuple[Tensor, Tensor]:
        placed = x.new_empty(x.shape, dtype=self._dtype)
        step = max(block_size(x) // 4 // x.size(1), 1)
        for part, into in zip(x.split(step), placed.split(step), strict=True):
            into.copy_((part - self._centre).div_(self._length))
        norm = torch.linalg.vector_norm(placed, dim=1).square_()
        return placed, norm.mul_(1 - self._error).sub_(torch.finfo(self._dtype).tiny * 1e8)
