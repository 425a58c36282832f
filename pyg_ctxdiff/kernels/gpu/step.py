"""A whole step of diffusion, which reads each neighbour once. `portable.step` has the gradients."""

import triton
import triton.language as tl
from torch import Tensor

from pyg_ctxdiff.kernels.gpu.extremes import larger, smaller
from pyg_ctxdiff.kernels.gpu.launch import launch
from pyg_ctxdiff.kernels.gpu.one_hop import EDGES, LOWEST, gather, lists, scatter, tile
from pyg_ctxdiff.kernels.gpu.two_hop import corner_sum
from pyg_ctxdiff.kernels.protocol import Width
from pyg_ctxdiff.kernels.rows import Rows

_MOST_CHANNELS = 1024  # A program holds whole rows.


class Step:
    """See `DiffusionStep` in `protocol`. The smooth diffusivity adds two kernels each way."""

    def __init__(
        self, w: Tensor, rate: Tensor, width: Width | None, rows: Rows, turned: Rows
    ) -> None:
        scale, smooth = width[:2] if width else (None, False)
        self._terms, self._smooth = (w.contiguous(), rate, scale), smooth
        self._rows, self._turned = rows, turned

    @staticmethod
    def suits(x: Tensor, width: Width | None, rows: Rows) -> bool:
        return x.size(1) <= _MOST_CHANNELS and rows.runs is None and not (width and width.relative)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        out, saved = x.new_empty(x.shape), self._context(x) if self._smooth else ()
        self._on_nodes(_step, out, x, saved[-1] if saved else None, self._terms, self._rows.lists)
        return out, *saved

    def backward(self, grad: Tensor, x: Tensor, *saved: Tensor) -> Tensor:
        out, grad, p, slope = x.new_empty(x.shape), grad.contiguous(), None, None
        if saved:
            q, s, p = saved
            both, slope, r = q.new_empty(q.shape), q.new_empty(q.shape), s.new_empty(s.shape)
            sides = self._rows.lists, self._turned.edge
            self._on_nodes(_support_backward, both, x, r, grad, p, s, self._terms, *sides)
            self._on_edges(slope, both, q, r, backward=True)
        graph = self._rows.lists, self._turned.lists
        self._on_nodes(_step_backward, out, x, grad, p, slope, self._terms, *graph)
        return out

    def _context(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        w, _, scale = self._terms
        q, s, p = w.new_empty(w.shape), x.new_empty(len(x)), w.new_empty(w.shape)
        self._on_nodes(_similarities, q, x, s, scale, self._rows.lists)
        self._on_edges(p, q, q, s, backward=False)
        return q, s, p

    def _on_nodes(self, kernel: object, out: Tensor, x: Tensor, *inputs: object) -> None:
        height, width = tile(x.size(1))
        launch(kernel, (triton.cdiv(len(x), height),), out, x, *inputs, *x.shape, height, width)

    def _on_edges(self, out: Tensor, *inputs: Tensor, backward: bool) -> None:
        rows, grid = self._rows, (triton.cdiv(len(out), EDGES.value),)
        graph = rows.targets, rows.sources, rows.corners, rows.first_corner
        launch(_support, grid, out, *inputs, *graph, len(out), backward)


@triton.jit
def _entry(col: tl.tensor, edge: tl.tensor, place: tl.tensor, real: tl.tensor) -> tuple:
    return tl.load(col + place, real, 0), tl.load(edge + place, real, 0)


@triton.jit
def _logit(d: tl.tensor, scale: tl.tensor) -> tl.tensor:
    return larger(tl.load(scale) * tl.sum(d * d, 1), LOWEST)


@triton.jit
def _step(
    out: tl.tensor,
    x: tl.tensor,
    p: tl.tensor,
    terms: tl.tuple,
    rows: tl.tuple,
    num_nodes: tl.tensor,
    channels: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    i, start, degree = lists(rows[0], num_nodes, HEIGHT)
    c = tl.arange(0, WIDTH)
    own = gather(x, i, i < num_nodes, c, channels)
    flux, slot, most = tl.zeros_like(own), 0, tl.max(degree)
    while slot < most:
        real = slot < degree
        j, e = _entry(rows[1], rows[2], start + slot, real)
        d, weight = own - gather(x, j, real, c, channels), tl.load(terms[0] + e, real, 0.0)
        if p is not None:
            weight *= tl.load(p + e, real, 0.0)
        elif terms[2] is not None:
            weight *= tl.exp(_logit(d, terms[2]))
        flux += tl.where(real[:, None], weight[:, None] * d, 0.0)
        slot += 1
    change = tl.load(terms[1] + i, i < num_nodes, 0.0)[:, None] * flux
    scatter(out, own - change, i, i < num_nodes, c, channels)


@triton.jit
def _step_backward(
    out: tl.tensor,
    x: tl.tensor,
    grad: tl.tensor,
    p: tl.tensor,
    slope: tl.tensor,
    terms: tl.tuple,
    incoming: tl.tuple,
    outgoing: tl.tuple,
    num_nodes: tl.tensor,
    channels: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """An edge pulls at its target, and the other way at its source."""
    i, c = lists(incoming[0], num_nodes, HEIGHT)[0], tl.arange(0, WIDTH)
    own, total = (
        gather(x, i, i < num_nodes, c, channels),
        gather(grad, i, i < num_nodes, c, channels),
    )
    at_target = tl.load(terms[1] + i, i < num_nodes, 0.0)[:, None] * total
    for side in tl.static_range(2):
        rows = outgoing if side else incoming
        _, start, degree = lists(rows[0], num_nodes, HEIGHT)
        slot, most = 0, tl.max(degree)
        while slot < most:
            real = slot < degree
            j, e = _entry(rows[1], rows[2], start + slot, real)
            pull = at_target
            if side:
                pull = -tl.load(terms[1] + j, real, 0.0)[:, None] * gather(
                    grad, j, real, c, channels
                )
            pull *= tl.load(terms[0] + e, real, 0.0)[:, None]
            if terms[2] is not None:
                d = own - gather(x, j, real, c, channels)
                logit = _logit(d, terms[2])
                q = tl.exp(logit)
                if p is None:
                    weight, in_q = q, tl.sum(pull * d, 1)
                else:
                    weight, in_q = tl.load(p + e, real, 0.0), tl.load(slope + e, real, 0.0)
                along = tl.where(logit <= LOWEST, 0.0, 2 * tl.load(terms[2]) * q * in_q)
                pull = weight[:, None] * pull + along[:, None] * d
            total -= tl.where(real[:, None], pull, 0.0)
            slot += 1
    scatter(out, total, i, i < num_nodes, c, channels)


@triton.jit
def _similarities(
    q: tl.tensor,
    x: tl.tensor,
    s: tl.tensor,
    scale: tl.tensor,
    rows: tl.tuple,
    num_nodes: tl.tensor,
    channels: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    i, start, degree = lists(rows[0], num_nodes, HEIGHT)
    c = tl.arange(0, WIDTH)
    own = gather(x, i, i < num_nodes, c, channels)
    total, slot, most = tl.full([HEIGHT], 1.0, own.dtype), 0, tl.max(degree)
    while slot < most:
        real = slot < degree
        j, e = _entry(rows[1], rows[2], start + slot, real)
        similarity = tl.exp(_logit(own - gather(x, j, real, c, channels), scale))
        tl.store(q + e, similarity, real)
        total += tl.where(real, similarity, 0.0)
        slot += 1
    tl.store(s + i, total, i < num_nodes)


@triton.jit
def _support(
    out: tl.tensor,
    a: tl.tensor,
    q: tl.tensor,
    at_nodes: tl.tensor,
    targets: tl.tensor,
    sources: tl.tensor,
    corners: tl.tensor,
    first_corner: tl.tensor,
    num_edges: tl.tensor,
    BACKWARD: tl.constexpr,
) -> None:
    """p from a = q and the sums s, or the gradient in q from the results of `_support_backward`."""
    e = tl.program_id(0).to(tl.int64) * EDGES + tl.arange(0, EDGES)
    real = e < num_edges
    around, count = corner_sum(a, q, corners, first_corner, e, num_edges)
    own = (4 + count) * tl.load(a + e, real, 0.0)
    at_target = tl.load(at_nodes + tl.load(targets + e, real, 0))
    if BACKWARD:
        result = own / 2 + around - at_target
    else:
        at_source = tl.load(at_nodes + tl.load(sources + e, real, 0))
        result = smaller((own + around) / (at_target + at_source), 1.0)
    tl.store(out + e, result, real)


@triton.jit
def _support_backward(
    both: tl.tensor,
    x: tl.tensor,
    through_s: tl.tensor,
    grad: tl.tensor,
    p: tl.tensor,
    s: tl.tensor,
    terms: tl.tuple,
    rows: tl.tuple,
    reverse: tl.tensor,
    num_nodes: tl.tensor,
    channels: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    i, start, degree = lists(rows[0], num_nodes, HEIGHT)
    c, w, rate = tl.arange(0, WIDTH), terms[0], terms[1]
    own, own_s = gather(x, i, i < num_nodes, c, channels), tl.load(s + i, i < num_nodes, 1.0)
    pull = tl.load(rate + i, i < num_nodes, 0.0)[:, None] * gather(
        grad, i, i < num_nodes, c, channels
    )
    total, slot, most = tl.zeros_like(own_s), 0, tl.max(degree)
    while slot < most:
        real = slot < degree
        j, e = _entry(rows[1], rows[2], start + slot, real)
        back = tl.load(w + tl.load(reverse + start + slot, real, 0), real, 0.0) * tl.load(rate + j)
        net = tl.load(w + e, real, 0.0)[:, None] * pull
        net -= back[:, None] * gather(grad, j, real, c, channels)
        in_p = tl.sum(net * (own - gather(x, j, real, c, channels)), 1)
        value = tl.load(p + e, real, 1.0)
        in_support = tl.where(value >= 1, 0.0, in_p / (own_s + tl.load(s + j)))
        tl.store(both + e, in_support, real)
        total += in_support * value
        slot += 1
    tl.store(through_s + i, total, i < num_nodes)
