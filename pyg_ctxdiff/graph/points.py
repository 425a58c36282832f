"""Reading the points that a graph is built on."""

from typing import Any

import torch
from torch import Tensor

from pyg_ctxdiff._checks import check_finite, check_tensor

LARGEST = 1e150  # Squares of larger numbers overflow float64.


def check_points(name: str, x: Any, device: torch.device | None = None) -> Tensor:
    """Return finite points as a matrix `[N, F]`, in float32 if that holds them, else float64."""
    check_tensor(name, x, device)
    if x.dim() == 1:
        x = x[:, None]
    if x.dim() != 2 or x.size(1) == 0:
        raise ValueError(f"'{name}' must have shape [N, F] with F > 0 (got {list(x.shape)})")
    wide = x.dtype == torch.float64 or (not x.is_floating_point() and magnitude(x.float()) >= 2**24)
    x = check_finite(name, x.double() if wide else x.float())
    if x.dtype == torch.float64 and magnitude(x) > LARGEST:
        raise ValueError(f"'{name}' has values beyond {LARGEST:g}, whose squares overflow")
    return x.contiguous()


def magnitude(x: Tensor) -> float:
    """The largest absolute value, found without a copy of `x`."""
    return float(torch.stack(x.detach().aminmax()).abs().max()) if x.numel() else 0.0


def to_sphere(x: Tensor) -> Tensor:
    """Map points to float64 unit vectors, so that distances order them by angle.

    Zero vectors go to an axis of their own: alike, and at right angles to everything else.
    """
    x = x.double()
    norm = torch.linalg.vector_norm(x, dim=1, keepdim=True)
    return torch.cat([x / torch.where(norm > 0, norm, 1), norm == 0], dim=1)
