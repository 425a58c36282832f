"""The level-set steps of `ChanVese`, in two kernels each. No program spans two images."""

import math

import triton
import triton.language as tl
from torch import Tensor

from pyg_ctxdiff.kernels.gpu.extremes import larger, smaller
from pyg_ctxdiff.kernels.gpu.launch import launch
from pyg_ctxdiff.kernels.gpu.sweep import BLOCK, around
from pyg_ctxdiff.kernels.scheme import ARCTAN, Scheme

_ARCTAN, _TERMS = tl.constexpr(ARCTAN), tl.constexpr(len(ARCTAN))


class Stencil:
    """See `ContourStencil` in `protocol`."""

    def __init__(
        self, mu: Tensor, mask: Tensor | None, spacing: tuple[float, ...], scheme: Scheme
    ) -> None:
        self._mu, self._rate, self._scheme = mu.contiguous(), mu.new_empty(mu.shape), scheme
        self._mask = None if mask is None else mask.expand_as(mu).contiguous()
        self._blocks = triton.cdiv(mu.shape[2:].numel(), BLOCK.value)
        halves = tuple(0.5 / step**2 for step in (1.0, *spacing)[:-4:-1])
        self._grid = (mu.shape[2:].numel(), *(1, *mu.shape[2:])[-3:]), halves

    def step(self, phi: Tensor, force: Tensor) -> Tensor:
        self._find_rates(phi, None, None)
        return self._move(phi, force, None, None, 0, math.inf)

    def descend(self, phi: Tensor, image: Tensor, lambdas: Tensor, count: int) -> Tensor:
        sums = phi.new_empty(len(phi), len(image) + 1, 2, self._blocks)
        for _ in range(count):
            self._find_rates(phi, image, sums)
            phi = self._move(phi, image, sums.sum(3), lambdas, len(image), 1.0)
        return phi

    def _find_rates(self, phi: Tensor, image: Tensor | None, sums: Tensor | None) -> None:
        constants = 0 if image is None else len(image), self._scheme.eps, self._scheme.eta**2
        self._sweep(_rates_and_sums, self._rate, sums, phi, self._mu, image, *constants)

    def _move(self, phi: Tensor, *terms: Tensor | float | None) -> Tensor:
        out, (step_size, eps, _, _) = phi.new_empty(phi.shape), self._scheme
        self._sweep(_forces_and_steps, out, phi, self._rate, *terms, math.pi / eps / step_size, eps)
        return out

    def _sweep(self, kernel: object, out: Tensor, *inputs: object) -> None:
        programs = out.shape[:2].numel() * self._blocks
        launch(kernel, (programs,), out, *inputs, self._mask, *self._grid)


@triton.jit
def _place(size: tl.tuple) -> tuple:
    """This program's image and block, its pixels, which are real, and the pixels of all images."""
    blocks, program = tl.cdiv(size[0], BLOCK), tl.program_id(0).to(tl.int64)
    image, lane = program // blocks, program % blocks * BLOCK + tl.arange(0, BLOCK)
    pixel = around(image * size[0] + tl.minimum(lane, size[0] - 1), size)
    count = (tl.num_programs(0) // blocks).to(tl.int64) * size[0]
    return image, program % blocks, pixel, lane < size[0], count


@triton.jit
def _weight(pixel: tl.tuple, k: tl.constexpr, mask: tl.tensor, halves: tl.tuple) -> tl.tensor:
    """Half the weight of the edge to the k-th neighbour."""
    joined = pixel[k] != pixel[0]
    if mask is not None:
        joined &= (tl.load(mask + pixel[0]) != 0) & (tl.load(mask + pixel[k]) != 0)
    return tl.where(joined, halves[(k - 1) // 2], 0.0)


@triton.jit
def _rates_and_sums(
    rate: tl.tensor,
    sums: tl.tensor,
    phi: tl.tensor,
    mu: tl.tensor,
    image: tl.tensor,
    channels: tl.tensor,
    eps: tl.tensor,
    eta_squared: tl.tensor,
    mask: tl.tensor,
    size: tl.tuple,
    halves: tl.tuple,
) -> None:
    """μ / |∇φ|. With `sums`, also each channel, and last of all 1, over the inside and outside."""
    number, block, pixel, real, count = _place(size)
    i = pixel[0]
    level = tl.load(phi + i)
    squares = tl.zeros_like(level)
    for k in tl.static_range(1, 7):
        rise = tl.load(phi + pixel[k]) - level
        squares += _weight(pixel, k, mask, halves) * rise * rise
    tl.store(rate + i, tl.load(mu + i) / tl.sqrt(squares + eta_squared), real)
    if sums is not None:
        z, angle = smaller(tl.abs(level), eps) / larger(tl.abs(level), eps), 0.0
        for term in tl.static_range(_TERMS):
            angle = angle * z * z + _ARCTAN[term]
        tail = tl.where(tl.abs(level) > eps, z * angle, 0.5 - z * angle)
        inside, outside = tl.where(level > 0, 1 - tail, tail), tl.where(level > 0, tail, 1 - tail)
        if mask is not None:
            real &= tl.load(mask + i) != 0
        c, blocks = 0, tl.cdiv(size[0], BLOCK)
        while c <= channels:
            # Not `real & (c < channels)`, which the interpreter of Triton 3.9 makes an integer.
            in_image = tl.where(real, c, channels) < channels
            value = tl.where(real, tl.load(image + c * count + i, in_image, 1.0), 0.0)
            into = sums + (number * (channels + 1) + c) * 2 * blocks + block
            tl.store(into, tl.sum(inside * value))
            tl.store(into + blocks, tl.sum(outside * value))
            c += 1


@triton.jit
def _forces_and_steps(
    out: tl.tensor,
    phi: tl.tensor,
    rate: tl.tensor,
    field: tl.tensor,
    sums: tl.tensor,
    lambdas: tl.tensor,
    channels: tl.tensor,
    limit: tl.tensor,
    inertia: tl.tensor,
    eps: tl.tensor,
    mask: tl.tensor,
    size: tl.tuple,
    halves: tl.tuple,
) -> None:
    """The `field` is the force or, with the regions' `sums`, the image."""
    number, _, pixel, real, count = _place(size)
    i = pixel[0]
    level, own = tl.load(phi + i), tl.load(rate + i)
    if sums is None:
        drive = tl.load(field + i)
    else:
        drive, c, row = tl.zeros_like(level), 0, sums + number * (channels + 1) * 2
        while c < channels:
            for side in tl.static_range(2):
                area = larger(tl.load(row + 2 * channels + side), 1e-30)
                gap = tl.load(field + c * count + i) - tl.load(row + 2 * c + side) / area
                drive += (2 * side - 1) * tl.load(lambdas + side) * gap * gap
            c += 1
    damping = inertia * (eps * eps + level * level)
    for k in tl.static_range(1, 7):
        q = _weight(pixel, k, mask, halves) * (own + tl.load(rate + pixel[k]))
        drive += q * (tl.load(phi + pixel[k]) - level)
        damping += q
    tl.store(out + i, smaller(larger(level + drive / damping, -limit), limit), real)
