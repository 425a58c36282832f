"""A back end's whole step of diffusion, as one node of the autograd graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyg_ctxdiff.kernels.protocol import DiffusionStep


class WholeStep(torch.autograd.Function):
    """`apply(x, step, in_parts)`. The same step `in_parts` gives the higher derivatives."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, step: DiffusionStep, in_parts: Callable[[Tensor], Tensor]
    ) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            out, *saved = step.forward(x)
        ctx.step, ctx.in_parts = step, in_parts
        ctx.save_for_backward(x, *saved)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        x, *saved = ctx.saved_tensors
        if torch.is_grad_enabled():
            return torch.autograd.grad(ctx.in_parts(x), x, grad, create_graph=True)[0], None, None
        return ctx.step.backward(grad, x, *saved), None, None
