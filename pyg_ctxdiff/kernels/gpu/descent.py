"""Conjugate gradients in three kernels a step.

An inner product ends a kernel: each program leaves its part, and each of the next adds them all up.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_ctxdiff.kernels.gpu.launch import launch
from pyg_ctxdiff.kernels.gpu.one_hop import gather, scatter, tile
from pyg_ctxdiff.kernels.rows import Rows

_MOST_PROGRAMS = 1024
PROGRAMS = tl.constexpr(_MOST_PROGRAMS)


class Descent:
    """See `ConjugateGradients` in `protocol`. A row of the log is ‖r‖², a step length, and r·z."""

    def __init__(
        self, f: Tensor, residual: Tensor, w: Tensor, leak: Tensor, inverse: Tensor, rows: Rows
    ) -> None:
        self._f, self._residual, self._inverse = f, residual, inverse
        self._direction, self._change = residual * inverse[:, None], torch.empty_like(f)
        self._matrix = rows.ptr, rows.col, w.index_select(0, rows.edge), leak.contiguous()
        self._parts = f.new_zeros(3, PROGRAMS.value)
        self._log = (torch.stack([residual, residual, self._direction]) * residual).sum((1, 2))[
            None
        ]

    def advance(self, goals: Tensor) -> Tensor:
        log = self._log = self._log[-1].repeat(len(goals) + 1, 1)
        f, residual, direction, change = self._f, self._residual, self._direction, self._change
        for k in range(len(goals)):
            self._launch(_curve, change, direction, self._matrix)
            self._launch(_move, f, residual, direction, change, self._inverse, goals, log, k)
            self._launch(_turn, direction, residual, self._inverse, log, k)
        return log[1:, :2]

    def _launch(self, kernel: object, out: Tensor, *inputs: object) -> None:
        height, width = tile(out.size(1))
        grid = (min(triton.cdiv(len(out), height), _MOST_PROGRAMS),)
        launch(kernel, grid, out, *inputs, self._parts, *out.shape, height, width)


@triton.jit
def _total(parts: tl.tensor, row: tl.constexpr) -> tl.tensor:
    return tl.sum(tl.load(parts + row * PROGRAMS + tl.arange(0, PROGRAMS)))


@triton.jit
def _ratio(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """a / b, or 0 where huge weights have let one of them underflow."""
    return tl.where((a <= 0) | (b <= 0), 0.0, a / tl.where(b <= 0, 1.0, b))


@triton.jit
def _curve(
    change: tl.tensor,
    direction: tl.tensor,
    matrix: tl.tuple,
    parts: tl.tensor,
    num_nodes: tl.tensor,
    channels: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    ptr, col, w, leak = matrix
    first, c = tl.program_id(0).to(tl.int64) * HEIGHT, tl.arange(0, WIDTH)
    curvature = tl.zeros([HEIGHT, WIDTH], change.dtype.element_ty)
    while first < num_nodes:
        i = first + tl.arange(0, HEIGHT)
        own, start = (
            gather(direction, i, i < num_nodes, c, channels),
            tl.load(ptr + i, i < num_nodes, 0),
        )
        degree = tl.load(ptr + i + 1, i < num_nodes, 0) - start
        total, slot, most = tl.load(leak + i, i < num_nodes, 0.0)[:, None] * own, 0, tl.max(degree)
        while slot < most:
            real = slot < degree
            other = gather(direction, tl.load(col + start + slot, real, 0), real, c, channels)
            total += tl.load(w + start + slot, real, 0.0)[:, None] * (own - other)
            slot += 1
        scatter(change, total, i, i < num_nodes, c, channels)
        curvature += own * total
        first += tl.num_programs(0) * HEIGHT
    tl.store(parts + tl.program_id(0), tl.sum(curvature))


@triton.jit(do_not_specialize=["k"])
def _move(
    f: tl.tensor,
    residual: tl.tensor,
    direction: tl.tensor,
    change: tl.tensor,
    inverse: tl.tensor,
    goals: tl.tensor,
    log: tl.tensor,
    k: tl.tensor,
    parts: tl.tensor,
    num_nodes: tl.tensor,
    channels: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    length = _ratio(tl.load(log + 3 * k + 2), _total(parts, 0))
    length = tl.where(tl.load(log + 3 * k) <= tl.load(goals + k), 0.0, length)
    first, c = tl.program_id(0).to(tl.int64) * HEIGHT, tl.arange(0, WIDTH)
    error = tl.zeros([HEIGHT], f.dtype.element_ty)
    energy = tl.zeros_like(error)
    while first < num_nodes:
        i = first + tl.arange(0, HEIGHT)
        real = i < num_nodes
        moved = gather(f, i, real, c, channels) + length * gather(direction, i, real, c, channels)
        left = gather(residual, i, real, c, channels) - length * gather(
            change, i, real, c, channels
        )
        scatter(f, moved, i, real, c, channels)
        scatter(residual, left, i, real, c, channels)
        error += tl.sum(left * left, 1)
        energy += tl.sum(left * tl.load(inverse + i, real, 0.0)[:, None] * left, 1)
        first += tl.num_programs(0) * HEIGHT
    tl.store(parts + PROGRAMS + tl.program_id(0), tl.sum(error))
    tl.store(parts + 2 * PROGRAMS + tl.program_id(0), tl.sum(energy))
    tl.store(log + 3 * k + 4, length, tl.program_id(0) == 0)


@triton.jit(do_not_specialize=["k"])
def _turn(
    direction: tl.tensor,
    residual: tl.tensor,
    inverse: tl.tensor,
    log: tl.tensor,
    k: tl.tensor,
    parts: tl.tensor,
    num_nodes: tl.tensor,
    channels: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    energy = _total(parts, 2)
    momentum = _ratio(energy, tl.load(log + 3 * k + 2))
    first, c = tl.program_id(0).to(tl.int64) * HEIGHT, tl.arange(0, WIDTH)
    while first < num_nodes:
        i = first + tl.arange(0, HEIGHT)
        real = i < num_nodes
        descent = gather(residual, i, real, c, channels) * tl.load(inverse + i, real, 0.0)[:, None]
        turned = descent + momentum * gather(direction, i, real, c, channels)
        scatter(direction, turned, i, real, c, channels)
        first += tl.num_programs(0) * HEIGHT
    tl.store(log + 3 * k + 3, _total(parts, 1), tl.program_id(0) == 0)
    tl.store(log + 3 * k + 5, energy, tl.program_id(0) == 0)
