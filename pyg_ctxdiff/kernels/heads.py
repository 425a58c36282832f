"""Heads for a kernel that knows none."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

_Kernel = TypeVar("_Kernel", bound=Callable[..., Tensor])


def head_by_head(usual_dim: int) -> Callable[[_Kernel], _Kernel]:
    """If the first argument has more axes than that, axis 1 of each tensor counts the heads."""

    def wrap(kernel: _Kernel) -> _Kernel:
        @functools.wraps(kernel)
        def wrapper(first: Tensor, *others: Any) -> Tensor:
            if first.dim() == usual_dim:
                return kernel(first, *others)
            heads = (
                kernel(*(t[:, h] if isinstance(t, Tensor) else t for t in (first, *others)))
                for h in range(first.size(1))
            )
            return torch.stack(list(heads), 1)

        return cast(_Kernel, wrapper)

    return wrap
