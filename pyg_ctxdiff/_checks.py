"""Argument checks that the public entry points share. Each error names the argument."""

import math
import os
import sys
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_ctxdiff._foreign import is_exported, is_transformed
from pyg_ctxdiff._waits import fetch, when_read

# Numbers of graphs or classes may exceed the number of nodes only up to this. Each takes memory.
MOST_UNUSED = 1 << 16
# The most memory that a call may need at its peak.
try:
    MAX_GB = float(os.environ.get("PYG_CTXDIFF_MAX_GB", 8))
except ValueError as error:
    raise ValueError("PYG_CTXDIFF_MAX_GB must be a number, such as 16") from error
# The tags of a custom op that reads values on the host, and so must stay out of CUDA graphs.
READS_ON_HOST = (torch.Tag.cudagraph_unsafe,)


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"'{name}' must be an integer (got {value!r})")
    if int(value) < minimum:
        raise ValueError(f"'{name}' must be at least {minimum} (got {value})")
    return int(value)


def check_positive(name: str, value: Any, *, or_zero: bool = False) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"'{name}' must be a number (got {value!r})")
    if not (0 < float(value) < math.inf or (or_zero and value == 0)):
        wanted = "0, or positive" if or_zero else "positive"
        raise ValueError(f"'{name}' must be {wanted} and finite (got {value})")
    return float(value)


def check_share(name: str, value: Any, *, or_zero: bool = False) -> float:
    if check_positive(name, value, or_zero=or_zero) > 1:
        raise ValueError(f"'{name}' must be at most 1 (got {value})")
    return float(value)


def check_size(cause: str, num_bytes: int) -> None:
    """Refuse a call that would hold so much at its peak, before it allocates any of that."""
    message = f"{cause}, which would take {num_bytes / 1e9:,.1f} GB"
    if num_bytes > 1e9 * MAX_GB:
        raise ValueError(
            f"{message}; if that is meant, set the environment variable PYG_CTXDIFF_MAX_GB above "
            f"its {MAX_GB:g}"
        )
    if num_bytes > 1e8 and sys.platform == "linux":  # Asking takes longer than a small call.
        process = psutil.Process()
        cap, _ = process.rlimit(psutil.RLIMIT_AS)
        if cap >= 0 and num_bytes > (left := cap - process.memory_info().vms):
            raise ValueError(f"{message}, but this process's cap leaves it {left / 1e9:,.1f} GB")


def check_scores(
    num_nodes: int, num_classes: int, num_labels: int, itemsize: int, arrays: int
) -> None:
    """For a call that holds so many `arrays` of `[nodes, classes]`, and three of the labels'."""
    check_size(
        f"{num_nodes:,} nodes have scores for {num_classes:,} classes",
        itemsize * num_classes * (arrays * num_nodes + 3 * num_labels),
    )


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"'{name}' must be one of {', '.join(map(repr, choices))} (got {value!r})")
    return value


def check_tensor(name: str, value: Any, device: torch.device | None = None) -> None:
    if isinstance(value, tuple):
        hint = (
            "; edges cannot join two types of nodes" if name in ("f", "x", "phi", "values") else ""
        )
        raise TypeError(f"'{name}' must be one tensor (got a tuple){hint}")
    if not isinstance(value, Tensor):
        is_networkx = type(value).__module__.startswith("networkx")
        hint = "; for networkx, use inspection.label_nodes or from_networkx" if is_networkx else ""
        raise TypeError(f"'{name}' must be a tensor (got {type(value).__name__}){hint}")
    if value.layout != torch.strided or value.is_complex():
        raise TypeError(f"'{name}' must be dense and real (got {value.layout}, {value.dtype})")
    if device is not None and value.device != device:
        raise ValueError(f"'{name}' is on {value.device}, but the other inputs are on {device}")


