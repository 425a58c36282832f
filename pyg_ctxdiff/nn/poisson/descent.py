"""Plain steps of conjugate gradients on every group of nodes, with no wait for the device."""

from collections.abc import Callable

import torch
from torch import Tensor

from pyg_ctxdiff.graph.groups import Groups

LANES = 16  # The CPU's kernels take this many columns at once.


class Descent:
    """Like `ops.steps.ConjugateGradients`, for any `flux`, and with goals `[K, G, 1]`."""

    def __init__(
        self,
        f: Tensor,
        residual: Tensor,
        flux: Callable[[Tensor], Tensor],
        leak: Tensor,
        inverse: Tensor,
        groups: Groups,
    ) -> None:
        leak, inverse = leak[:, None], inverse[:, None]
        if f.size(1) < LANES and f.is_cpu:  # Broadcasting a column over short rows is slow there.
            leak, inverse = leak.expand_as(f).contiguous(), inverse.expand_as(f).contiguous()
        self._f, self._residual, self._direction = f, residual, residual * inverse
        self._flux, self._leak, self._inverse, self._groups = flux, leak, inverse, groups
        self._error = groups.dot(residual, residual)
        self._energy = groups.dot(residual, self._direction)

    def advance(self, goals: Tensor) -> Tensor:
        """Return ‖residual‖² after each step, and the step's length, as `[K, 2, G, 1]`."""
        log = [value for goal in goals for value in self._step(goal)]
        return torch.stack(log).unflatten(0, (-1, 2))

    def _step(self, goal: Tensor) -> tuple[Tensor, Tensor]:
        dot, spread = self._groups.dot, self._groups.spread
        residual, direction = self._residual, self._direction
        change = self._flux(direction).addcmul_(self._leak, direction)
        length = _ratio(self._energy * (self._error > goal), dot(direction, change))
        step = spread(length)
        self._f.addcmul_(direction, step)
        residual.addcmul_(change, step, value=-1)
        descent = torch.mul(residual, self._inverse, out=change)
        previous, self._energy = self._energy, dot(residual, descent)
        torch.addcmul(descent, direction, spread(_ratio(self._energy, previous)), out=direction)
        self._error = dot(residual, residual)
        return self._error, length


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    """a / b, or 0 where huge weights have let b underflow."""
    return a / torch.threshold(b, 0, torch.inf)
