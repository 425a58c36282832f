"""The loss Σ_j (q_j − p_j)², with p_j = exp(base_j − ψ_jᵀ M ψ_j), for a block of nodes."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_ctxdiff.nn.diffusion.metric.linalg import eigh


class Objective(NamedTuple):
    """Each node's K entries. The unknown M is `[n, dim, dim]`, and positive semidefinite.

    Attributes:
        features: Each entry's ψψᵀ, flattened: `[n, dim², K]`.
        base: log p at M = 0 `[n, K]`.
        q: The diffusivities to explain `[n, K]`.
    """

    features: Tensor
    base: Tensor
    q: Tensor

    def log_restore(self, m: Tensor) -> Tensor:
        return self.base - (m.flatten(1)[:, None] @ self.features)[:, 0]

    def restore(self, m: Tensor) -> Tensor:
        lowest = math.log(torch.finfo(m.dtype).tiny) / 4  # Subnormal products would be slow.
        return self.log_restore(m).clamp(min=lowest).exp()

    def loss(self, p: Tensor) -> Tensor:
        return (self.q - p).square().sum(1)

    def gradient(self, p: Tensor) -> Tensor:
        """∂loss/∂M, where M restores p."""
        dim = round(self.features.size(1) ** 0.5)
        return 2 * (self.features @ ((self.q - p) * p)[..., None]).view(-1, dim, dim)

    def hessian(self, root: Tensor, bend: Tensor, gradient: Tensor) -> Tensor:
        """∂²loss/∂A² for M = A Aᵀ, given each term's second derivative in log p, and ∂loss/∂M."""
        eye = torch.eye(root.size(1), dtype=root.dtype, device=root.device)[None]
        in_m, chain = (self.features * bend[:, None]) @ self.features.mT, _kron(eye, 2 * root)
        return torch.baddbmm(_kron(2 * gradient, eye), chain.mT, in_m @ chain)


def project(m: Tensor) -> Tensor:
    """The nearest positive semidefinite matrices. 2 × 2 has a closed form, which is much faster."""
    if m.size(1) != 2:
        values, vectors = eigh(m)
        return vectors * values.clamp(min=0)[:, None] @ vectors.mT
    a, b, c, d = m.flatten(1).unbind(1)
    mean, excess, cross = (a + d) / 2, (a - d) / 2, (b + c) / 2
    radius = torch.hypot(excess, cross)
    mean = mean.maximum((mean + radius) / 2).clamp(min=0)
    shrink = torch.where(radius > mean, mean / radius, 1)
    excess, cross = shrink * excess, shrink * cross
    return torch.stack([mean + excess, cross, cross, mean - excess], dim=1).view(m.shape)


def _kron(a: Tensor, b: Tensor) -> Tensor:
    return (a[:, :, None, :, None] * b[:, None, :, None, :]).flatten(3).flatten(1, 2)
