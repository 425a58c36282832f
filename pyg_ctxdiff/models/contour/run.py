"""The loop of `ChanVese`: a stack of images steps together, and each leaves it once it settles."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from pyg_ctxdiff.models.contour.flow import Flow
from pyg_ctxdiff.models.contour.stack import Stack, ends
from pyg_ctxdiff.models.contour.start import opposes

_STEPS_PER_CHECK = 5


@dataclass(frozen=True)
class Contours:
    """Images on their way.

    Attributes:
        stack: Their grid.
        image: The images, in units of their contrast.
        mu: The weight of length, shaped like `phi`.
        phi: The level sets.
        guess: The inside by the default start, which takes over if a shape's contour vanishes.
        from_shape: Whether the start was a shape, which says nothing of which side is inside.
    """

    stack: Stack
    image: Tensor
    mu: Tensor
    phi: Tensor
    guess: Tensor
    from_shape: Tensor

    def __getitem__(self, rows: Tensor) -> "Contours":
        return Contours(*(getattr(self, field.name)[rows] for field in fields(self)))


def converge(
    contours: Contours,
    flow: Callable[[Contours], Flow],
    num_steps: int,
    tol: float,
    symmetric: bool,
) -> tuple[Tensor, Tensor]:
    """Each φ, and which images still move. `symmetric` says that both sides weigh the same."""
    rows = torch.arange(len(contours.phi), device=contours.phi.device)
    done_rows, done_phis, advance = [], [], None
    while num_steps and len(rows):
        count = min(_STEPS_PER_CHECK, num_steps)
        advance, before, num_steps = advance or flow(contours), contours.phi, num_steps - count
        contours = replace(contours, phi=advance(before, count))
        vanished, settled = _check(before, contours.phi, contours.stack, tol * count)
        if num_steps and not settled.any():
            continue
        contours, again = _restart(contours, vanished & settled)
        contours, flipped = _orient(contours, settled | (num_steps == 0))
        done = (settled & ~again & (~flipped | symmetric)).flatten()
        done_rows.append(rows[done])
        done_phis.append(contours.phi[done])
        rows, contours, advance = rows[~done], contours[~done], None
    order = torch.cat([*done_rows, rows]).argsort()
    return torch.cat([*done_phis, contours.phi])[order], order >= len(order) - len(rows)


def lost_sheets(phi: Tensor, guess: Tensor, stack: Stack) -> Tensor:
    """Which volumes lost a tenth of a start that is flat and at most two slices thick.

    In cubic voxels, the two faces of such a sheet cost more than it gains. Noise is not flat.
    """
    across, down, along = (
        stack.pairs(axis).sum(torch.ne(*ends(guess, axis))) for axis in stack.axes()
    )
    volume, lost = stack.sum(guess), stack.sum(guess & (phi[:, :1] <= 0))
    return ((10 * lost > volume) & (across > down + along) & (across >= volume)).flatten()


@torch.no_grad()
def _check(before: Tensor, phi: Tensor, stack: Stack, tol: float) -> tuple[Tensor, Tensor]:
    """Whether each contour has vanished, and whether that or a mean move within `tol` ends it."""
    length = sum(stack.pairs(axis).sum(phi.diff(dim=axis).abs_()) for axis in stack.axes(2))
    still = (stack.sum((phi - before).abs_()) - tol * length).sum(1, keepdim=True) <= 0
    vanished = ((stack.min(phi) > 0) | (stack.max(phi) <= 0)).all(1, keepdim=True)
    return vanished, (still | vanished) & (tol > 0)


def _restart(contours: Contours, vanished: Tensor) -> tuple[Contours, Tensor]:
    """Go to the default start where a shape's contour vanished."""
    again, phi = vanished & contours.from_shape, contours.phi
    if again.any():
        phi = (2 * contours.guess.to(phi.dtype) - 1).where(again, phi)
        contours = replace(contours, phi=phi, from_shape=contours.from_shape & ~again)
    return contours, again


def _orient(contours: Contours, ended: Tensor) -> tuple[Contours, Tensor]:
    """Swap the sides where a start from a shape ended inside out."""
    flipped, stack, phi = ended & contours.from_shape, contours.stack, contours.phi
    if flipped.any():
        flipped &= opposes(phi > 0, contours.guess, stack)
        contours = replace(contours, phi=stack.keep((-phi).where(flipped, phi), -1))
    return contours, flipped
