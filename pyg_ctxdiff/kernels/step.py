"""A back end's whole step of diffusion, as one node of the autograd graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyg_ctxdiff._foreign import is_batched, is_transformed
from pyg_ctxdiff.kernels.protocol import DiffusionStep


class WholeStep(torch.autograd.Function):
    """`apply(x, w, step, in_parts)`. The step `in_parts` gives higher and batched derivatives."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, w: Tensor, step: DiffusionStep, in_parts: Callable[[Tensor], Tensor]
    ) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            out, *saved = step.forward(x)
        ctx.step, ctx.in_parts = step, in_parts
        ctx.save_for_backward(x, w, *saved)  # So that autograd notices if w is changed in place.
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        (x, _, *saved), again = ctx.saved_tensors, torch.is_grad_enabled()
        if not (again or is_batched(grad) or is_transformed()):
            return ctx.step.backward(grad, x, *saved), None, None, None
        with torch.enable_grad():
            out = ctx.in_parts(x)
        return torch.autograd.grad(out, x, grad, create_graph=again)[0], None, None, None
