"""The region terms of the active contour."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from pyg_ctxdiff._checks import check_tensor, require_range
from pyg_ctxdiff._features import as_matrix, check_features
from pyg_ctxdiff.nn.level_set.domain import Domain
from pyg_ctxdiff.ops.steps import region_force


@dataclass(frozen=True)
class Regions:
    """An image `[C, N]`, and weights λ₁ and λ₂ that broadcast to it."""

    domain: Domain
    image: Tensor
    lambda1: Tensor
    lambda2: Tensor

    def force(self, phi: Tensor, eps: float, constants: Module | None, fused: bool) -> Tensor:
        """F: the outside's misfit less the inside's."""
        shapes, weights = self.domain.shapes, (self.lambda1, self.lambda2)
        uniform = constants is None and all(w.shape[-1:] in ((), (1,)) for w in weights)
        if (
            fused
            and uniform
            and shapes is not None
            and (kernel := region_force(phi, self.image, *weights))
        ):
            table = torch.cat([weight.expand(self.image.size(0), 1) for weight in weights], 1)
            return kernel(phi, self.image, table, shapes, eps)
        inside, outside = self.misfits(phi, heaviside(phi, eps), constants)
        return outside - inside

    def misfits(self, phi: Tensor, inside: Tensor, constants: Module | None) -> list[Tensor]:
        """Σ_c λ (I − C)² at each pixel, for the inside and for the outside."""
        means = [self._mean(self.lambda1 * inside), self._mean(self.lambda2 * (1 - inside))]
        if constants is not None:
            means = list(self._predict(constants, phi, torch.stack(means)))
        return [
            (weight * (self.image - self.domain.spread(mean)).square()).sum(0)
            for weight, mean in zip((self.lambda1, self.lambda2), means, strict=True)
        ]

    def _mean(self, weight: Tensor) -> Tensor:
        total = self.domain.sum(weight)
        return self.domain.sum(weight * self.image) / total.where(total > 0, 1)

    def _predict(self, constants: Module, phi: Tensor, means: Tensor) -> Tensor:
        batch = self.domain.spread(torch.arange(self.domain.num_images, device=phi.device))
        means = means.permute(2, 0, 1)
        out = constants(self.image.T, phi, batch, means)
        if not isinstance(out, Tensor) or out.shape != means.shape:
            raise ValueError(f"'constants' must return a tensor of shape {list(means.shape)}")
        return out.to(means.dtype).permute(1, 2, 0)


def heaviside(phi: Tensor, eps: float) -> Tensor:
    return (phi / eps).atan().mul_(1 / math.pi).add_(0.5)


def check_inputs(phi: Any, x: Any, mu: Any, lambda1: Any, lambda2: Any) -> tuple[Tensor, ...]:
    """Return φ and μ, and then the fields of `Regions`, all in φ's dtype but at least float32."""
    wide = check_features("phi", as_matrix("phi", phi)).flatten()
    if phi.dim() != 1:
        raise ValueError(f"'phi' must have shape [N] (got {list(phi.shape)})")
    x = check_features("x", x, device=phi.device)
    if x.size(0) != phi.size(0):
        raise ValueError(f"'x' must have {len(phi)} rows, as 'phi' has (got {len(x)})")
    n, c = x.shape
    maps = [[n], [n, 1], [1, c], [n, c]]
    return (
        wide,
        _check_weight("mu", mu, wide, maps[:1]),
        x.T.to(wide.dtype).contiguous(),
        _check_weight("lambda1", lambda1, wide, maps),
        _check_weight("lambda2", lambda2, wide, maps),
    )


def _check_weight(name: str, value: Any, like: Tensor, shapes: list[list[int]]) -> Tensor:
    if isinstance(value, Real):
        if not 0 <= float(value) < math.inf:
            raise ValueError(f"'{name}' must be finite and not negative (got {value})")
        return like.new_full((), float(value))
    check_tensor(name, value, like.device)
    if list(value.shape) not in [[], *shapes]:
        raise ValueError(
            f"'{name}' must be a number or have the shape {' or '.join(map(str, shapes))} "
            f"(got {list(value.shape)})"
        )
    message = f"'{name}' has a negative, NaN or infinite value in row {{}}"
    return require_range(value.to(like.dtype), 0, message).t()
