"""The choice of back end. Every back end is a module with the same functions."""

from types import ModuleType

from torch import Tensor

from pyg_ctxdiff.kernels import portable

# Tests switch this off, to run on a CPU what other devices run.
CPU_KERNELS = True


def on_cpu(tensor: Tensor) -> bool:
    return CPU_KERNELS and tensor.device.type == "cpu"


def backend(tensor: Tensor) -> ModuleType:
    """Numba's kernels for a CPU tensor, plain torch for any other."""
    if on_cpu(tensor):
        from pyg_ctxdiff.kernels import cpu  # Importing Numba is slow, so wait until it is needed.

        return cpu
    return portable
