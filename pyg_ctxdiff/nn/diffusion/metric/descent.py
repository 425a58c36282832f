"""Minimising an `Objective`. Each node takes its own steps, and none raises its loss."""

import torch
from torch import Tensor

from pyg_ctxdiff.nn.diffusion.metric.linalg import eigh
from pyg_ctxdiff.nn.diffusion.metric.objective import Objective, project
from pyg_ctxdiff.ops.steps import steps_per_check


def convex_start(objective: Objective, prior: Tensor) -> Tensor:
    """Least squares on log q, pulled towards `prior` where the edges leave M open."""
    q = objective.q.clamp(min=0.03)
    weighted = objective.features * (q / q.amax(1, keepdim=True)).clamp(min=0.03)[:, None]
    normal = weighted @ objective.features.mT
    diagonal = normal.diagonal(dim1=1, dim2=2)
    diagonal += 1e-5 * diagonal.sum(1, keepdim=True) + 1e-20
    residual = objective.log_restore(prior) - q.log()
    change = torch.linalg.solve_ex(normal, weighted @ residual[..., None])[0]
    return project(prior + change.view(prior.shape))


def projected_gradient(objective: Objective, m: Tensor, num_steps: int) -> Tensor:
    """Projected gradient descent, with the step lengths of Barzilai and Borwein."""
    p = objective.restore(m)
    loss, gradient = objective.loss(p), objective.gradient(p)
    length = 1 / ((objective.features.square().sum(1) * p.square()).sum(1) + 1e-6)
    for _ in range(num_steps):
        trial = project(m - length[:, None, None] * gradient)
        p = objective.restore(trial)
        trial_loss, trial_gradient, step = objective.loss(p), objective.gradient(p), trial - m
        better, bend = trial_loss < loss, _dot(step, trial_gradient - gradient)
        length = torch.where(better & (bend > 0), _dot(step, step) / bend, length / 2).clamp(
            max=1e6
        )
        m, gradient = _where(better, trial, m), _where(better, trial_gradient, gradient)
        loss = _where(better, trial_loss, loss)
    return m


def gauss_newton(objective: Objective, m: Tensor, tol: float, max_iter: int) -> Tensor:
    """Damped Gauss-Newton steps on a factor M = A Aᵀ, which needs no projection.

    A node with some open and some closed edges is so ill-conditioned that ten of these steps do
    more than three hundred gradient steps.
    """
    values, vectors = eigh(m)
    # A column of zeros has no gradient, and could never grow.
    root = vectors * values.where(values > 1e-6 * values[:, -1:], 1e-2).sqrt()[:, None]
    out, rows, part = root.clone(), torch.arange(len(m), device=m.device), objective
    p, rounding = part.restore(root @ root.mT), 4 * torch.finfo(m.dtype).eps
    loss = part.loss(p)
    damping, active = torch.full_like(loss, 1e-2), torch.ones_like(loss, dtype=torch.bool)
    for count in range(1, max_iter + 1):
        gradient = part.gradient(p)
        hessian = part.hessian(root, 2 * p.square(), project(gradient))
        diagonal = hessian.diagonal(dim1=1, dim2=2)
        diagonal += damping[:, None] + 16 * rounding * diagonal.amax(1, keepdim=True)
        slope = 2 * gradient @ root
        step = torch.linalg.solve_ex(hessian, slope.flatten(1))[0].view(root.shape)
        trial = root - step
        trial_p = part.restore(trial @ trial.mT)
        trial_loss = part.loss(trial_p)
        better = active & (trial_loss <= loss * (1 + 4 * rounding))
        root, p = _where(better, trial, root), _where(better, trial_p, p)
        loss = _where(better, trial_loss, loss)
        damping = (damping * torch.where(better, 0.25, 5.0)).clamp(min=1e-9)
        active &= _dot(step, slope) > tol**2 * loss + rounding**2

        if count % steps_per_check(m):
            continue
        left = active.nonzero()[:, 0]
        if len(left) == 0:
            break
        if len(left) < 0.7 * len(rows):
            out[rows], part = root, Objective(*(t[left] for t in part))
            rows, root, p, loss, damping, active = (
                t[left] for t in (rows, root, p, loss, damping, active)
            )
    out[rows] = root
    polished = out @ out.mT
    before, after = (objective.loss(objective.restore(t)) for t in (m, polished))
    return _where(after < before * (1 + 4 * rounding), polished, m)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((1, 2))


def _where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return torch.where(condition.view(-1, *[1] * (a.dim() - 1)), a, b)
