"""Conjugate gradients on every component at once."""

from collections.abc import Callable

import torch
from torch import Tensor

from pyg_ctxdiff.models.label_propagation.groups import Groups


def conjugate_gradients(
    apply: Callable[[Tensor], Tensor],
    b: Tensor,
    start: Tensor,
    diagonal: Tensor,
    groups: Groups,
    *,
    tol: float,
    min_iter: Tensor,
    max_iter: int,
) -> tuple[Tensor, int, bool]:
    """Solve `apply(f) = b`, preconditioned by the operator's `diagonal` `[N]`.

    Each group has its own step lengths and stops on its own, so it gets the result that it would
    get alone: once ‖b − apply(f)‖ ≤ tol ‖b‖, but not before its `min_iter` `[G, 1]`.

    Returns:
        The solution, the number of iterations, and whether all groups converged.
    """
    check_every = 1 if b.device.type == "cpu" else 8  # A check makes the host wait for the device.
    inverse = diagonal.reciprocal()[:, None].expand_as(b).contiguous()
    scale = groups.dot(b, b)
    goal, noise = tol**2 * scale, (8 * torch.finfo(b.dtype).eps) ** 2 * scale

    f, residual = start.clone(), b - apply(start)
    direction = residual * inverse
    energy = groups.dot(residual, direction)
    active = torch.ones_like(goal, dtype=torch.bool)
    for iteration in range(max_iter + 1):
        error = groups.dot(residual, residual)
        active &= error > torch.where(min_iter > iteration, noise, goal)
        if iteration == max_iter or (iteration % check_every == 0 and not active.any()):
            break
        change = apply(direction)
        step = groups.spread(torch.where(active, energy / groups.dot(direction, change), 0))
        f.addcmul_(direction, step)
        residual.addcmul_(change, step, value=-1)
        descent = residual * inverse
        previous, energy = energy, groups.dot(residual, descent)
        momentum = groups.spread(torch.where(active, energy / previous, 0))
        direction = descent.addcmul_(direction, momentum)
    return f, iteration, not active.any()
