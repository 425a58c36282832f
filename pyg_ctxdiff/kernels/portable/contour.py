"""The level-set steps of `ChanVese`, with no gradient. Each pixel gathers its face neighbours."""

import math

import numpy as np
import torch
from torch import Tensor

from pyg_ctxdiff._waits import send
from pyg_ctxdiff.kernels.scheme import Scheme


class Stencil:
    """See `ContourStencil` in `protocol`. Values are `[B, K, neighbours, pixels]` here."""

    def __init__(
        self, mu: Tensor, mask: Tensor | None, spacing: tuple[float, ...], scheme: Scheme
    ) -> None:
        size, self._scheme, self._mu = mu.shape[2:], scheme, _flat(mu)
        own = torch.arange(size.numel(), dtype=torch.int32, device=mu.device).view(size)
        # A missing neighbour is the pixel itself, with a weight of 0.
        neighbors = own.expand(2 * len(size), *size).clone()
        for axis, count in enumerate(size):
            neighbors[2 * axis].narrow(axis, 1, count - 1).sub_(own.stride(axis))
            neighbors[2 * axis + 1].narrow(axis, 0, count - 1).add_(own.stride(axis))
        self._neighbors, self._counted = neighbors.flatten(), None if mask is None else _flat(mask)
        halves = send(np.repeat(0.5 / np.square(spacing, dtype=np.float32), 2), mu.device)
        self._weight = (neighbors != own).flatten(1) * halves[:, None]
        if self._counted is not None:
            self._weight = self._weight * (self._counted & self._around(self._counted))
        self._sides = send(np.array([[-1], [1]], np.float32), mu.device)

    def step(self, phi: Tensor, force: Tensor) -> Tensor:
        return self._step(_flat(phi), _flat(force)).view(phi.shape)

    def descend(self, phi: Tensor, image: Tensor, lambdas: Tensor, count: int) -> Tensor:
        shape, phi = phi.shape, _flat(phi)
        image = image.unflatten(1, (len(phi), 1, -1)).transpose(0, 1)
        eps, weights = phi.new_full((), self._scheme.eps), lambdas[:, None] * self._sides
        for _ in range(count):
            shares = torch.atan2(eps, phi * self._sides)  # π H and π (1 − H), with all digits.
            shares = shares if self._counted is None else shares.mul_(self._counted)
            means = (image * shares).sum(3, True).div_(shares.sum(3, True).clamp_(min=1e-30))
            force = (image - means).square_().mul_(weights).sum((1, 2), keepdim=True)
            phi = self._step(phi, force).clamp_(-1, 1)
        return phi.view(shape)

    def _step(self, phi: Tensor, force: Tensor) -> Tensor:
        """With G = δ(φ), which then cancels from all terms but 1 / Δt."""
        step_size, eps, eta, _ = self._scheme
        inertia, rise = math.pi / eps / step_size, self._around(phi).sub_(phi)
        rate = self._mu / rise.square().mul_(self._weight).sum(2, True).add_(eta**2).sqrt_()
        q = self._around(rate).add_(rate).mul_(self._weight)
        damping = q.sum(2, True).addcmul_(phi, phi, value=inertia).add_(inertia * eps**2)
        return phi.addcdiv(rise.mul_(q).sum(2, True).add_(force), damping)

    def _around(self, values: Tensor) -> Tensor:
        return values[:, :, 0].index_select(2, self._neighbors).unflatten(2, (-1, values.size(3)))


def _flat(values: Tensor) -> Tensor:
    return values.flatten(2)[:, :, None]
