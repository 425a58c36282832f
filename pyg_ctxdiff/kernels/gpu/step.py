"""A whole step of diffusion with the plain diffusivity, which reads each neighbour only once."""

import triton
import triton.language as tl
from torch import Tensor

from pyg_ctxdiff.kernels.gpu.launch import launch
from pyg_ctxdiff.kernels.gpu.one_hop import gather, lists, scatter, tile
from pyg_ctxdiff.kernels.rows import Rows


def plain_step(x: Tensor, w: Tensor, rate: Tensor, scale: Tensor, rows: Rows) -> Tensor:
    out, (height, width) = x.new_empty(x.shape), tile(x.size(1))
    grid = (triton.cdiv(len(x), height),)
    launch(_plain_step, grid, out, x, w, rate, scale, *rows, *x.shape, height, width)
    return out


@triton.jit
def _plain_step(
    out: tl.tensor,
    x: tl.tensor,
    w: tl.tensor,
    rate: tl.tensor,
    scale: tl.tensor,
    ptr: tl.tensor,
    col: tl.tensor,
    edge: tl.tensor,
    num_nodes: tl.tensor,
    channels: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    i, start, degree = lists(ptr, num_nodes, HEIGHT)
    c, factor = tl.arange(0, WIDTH), tl.load(scale)
    own = gather(x, i, i < num_nodes, c, channels)
    flux, slot, most = tl.zeros_like(own), 0, tl.max(degree)
    while slot < most:
        real = slot < degree
        weight = tl.load(w + tl.load(edge + start + slot, real, 0), real, 0.0)
        difference = own - gather(x, tl.load(col + start + slot, real, 0), real, c, channels)
        q = tl.exp(tl.maximum(factor * tl.sum(difference * difference, 1), -40.0))
        flux += (weight * q)[:, None] * difference
        slot += 1
    change = tl.load(rate + i, i < num_nodes, 0.0)[:, None] * flux
    scatter(out, own - change, i, i < num_nodes, c, channels)
