"""Working around what a device cannot do."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch_geometric.data.storage import recursive_apply

_Function = TypeVar("_Function", bound=Callable[..., Any])


def is_limited(device: torch.device) -> bool:
    """Whether it lacks float64, `eigh` and `segment_reduce`."""
    return device.type == "mps"


def is_capturing(device: torch.device) -> bool:
    """Whether its work is being recorded into a CUDA graph, so that no result can be read."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def copies_in_background(device: torch.device) -> bool:
    """Whether a non-blocking copy to it is safe. On MPS it may read memory that has been freed."""
    return device.type == "cuda"


def rounds_products(device: torch.device) -> bool:
    """Whether the user lets float32 matrix products run in TF32 or bfloat16 there."""
    if device.type not in ("cpu", "cuda"):
        return False
    if not hasattr(torch.backends, "fp32_precision"):  # torch 2.8
        return torch.get_float32_matmul_precision() != "highest"
    library: Any = torch.backends.mkldnn if device.type == "cpu" else torch.backends.cuda
    return library.matmul.fp32_precision in ("tf32", "bf16")


def widest(values: Tensor) -> Tensor:
    """The values in the widest float that their device has, for a long sum."""
    return values.float() if is_limited(values.device) else values.double()


def on_host_if_limited(function: _Function) -> _Function:
    """On a limited device, run a function on the CPU and move its results back, differentiably."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
        if not (tensors and is_limited(tensors[0].device)):
            return function(*args, **kwargs)
        return _on_host(function, args, kwargs, tensors[0].device)

    return cast(_Function, wrapper)


def _on_host(function: Callable[..., Any], args: tuple, kwargs: dict, device: torch.device) -> Any:
    def move(value: Any, to: torch.device | str) -> Any:
        return value if isinstance(value, torch.nn.Module) else value.to(to)

    args, kwargs = recursive_apply((args, kwargs), lambda value: move(value, "cpu"))
    result = function(*args, **kwargs)
    back = recursive_apply(result, lambda value: move(value, device))
    return tuple(back) if type(result) is tuple else back
