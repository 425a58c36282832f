"""The loop of `ChanVese`: a stack of images steps together, and each leaves it once it settles."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff._waits import fetch, send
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
) -> tuple[Tensor, ndarray]:
    """Each φ, and which images still move. `symmetric` says that both sides weigh the same."""
    rows, device = np.arange(len(contours.phi)), contours.phi.device
    done_rows, done_phis, advance = [], [], None
    while num_steps and len(rows):
        count = min(_STEPS_PER_CHECK, num_steps)
        advance, before, num_steps = advance or flow(contours), contours.phi, num_steps - count
        contours = replace(contours, phi=advance(before, count))
        vanished, settled, from_shape = _check(before, contours, tol * count)
        if (again := vanished & settled & from_shape).any():
            contours = _restart(contours, again)
        done = settled & ~again
        if (ended := (settled | (num_steps == 0)) & from_shape & ~again).any():
            contours, flipped = _orient(contours, ended)
            done &= ~flipped | symmetric
        if done.any():
            done_rows.append(rows[done])
            done_phis.append(contours.phi[send(done.nonzero()[0], device)])
            left = (~done).nonzero()[0]
            rows, contours, advance = rows[left], contours[send(left, device)], None
    order = np.concatenate([*done_rows, rows]).argsort()
    phi = torch.cat([*done_phis, contours.phi])[send(order, device)]
    return phi, order >= len(order) - len(rows)


def lost_sheets(phi: Tensor, guess: Tensor, stack: Stack) -> Tensor:
    """For each image, the axis across a thin, flat start of which it lost a tenth, or else −1.

    The two faces of such a sheet or line cost more than it gains. Noise faces all ways alike,
    up to chance.
    """
    faces = [stack.pairs(axis).sum(torch.ne(*ends(guess, axis))) for axis in stack.axes()]
    ranked, axes = torch.stack(faces).flatten(1).sort(0, descending=True)
    volume, lost = (stack.sum(part).flatten() for part in (guess, guess & (phi[:, :1] <= 0)))
    excess = ranked[0] - ranked[1]
    is_sheet = (10 * lost > volume) & (3 * excess > 2 * volume) & (excess**2 > 25 * ranked[0])
    return axes[0].where(is_sheet, -1)


@torch.no_grad()
def _check(before: Tensor, contours: Contours, tol: float) -> tuple[ndarray, ndarray, ndarray]:
    """Whether each contour has vanished, whether that or a mean move within `tol` ends it, and
    whether it started from a shape."""
    phi, stack = contours.phi, contours.stack
    lengths = [stack.pairs(axis).sum(phi.diff(dim=axis).abs_()) for axis in stack.axes(2)]
    terms = stack.sum((phi - before).abs_()), stack.min(phi), stack.max(phi), contours.from_shape
    move, low, high, from_shape, *parts = fetch(*(t.flatten(1) for t in (*terms, *lengths)))
    still, vanished = (move - tol * sum(parts)).sum(1) <= 0, ((low > 0) | (high <= 0)).all(1)
    return np.asarray(vanished), (still | vanished) & (tol > 0), from_shape[:, 0]


def _restart(contours: Contours, rows: ndarray) -> Contours:
    """Go to the default start where a shape's contour vanished."""
    again = send(rows, contours.phi.device).view_as(contours.from_shape)
    phi = (2 * contours.guess.to(contours.phi.dtype) - 1).where(again, contours.phi)
    return replace(contours, phi=phi, from_shape=contours.from_shape & ~again)


def _orient(contours: Contours, rows: ndarray) -> tuple[Contours, ndarray]:
    """Swap the sides where a start from a shape ended inside out."""
    stack, phi = contours.stack, contours.phi
    flipped = opposes(phi > 0, contours.guess, stack)
    flipped &= send(rows, phi.device).view_as(flipped)
    phi = stack.keep((-phi).where(flipped, phi), -1)
    return replace(contours, phi=phi), fetch(flipped.flatten())[0]
