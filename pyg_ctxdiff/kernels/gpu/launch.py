"""Starting a Triton kernel.

Each result has one writer and a fixed order of summation, so equal calls give equal results. Loops
are `while` loops, since the interpreter of Triton 3.6 cannot take a loaded bound in `range`.
"""

from typing import Any

import torch
from torch import Tensor


def launch(kernel: Any, grid: tuple[int, ...], out: Tensor, *inputs: Any, **constants: Any) -> None:
    """Run a kernel on the device of `out`, unless that is empty. What it writes must be dense."""
    if out.numel():
        dense = (value.contiguous() if isinstance(value, Tensor) else value for value in inputs)
        with torch.cuda.device(out.get_device()):  # This does nothing for the interpreter's −1.
            kernel[grid](out, *dense, **constants)
