"""Reading values on the host. Each read waits for the device, so reads are made together."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_ctxdiff import _devices
from pyg_ctxdiff._foreign import is_transformed

_Read = tuple[Callable[..., None], Sequence[Tensor]]
_postponed: ContextVar[list[_Read] | None] = ContextVar("postponed", default=None)


def one_wait() -> AbstractContextManager:
    """A block whose checks are read together, at its end or with the next `fetch`.

    Until then, the code in it must come to no harm from the values that are being checked.
    """
    if torch.compiler.is_compiling() or _postponed.get() is not None:
        return nullcontext()
    return _Block()


def when_read(then: Callable[..., None], *tensors: Tensor) -> None:
    """Call a check or a warning with the tensors as arrays. A CUDA graph leaves it out."""
    if _devices.is_capturing(tensors[0].device):
        return
    if (reads := _postponed.get()) is None:
        then(*fetch(*tensors))
    else:
        reads.append((then, tensors))


def fetch(*tensors: Tensor) -> list[np.ndarray]:
    """The tensors as arrays, now. The postponed checks come along, and run first."""
    reads = _postponed.get() or []
    due, reads[:] = reads[:], []
    arrays = iter(_copy([*(tensor for _, own in due for tensor in own), *tensors]))
    for then, own in due:
        then(*(next(arrays) for _ in own))
    return list(arrays)


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """The array on a device. The host need not wait, so it may not change the array later."""
    tensor = torch.as_tensor(array, device="cpu")
    return tensor.to(device, non_blocking=_devices.copies_in_background(device))


class _Block:
    def __enter__(self) -> None:
        self._token = _postponed.set([])

    def __exit__(self, *_: Any) -> None:
        try:
            fetch()  # Also after an error, which bad input may have caused.
        finally:
            _postponed.reset(self._token)


def _copy(tensors: list[Tensor]) -> list[np.ndarray]:
    """Each device's tensors travel as one run of bytes, whatever their dtypes."""
    if is_transformed():  # Its tensors have no bytes to show.
        return [np.reshape([v.item() for v in t.detach().flatten()], t.shape) for t in tensors]
    tensors = [t.detach().float() if t.dtype == torch.bfloat16 else t.detach() for t in tensors]
    runs, arrays = {}, []
    for device in {tensor.device for tensor in tensors}:
        if _devices.is_capturing(device):
            raise ValueError(
                "this call reads a value on the host, which a CUDA graph cannot; capture a fixed "
                "number of steps on a prepared graph, and run them once beforehand"
            )
        own = [_as_bytes(tensor) for tensor in tensors if tensor.device == device]
        runs[device] = torch.cat(own).cpu().numpy()
    for tensor in tensors:
        run, dtype = runs[tensor.device], str(tensor.dtype).removeprefix("torch.")
        arrays.append(np.require(run[: tensor.nbytes].view(dtype), None, "A").reshape(tensor.shape))
        runs[tensor.device] = run[tensor.nbytes :]
    return arrays


def _as_bytes(tensor: Tensor) -> Tensor:
    return tensor.contiguous().as_strided((tensor.numel(),), (1,)).view(torch.uint8)
