"""The sizes of convolutions, which may be lazy, or differ between sources and targets."""

from typing import Any

from torch import Tensor
from torch.nn.functional import pad
from torch.nn.parameter import UninitializedParameter
from torch_geometric.nn import Linear

from pyg_ctxdiff._checks import check_count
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
    out = widen(linear(x))
    return out if len(out) == num_rows else pad(out, (0, 0, 0, num_rows - len(out)))
