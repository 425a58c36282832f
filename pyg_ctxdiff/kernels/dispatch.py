"""The choice of back end."""

import os

from torch import Tensor

from pyg_ctxdiff._extras import needs
from pyg_ctxdiff.kernels import portable
from pyg_ctxdiff.kernels.protocol import Backend

# Tests switch this off, to run on a CPU what other devices run.
CPU_KERNELS = True
# The kind of device that runs Triton's kernels, if any. Tests name the CPU, for the interpreter.
TRITON_DEVICE = "cuda" if os.environ.get("PYG_CTXDIFF_TRITON") == "1" else None


def on_cpu(tensor: Tensor) -> bool:
    return CPU_KERNELS and tensor.device.type == "cpu" and not on_triton(tensor)


def on_triton(tensor: Tensor) -> bool:
    return tensor.device.type == TRITON_DEVICE


def backend(tensor: Tensor) -> Backend:
    """Numba's kernels for a CPU tensor, Triton's on request, and otherwise plain torch."""
    if on_triton(tensor):
        with needs("triton"):
            from pyg_ctxdiff.kernels import gpu

        return gpu
    if on_cpu(tensor):
        from pyg_ctxdiff.kernels import cpu  # Importing Numba is slow, so wait until it is needed.

        return cpu
    return portable
