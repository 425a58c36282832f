"""The level-set step on pixel grids, as a custom op that needs no edges.

`shapes` `[B, ndim]` gives the images' sizes. Their pixels follow one another in row-major order.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from pyg_ctxdiff._checks import READS_ON_HOST
from pyg_ctxdiff.kernels.autograd import like_first
from pyg_ctxdiff.kernels.dispatch import backend
from pyg_ctxdiff.kernels.scheme import Scheme


@custom_op("pyg_ctxdiff::level_set_step", mutates_args=(), tags=READS_ON_HOST)
def level_set_step(
    phi: Tensor,
    mu: Tensor,
    force: Tensor,
    shapes: Tensor,
    step_size: float,
    eps: float,
    eta: float,
    geometric: bool,
) -> Tensor:
    """φ + Δt (G Σ_j q_ij (φ_j − φ_i) + δ(φ) force) / (1 + Δt G Σ_j q_ij), as in `LevelSetStep`."""
    scheme, step = Scheme(step_size, eps, eta, geometric), backend(phi).level_set_step
    return _join([step(p, m, f, scheme) for p, m, f in stacks(shapes, phi, mu, force)], phi)


@custom_op("pyg_ctxdiff::level_set_step_backward", mutates_args=(), tags=READS_ON_HOST)
def _backward(
    grad: Tensor,
    phi: Tensor,
    mu: Tensor,
    force: Tensor,
    shapes: Tensor,
    step_size: float,
    eps: float,
    eta: float,
    geometric: bool,
) -> list[Tensor]:
    scheme, back = Scheme(step_size, eps, eta, geometric), backend(phi).level_set_step_backward
    grads = [back(g, p, m, f, scheme) for g, p, m, f in stacks(shapes, grad, phi, mu, force)]
    return [_join([parts[k] for parts in grads], phi) for k in range(3)]


def stacks(shapes: Tensor, *values: Tensor) -> Iterator[list[Tensor]]:
    """View per-pixel values as `[images, *size]`, for each run of images of one size."""
    runs = [(len(list(run)), *size) for size, run in groupby(shapes.tolist())]
    pieces = (value.split([math.prod(run) for run in runs]) for value in values)
    for run, *parts in zip(runs, *pieces, strict=True):
        yield [part.reshape(run) for part in parts]


def _join(parts: Sequence[Tensor], like: Tensor) -> Tensor:
    if len(parts) == 1:  # Detached, since autograd bars changing a view in place.
        return parts[0].flatten().detach()
    return torch.cat([like[:0], *(part.flatten() for part in parts)])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.scheme = inputs[4:]


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(grad, *ctx.saved_tensors, *ctx.scheme), None, None, None, None, None


level_set_step.register_fake(like_first)
level_set_step.register_autograd(_gradients, setup_context=_save)
_backward.register_fake(lambda grad, *_: [like_first(grad) for _ in range(3)])
