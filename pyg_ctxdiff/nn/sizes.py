"""The sizes of convolutions, which may be lazy, or differ between sources and targets."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.parameter import UninitializedParameter
from torch_geometric.nn import Linear

from pyg_ctxdiff._checks import check_count, check_share
from pyg_ctxdiff._features import check_dtype, widen


def check_width(name: str, width: Any) -> int:
    """A number of channels, or -1 to take it from the first input."""
    if check_count(name, width, minimum=-1) == 0:
        raise ValueError(f"'{name}' must be at least 1, or -1 to take it from the input (got 0)")
    return int(width)


def check_widths(in_channels: Any) -> tuple[int, int]:
    """Those of the sources and of the targets."""
    pair = in_channels if isinstance(in_channels, tuple | list) else (in_channels,) * 2
    if len(pair) != 2:
        raise ValueError(f"'in_channels' must be a number or a pair (got {in_channels!r})")
    return check_width("in_channels", pair[0]), check_width("in_channels", pair[1])


def is_lazy(linear: Linear) -> bool:
    """Whether its width is still open. torch's function of this name does not compile."""
    return isinstance(linear.weight, UninitializedParameter)


def project(linear: Linear, name: str, x: Tensor, num_rows: int) -> Tensor:
    """Apply a layer to checked rows. The result is at least float32, and padded to `num_rows`."""
    if not is_lazy(linear) and x.size(1) != (width := linear.weight.size(1)):
        raise ValueError(f"'{name}' must have {width} channels (got shape {list(x.shape)})")
    check_dtype(name, x, linear)
    if x.is_sparse:
        linear(no_rows(x))  # It sets a lazy width.
        with torch.autocast(x.device.type, enabled=False):
            out = torch.sparse.mm(widen(x), widen(linear.weight).T)
        out = out if linear.bias is None else out + linear.bias
    else:
        out = widen(linear(x))
    lacking = num_rows - x.size(0)
    return out if isinstance(lacking, int) and lacking == 0 else pad(out, (0, 0, 0, lacking))


def no_rows(x: Tensor) -> Tensor:
    """A dense matrix with the width, dtype and device of `x`."""
    return torch.empty(0, x.size(1), dtype=x.dtype, device=x.device)


def check_dropout(dropout: Any) -> float:
    if check_share("dropout", dropout, or_zero=True) == 1:
        raise ValueError("'dropout' must be below 1")
    return float(dropout)
