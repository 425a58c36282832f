"""Reading the features and points that a user gives."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from pyg_ctxdiff._checks import check_finite, check_tensor, require_range

LARGEST = 1e150  # Squares of larger numbers overflow float64.


def as_matrix(name: str, values: Any) -> Tensor:
    """View float values `[N, *]` as `[N, channels]`, widening half precision to float32."""
    check_tensor(name, values)
    if not values.is_floating_point():
        raise TypeError(f"'{name}' must hold floating-point numbers (got {values.dtype})")
    if values.dim() == 0:
        raise ValueError(f"'{name}' must have at least one dimension (got a scalar)")
    if values.dim() != 2:
        values = values.reshape(values.size(0), math.prod(values.shape[1:]))
    return widen(values)


def check_features(
    name: str, x: Any, channels: int | None = None, device: torch.device | None = None
) -> Tensor:
    """Return finite float features `[N, channels]` as they are."""
    check_tensor(name, x, device)
    if not x.is_floating_point():
        raise TypeError(f"'{name}' must hold floating-point numbers (got {x.dtype})")
    if x.dim() != 2 or channels not in (None, x.size(1)):
        wanted = "channels" if channels is None else channels
        raise ValueError(f"'{name}' must have shape [N, {wanted}] (got {list(x.shape)})")
    limit = LARGEST if x.dtype == torch.float64 else 1e15  # Sums of squares must not overflow.
    message = f"'{name}' has a NaN or infinite value in row {{}}, or one beyond {limit:g}"
    return require_range(x, -limit, message, limit)


def check_points(name: str, x: Any, device: torch.device | None = None) -> Tensor:
    """Return finite points as a matrix `[N, F]`, in float32 if that holds them, else float64."""
    check_tensor(name, x, device)
    if x.dim() == 1:
        x = x[:, None]
    if x.dim() != 2 or x.size(1) == 0:
        raise ValueError(f"'{name}' must have shape [N, F] with F > 0 (got {list(x.shape)})")
    wide = x.dtype == torch.float64 or (not x.is_floating_point() and magnitude(x.float()) >= 2**24)
    if not wide:
        return check_finite(name, x.float()).contiguous()
    message = f"'{name}' has a NaN or infinite value in row {{}}, or one whose square overflows"
    return require_range(x.double(), -LARGEST, message, LARGEST).contiguous()


def check_sparse(name: str, x: Any, device: torch.device | None) -> Tensor:
    """Return finite sparse rows as a coalesced COO matrix."""
    if x.dim() != 2 or x.dense_dim() or x.device != device:
        raise ValueError(f"a sparse '{name}' must be a matrix on {device} (got {list(x.shape)})")
    x = x.to_sparse_coo().coalesce()
    check_tensor(name, x.values())
    if not (finite := x.values().cpu().double().abs() <= LARGEST).all():
        row = int(x.indices().cpu()[0, ~finite][0])
        raise ValueError(f"'{name}' has a NaN, infinite or overflowing value in row {row}")
    return x


def is_sparse(x: Any) -> bool:
    return isinstance(x, Tensor) and x.layout != torch.strided


def check_evidence(name: str, x: Any, like: Tensor) -> Tensor:
    """Return finite rows, dense or sparse, with the dtype of `like`."""
    rows = (check_sparse if is_sparse(x) else check_points)(name, x, like.device).detach()
    rows = rows.to(like.dtype)
    if not math.isfinite(magnitude(rows.coalesce().values() if rows.is_sparse else rows)):
        raise ValueError(f"'{name}' has values beyond the range of {like.dtype}; scale them down")
    return rows.coalesce() if rows.is_sparse else rows


def check_dtype(name: str, x: Tensor, module: Module) -> None:
    """Refuse features that the module's weights cannot multiply."""
    dtype = weight_dtype(module, x)
    cast = torch.is_autocast_enabled(x.device.type) and torch.float64 not in (dtype, x.dtype)
    if x.dtype != dtype and not cast:
        raise TypeError(f"'{name}' is {x.dtype}, but the weights are {dtype}; convert one of them")


def weight_dtype(module: Module, default: Tensor) -> torch.dtype:
    for parameter in module.parameters():  # torch 2.8 cannot compile `next` with a default.
        return parameter.dtype
    return default.dtype


def widen(values: Tensor) -> Tensor:
    return values if values.dtype == torch.float64 else values.float()


def magnitude(x: Tensor) -> float:
    """The largest absolute value, found without a copy of `x`."""
    return float(torch.stack(x.detach().aminmax()).abs().max()) if x.numel() else 0.0
