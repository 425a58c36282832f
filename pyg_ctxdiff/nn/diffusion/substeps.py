"""Splitting a diffusion step that would overshoot."""

import torch
from torch import Tensor

from pyg_ctxdiff._checks import require_range
from pyg_ctxdiff._foreign import is_exported

MAX_SUBSTEPS = 10_000
_SLACK = 1e-5  # Rounding must not turn a step of exactly 1 into two.


def plan_substeps(rate: Tensor, conductance: Tensor, batch: Tensor | None) -> list[Tensor]:
    """Split each node's `rate` δ/d into shares that add up to it, one per substep.

    A node stays within its neighbours' range while share × Σ_j w q ≤ 1. All nodes of a graph take
    the same number of substeps, and then rest while other graphs go on.
    """
    need = (rate * conductance).detach() - _SLACK
    if is_exported():
        raise ValueError(
            "an exported model cannot split a step that overshoots; use a 'step_size' of at most "
            "1, and the plain or smooth diffusivity or none"
        )
    if torch.compiler.is_compiling():
        message = "a step would overshoot, and torch.compile cannot split it; lower 'step_size'"
        return [rate * (require_range(1 - need, 0, message) >= 0)]

    most = float(need.max()) if len(need) else 0.0
    if most <= 1:
        return [rate]
    if not most <= MAX_SUBSTEPS:
        raise ValueError(
            f"'step_size' times the diffusivity reaches {most:.3g}, which takes more than "
            f"{MAX_SUBSTEPS} substeps; lower one of them"
        )
    graph = torch.zeros_like(need, dtype=torch.long) if batch is None else batch
    graph = graph.unique(return_inverse=True)[1]
    count = torch.ones_like(need).scatter_reduce_(0, graph, need, "amax").ceil_()[graph]
    shares: list[Tensor] = []
    for stop in count.unique().long().tolist():
        shares += [rate / count * (count >= stop)] * (stop - len(shares))
    return shares