def from_array(value: Any, device: torch.device | None = None) -> Any:
    """A NumPy array of numbers as a tensor. Anything else is left to the checks."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        native = np.require(value, value.dtype.newbyteorder("="), ["C", "W"])
        return torch.as_tensor(native, device=device)
    return value


def check_data(data: Any) -> None:
    if not isinstance(data, Data):
        raise TypeError(f"'data' must be a Data (got {type(data).__name__})")


def check_integers(name: str, value: Any, device: torch.device | None = None) -> Tensor:
    """Return a tensor of any integer dtype as int64."""
    check_tensor(name, value, device)
    if value.is_floating_point() or value.dtype == torch.bool:
        raise TypeError(f"'{name}' must hold integers (got {value.dtype})")
    return value.long()


def check_batch(name: str, batch: Any, num_nodes: int, device: torch.device) -> Tensor:
    """Return each node's graph number; `None` puts all nodes in one graph."""
    if batch is None:
        return torch.zeros(num_nodes, dtype=torch.long, device=device)
    batch = check_integers(name, batch, device)
    if batch.shape != (num_nodes,):
        raise ValueError(f"'{name}' must have shape [{num_nodes}] (got {list(batch.shape)})")
    return require_range(batch, 0, f"'{name}' has a negative graph number in row {{}}")


def read_batches(device: torch.device, **batches: tuple[Any, int]) -> list[np.ndarray]:
    """Like `check_batch` for each `name=(batch, num_nodes)`, but return them on the host."""
    given = {
        name: check_batch(name, batch, count, device)
        for name, (batch, count) in batches.items()
        if batch is not None
    }
    arrays = dict(zip(given, fetch(*given.values()), strict=True))
    return [arrays.get(name, np.zeros(count, np.int64)) for name, (_, count) in batches.items()]


def count_graphs(batch: Tensor | np.ndarray) -> int:
    """The largest graph number plus one, for results that take a row for each number."""
    count = int(batch.max()) + 1 if len(batch) else 0
    if count > max(len(batch), MOST_UNUSED):
        raise ValueError(f"'batch' holds the graph number {count - 1}; number the graphs from 0")
    return count


def check_finite(name: str, values: Tensor) -> Tensor:
    return require_range(values, -math.inf, f"'{name}' has a NaN or infinite value in row {{}}")


def check_edge_values(name: str, values: Any, like: Tensor, *shape: int) -> Tensor:
    """Return finite, non-negative numbers with a row per edge, and with the dtype of `like`."""
    check_tensor(name, values, like.device)
    if values.shape != shape:
        raise ValueError(
            f"'{name}' must have shape {list(shape)}, a row per edge (got {list(values.shape)})"
        )
    message = f"'{name}' has a negative, NaN or infinite value at edge {{}}"
    return require_range(values.to(like.dtype), 0, message)


def require_range(
    values: Tensor, minimum: float, message: str, maximum: float = math.inf
) -> Tensor:
    """Return `values` if all are finite and within the bounds, or raise `ValueError(message)`.

    A `{}` in the message becomes the first offending row. Use the result, so that `torch.compile`
    keeps the check. Within `one_wait`, the error may come later. An exported model has none.
    """
    if is_exported():
        return values
    if torch.compiler.is_compiling() or is_transformed():
        return values + _checked_zero(values.detach(), minimum, maximum, message)
    _raise_unless_in_range(values.detach(), minimum, maximum, message)
    return values


def _raise_unless_in_range(values: Tensor, minimum: float, maximum: float, message: str) -> None:
    def judge(*ends: np.ndarray) -> None:
        low, high = (end.item() for end in ends)
        if not (math.isfinite(low) and math.isfinite(high) and minimum <= low <= high <= maximum):
            good = values.isfinite() & (values >= minimum) & (values <= maximum)
            raise ValueError(message.format(int(torch.atleast_1d(~good).nonzero()[0, 0])))

    if values.numel():
        when_read(judge, *values.aminmax())


@torch.library.custom_op("pyg_ctxdiff::checked_zero", mutates_args=(), tags=READS_ON_HOST)
def _checked_zero(values: Tensor, minimum: float, maximum: float, message: str) -> Tensor:
    _raise_unless_in_range(values, minimum, maximum, message)
    fetch()
    return values.new_zeros(())


_checked_zero.register_fake(lambda values, *rest: values.new_empty(()))
_checked_zero.register_vmap(
    lambda info, axes, values, *rest: (_checked_zero(values.movedim(axes[0], -1), *rest), None)
)
