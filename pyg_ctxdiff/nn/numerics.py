"""Elementwise functions that keep their values and gradients finite at the edge of their range."""

import torch
from torch import Tensor


def normalize_rows(values: Tensor, out: Tensor | None = None) -> Tensor:
    """Scale non-negative rows to sum to 1. Rows of zeros stay."""
    total = values.sum(1, keepdim=True)
    return torch.div(values, torch.where(total > 0, total, 1), out=out)


def unit_rows(values: Tensor) -> Tensor:
    """Scale rows to length 1. Rows of next to no length become zeros, and pass no gradient."""
    length = torch.linalg.vector_norm(values, dim=1, keepdim=True)
    return values / length.where(length > torch.finfo(length.dtype).tiny ** 0.4, torch.inf)


def bound(values: Tensor, low: float | Tensor, high: float | Tensor) -> Tensor:
    """`clamp`, for values that may sit exactly on a bound. There they keep their whole gradient,
    of which `clamp` passes all, half or none, depending on the version of torch."""
    if not values.requires_grad:
        return values.clamp(low, high)  # type: ignore[arg-type]
    return torch.where(values < low, low, torch.where(values > high, high, values))


def safe_sqrt(values: Tensor) -> Tensor:
    """The square root, with a gradient of 0 in place of NaN at 0."""
    positive = values > 0
    return torch.where(positive, values, 1).sqrt() * positive


def gaussian(sqdist: Tensor, sigma: float | Tensor) -> Tensor:
    # Products of results below exp(−40) would be subnormal, which slows a CPU many times over.
    return torch.exp_((sqdist * (-1 / sigma**2)).clamp_(min=-40))
