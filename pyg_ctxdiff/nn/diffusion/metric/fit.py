"""Fitting one metric Q to each node's diffusivities, for a block of nodes at once.

With a = −log w and ψ = √a Uᵀr / ‖r‖, an edge's restored diffusivity is exp(a − ψᵀQψ). The unknown
is M = S (Q − floor I) S, where the diagonal S scales each axis of ψ to unit size. That conditions
the problem, and turns the constraint into M ⪰ 0.
"""

import torch
from torch import Tensor

from pyg_ctxdiff._devices import on_host_if_limited
from pyg_ctxdiff.nn.diffusion.metric.descent import convex_start, gauss_newton, projected_gradient
from pyg_ctxdiff.nn.diffusion.metric.linalg import eigh, pseudo_inverse
from pyg_ctxdiff.nn.diffusion.metric.objective import Objective

_FLOOR = 1e-3  # No eigenvalue of a metric is smaller.
_THINNEST = 1e-3  # An axis with a smaller share of the variance is not blown up to unit size.
_GRADIENT_STEPS = 5


@on_host_if_limited
def fit_metrics(
    directions: Tensor, a: Tensor, q: Tensor, *, tol: float, max_iter: int
) -> tuple[Tensor, Tensor]:
    """Minimise Σ_j (q_j − exp(a_j − ψ_jᵀQψ_j))² at each node.

    Args:
        directions: Uᵀr / ‖r‖ `[n, dim, K]`.
        a: −log w `[n, K]`. An entry with a = 0 and q = 1 plays no part.
        q: The diffusivities `[n, K]`.

    Returns:
        The metrics `[n, dim, dim]`, and the diffusivities that they restore `[n, K]`.
    """
    squares = a[:, None] * directions.square()
    variance = squares.detach().sum(2) / (a > 0).sum(1, keepdim=True).clamp(min=1)
    scale = (variance + _THINNEST * variance.sum(1, keepdim=True) + 1e-12).sqrt()
    unit = directions / scale[..., None]
    features = (unit[:, :, None] * unit[:, None]).flatten(1, 2) * a[:, None]
    objective = Objective(features, a - _FLOOR * squares.sum(1), q)

    with torch.no_grad():
        m = convex_start(objective, torch.diag_embed(scale.square() * (1 - _FLOOR)))  # From Q = I.
        m = projected_gradient(objective, m, min(max_iter, _GRADIENT_STEPS))
        if max_iter > _GRADIENT_STEPS:
            m = gauss_newton(objective, m, tol, max_iter - _GRADIENT_STEPS)
    if torch.is_grad_enabled() and (q.requires_grad or a.requires_grad):
        m = _attach_gradient(objective, m)
    metrics = m / (scale[:, :, None] * scale[:, None])
    # Beside a huge eigenvalue, rounding would swallow the floor.
    floor = _FLOOR + 4 * torch.finfo(m.dtype).eps * metrics.diagonal(dim1=1, dim2=2).sum(1, True)
    return metrics + torch.diag_embed(floor.expand_as(scale)), objective.restore(m)


def _attach_gradient(objective: Objective, m: Tensor) -> Tensor:
    """Differentiate the minimum itself, not the descent, by the implicit function theorem.

    Written as M = A Aᵀ the problem has no constraint, so A moves by −H⁺ times the change in the
    loss's gradient, where H is the Hessian in A.
    """
    values, vectors = eigh(m)
    root, p = vectors * values.clamp(min=0).sqrt()[:, None], objective.restore(m)
    gradient = objective.gradient(p)
    with torch.no_grad():
        hessian = objective.hessian(root, 2 * p * (2 * p - objective.q), gradient)
        flat = torch.finfo(m.dtype).eps ** 0.6
        inverse = pseudo_inverse(hessian, atol=1e-12, rtol=flat)
    change = 2 * (gradient - gradient.detach()) @ root  # Zero, with the gradient that matters.
    moved = root @ (inverse @ change.flatten(1)[..., None]).view(root.shape).mT
    return m - (moved + moved.mT)
