"""The level-set steps of `ChanVese` on a stack of images, for two regions or more."""

from collections.abc import Callable

import torch
from torch import Tensor

from pyg_ctxdiff.models.contour.stack import Stack
from pyg_ctxdiff.nn import LevelSetStep
from pyg_ctxdiff.nn.level_set.domain import Domain, stack_domain
from pyg_ctxdiff.nn.level_set.regions import Regions
from pyg_ctxdiff.nn.numerics import bound
from pyg_ctxdiff.ops.steps import ContourStencil, Scheme, contour_stencil

Flow = Callable[[Tensor, int], Tensor]  # From φ and a number of steps to the φ after them.
_NEVER = -1e30  # A level that no projection lifts to −1.


def two_regions(
    step: LevelSetStep, image: Tensor, mu: Tensor, stack: Stack, lambdas: tuple[float, float]
) -> Flow:
    """One φ `[B, 1, *size]`, clipped to [−1, 1] after each step."""
    pixels = image.transpose(0, 1).flatten(1)
    weights = torch.stack([image.new_full((), weight) for weight in lambdas])
    if stencil := _stencil(step, image, mu, stack):
        return lambda phi, count: stack.keep(stencil.descend(phi, pixels, weights, count), -1)

    if stack.mask is not None:
        weights = weights[:, None] * stack.mask.flatten()
    regions, lengths = Regions(_domain(step, mu, stack), pixels, *weights), mu.flatten()

    def advance(phi: Tensor, count: int) -> Tensor:
        phi = phi.flatten()
        for _ in range(count):
            phi = bound(step._advance(phi, lengths, regions), -1, 1)
        return phi.view_as(mu)

    return advance


def many_regions(
    step: LevelSetStep, image: Tensor, mu: Tensor, stack: Stack, weight: float
) -> Flow:
    """A φ for each region `[B, K, *size]`, whose shares (1 + φ) / 2 sum to 1 after each step.

    With K = 2 these would be the steps of `two_regions`, but for how often the means are taken.
    """
    move = _mover(step, image, mu, stack)

    def advance(phi: Tensor, count: int) -> Tensor:
        colours, present = stack.means(image, phi == phi.amax(1, keepdim=True))
        alive = torch.cat(list(present), 1).to(phi.dtype)
        misfit = torch.stack([(image - colour).square().sum(1) for colour in colours], 1)
        misfit, absent = weight * alive * misfit, _NEVER * (1 - alive)
        for _ in range(count):
            force = ((1 + phi) * misfit).sum(1, keepdim=True).sub(misfit, alpha=2)
            phi = _project(move(phi, force) + absent)
        return stack.keep(phi, -1)

    return advance


def _project(phi: Tensor) -> Tensor:
    """The nearest φ ≥ −1 whose shares sum to 1, by the method of Michelot (1986)."""
    excess = phi - phi.detach().amax(1, keepdim=True)  # Small numbers keep their digits.
    kept = (excess > -2).to(phi.dtype)
    for last in [False] * (phi.size(1) - 2) + [True]:
        level = ((excess * kept).sum(1, keepdim=True) - 2) / kept.sum(1, keepdim=True)
        kept = kept if last else (excess > level).to(phi.dtype)
    return (excess - level) * kept - 1


def _mover(
    step: LevelSetStep, image: Tensor, mu: Tensor, stack: Stack
) -> Callable[[Tensor, Tensor], Tensor]:
    """One step from φ under a given force."""
    if stencil := _stencil(step, image, mu, stack):
        return stencil.step
    domain, lengths = _domain(step, mu, stack), mu.flatten()
    return lambda phi, force: step._move(phi.flatten(), lengths, force.flatten(), domain).view_as(
        mu
    )


def _stencil(step: LevelSetStep, image: Tensor, mu: Tensor, stack: Stack) -> ContourStencil | None:
    make = contour_stencil(image) if step.uses_kernels else None
    scheme = Scheme(step.step_size, step.eps, step.eta, geometric=False)
    return None if make is None else make(mu, stack.mask, stack.spacing, scheme)


def _domain(step: LevelSetStep, mu: Tensor, stack: Stack) -> Domain:
    mask = None if stack.mask is None else stack.mask.expand_as(mu).flatten()
    return stack_domain(mu.flatten(0, 1), stack.spacing, mask, step.uses_kernels)
