"""Maxima over neighbours, and rectified sums of an edge's ends, as custom ops.

Edge e runs from source j to target i. ρ(z) is z where that is positive, and otherwise `slope` z.
Second derivatives of the ops with ρ go through `unfused`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_ctxdiff.kernels import unfused
from pyg_ctxdiff.kernels.autograd import gradient_of, graph_op, like_first, one_per_edge
from pyg_ctxdiff.kernels.csr import CSR
from pyg_ctxdiff.kernels.dispatch import backend


@graph_op(like_first)
def neighbor_max(x: Tensor, csr: CSR) -> Tensor:
    """out_i = max_j x_j, or 0 without an edge."""
    return backend(x).neighbor_max(x, csr.rows())


@graph_op(like_first)
def _matching_sum(a: Tensor, b: Tensor, values: Tensor, csr: CSR) -> Tensor:
    """out_i = Σ_j [a_i = b_j] values_j, in each channel."""
    return backend(a).matching_sum(a, b, values, csr.rows())


@graph_op(one_per_edge)
def edge_score(a: Tensor, b: Tensor, v: Tensor, slope: float, csr: CSR) -> Tensor:
    """out_e = v · ρ(a_i + b_j) for each head: `[N, H, C]` and `[H, C]` to `[E, H]`."""
    return backend(a).edge_score(a, b, v, slope, csr.rows())


@graph_op(like_first)
def _slope_sum(a: Tensor, b: Tensor, w: Tensor, slope: float, csr: CSR) -> Tensor:
    """out_i = Σ_j w_e ρ′(a_i + b_j), with heads."""
    return backend(a).slope_sum(a, b, w, slope, csr.rows())


def layer_max(a: Tensor, b: Tensor, weight: Tensor, slope: float, *csr: Any) -> Tensor:
    """out_i = max_j weight ρ(a_i + b_j), or 0 without an edge."""
    return _layer_max(a, b, weight, slope, *csr)[0].clone()


@graph_op(lambda a, b, weight, *_: a.new_empty(2, a.size(0), weight.size(0)))
def _layer_max(a: Tensor, b: Tensor, weight: Tensor, slope: float, csr: CSR) -> Tensor:
    """The maxima, and the back end's note on each for the backward pass."""
    with torch.autocast(a.device.type, enabled=False):
        return backend(a).layer_max(a, b, weight, slope, csr.rows())


@graph_op(lambda grad, found, a, *_: a.new_empty(2 * a.size(0) + grad.size(1), a.size(1)))
def _layer_max_backward(
    grad: Tensor, found: Tensor, a: Tensor, b: Tensor, weight: Tensor, slope: float, csr: CSR
) -> Tensor:
    with torch.autocast(a.device.type, enabled=False):
        return torch.cat(
            backend(a).layer_max_backward(grad, found, a, b, weight, slope, csr.rows())
        )


@gradient_of(neighbor_max, with_output=True)
def _(needed: Sequence[bool], grad: Tensor, out: Tensor, x: Tensor, csr: CSR) -> tuple:
    out, x = out.detach(), x.detach()
    ties = _matching_sum(out, x, torch.ones_like(x), *csr).clamp_(min=1)
    return (_matching_sum(x, out, grad / ties, *csr.t()),)


@gradient_of(_matching_sum)
def _(needed: Sequence[bool], grad: Tensor, a: Tensor, b: Tensor, _: Tensor, csr: CSR) -> tuple:
    return None, None, _matching_sum(b, a, grad, *csr.t())


@gradient_of(edge_score)
def _(
    needed: Sequence[bool], grad: Tensor, a: Tensor, b: Tensor, v: Tensor, slope: float, csr: CSR
) -> tuple:
    slopes = unfused.slope_sum if torch.is_grad_enabled() else _slope_sum
    at_a, at_b = slopes(a, b, grad, slope, *csr), slopes(b, a, grad, slope, *csr.t())
    return at_a * v, at_b * v, (at_a * a).addcmul(at_b, b).sum(0) if needed[2] else None


@gradient_of(_layer_max, with_output=True)
def _(needed: Sequence[bool], grad: Tensor, found: Tensor, *rest: Any) -> tuple:
    *inputs, slope, csr = rest
    if torch.is_grad_enabled():
        _, pull_back = torch.func.vjp(lambda *t: unfused.layer_max(*t, slope, *csr), *inputs)  # type: ignore[misc, call-arg]
        return pull_back(grad[0])
    return _layer_max_backward(grad[0], found, *inputs, slope, *csr).split(
        [t.size(0) for t in inputs]
    )
