"""The one-hop primitives, as custom ops whose gradients are made of each other.

Edge e runs from source j to target i. Node values may be `[N, heads, C]`, and edge values are then
`[E, heads]`.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pyg_ctxdiff.kernels.autograd import (
    gradient_of,
    graph_op,
    like_first,
    one_per_edge,
    one_per_node,
)
from pyg_ctxdiff.kernels.csr import CSR
from pyg_ctxdiff.kernels.dispatch import backend, on_cpu, on_triton
from pyg_ctxdiff.kernels.protocol import LOWEST_LOGIT


@graph_op(like_first)
def neighbor_sum(x: Tensor, w: Tensor, csr: CSR) -> Tensor:
    """out_i = Σ_j w_e x_j."""
    return backend(x).neighbor_sum(x, w, csr.rows())


@graph_op(like_first)
def difference_sum(x: Tensor, w: Tensor, csr: CSR) -> Tensor:
    """out_i = Σ_j w_e (x_i − x_j). It subtracts first, so an offset in x costs no precision."""
    return backend(x).difference_sum(x, w, csr.rows())


@graph_op(one_per_edge)
def edge_dot(a: Tensor, b: Tensor, csr: CSR) -> Tensor:
    """out_e = a_i · b_j."""
    return backend(a).edge_dot(a, b, csr.rows())


@graph_op(one_per_edge)
def edge_sqdist(x: Tensor, csr: CSR) -> Tensor:
    """out_e = ‖x_i − x_j‖²."""
    return backend(x).edge_sqdist(x, x, csr.rows())


@graph_op(one_per_edge)
def edge_sqdist_between(a: Tensor, b: Tensor, csr: CSR) -> Tensor:
    """out_e = ‖a_i − b_j‖²."""
    return backend(a).edge_sqdist(a, b, csr.rows())


@graph_op(one_per_node)
def edge_sum(w: Tensor, csr: CSR) -> Tensor:
    """out_i = Σ_j w_e."""
    return backend(w).edge_sum(w, csr.rows())


@graph_op(one_per_node)
def edge_max(w: Tensor, csr: CSR) -> Tensor:
    """out_i = max_j w_e, or −∞. It has no gradient."""
    return backend(w).edge_max(w, csr.rows())


@graph_op(like_first)
def edge_softmax(score: Tensor, csr: CSR) -> Tensor:
    """The softmax over the edges into each node, with a floor on the logits below the largest."""
    kernels, rows = backend(score), csr.rows()
    if kernels.EXTRAS.edge_softmax is not None and _has_softmax(score, csr):
        return kernels.EXTRAS.edge_softmax(score, None, None, rows)
    largest = kernels.edge_max(score, rows).nan_to_num_(posinf=torch.inf, neginf=0)
    largest = largest.index_select(0, rows.targets)
    odds = torch.sub(score, largest, out=largest).clamp_(min=LOWEST_LOGIT).exp_()
    return odds.div_(kernels.edge_sum(odds, rows).index_select(0, rows.targets))


@graph_op(like_first)
def _edge_softmax_backward(score: Tensor, out: Tensor, grad: Tensor, csr: CSR) -> Tensor:
    kernel = backend(score).EXTRAS.edge_softmax
    assert kernel is not None
    return kernel(score, out, grad, csr.rows())


@gradient_of(neighbor_sum)
def _(needed: Sequence[bool], grad: Tensor, x: Tensor, w: Tensor, csr: CSR) -> tuple:
    return (
        neighbor_sum(grad, w, *csr.t()) if needed[0] else None,
        edge_dot(grad, x, *csr) if needed[1] else None,
    )


@gradient_of(difference_sum)
def _(needed: Sequence[bool], grad: Tensor, x: Tensor, w: Tensor, csr: CSR) -> tuple:
    grad_x = grad_w = None
    if needed[0]:
        grad_x = edge_sum(w, *csr)[..., None] * grad - neighbor_sum(grad, w, *csr.t())
    if needed[1]:
        x = x - x.mean(0)  # Differences ignore the offset, and the two products below would not.
        grad_w = (grad * x).sum(-1).index_select(0, csr.targets()) - edge_dot(grad, x, *csr)
    return grad_x, grad_w


@gradient_of(edge_dot)
def _(needed: Sequence[bool], grad: Tensor, a: Tensor, b: Tensor, csr: CSR) -> tuple:
    return (
        neighbor_sum(b, grad, *csr) if needed[0] else None,
        neighbor_sum(a, grad, *csr.t()) if needed[1] else None,
    )


@gradient_of(edge_sqdist)
def _(needed: Sequence[bool], grad: Tensor, x: Tensor, csr: CSR) -> tuple:
    return (2 * (difference_sum(x, grad, *csr) + difference_sum(x, grad, *csr.t())),)


@gradient_of(edge_sqdist_between)
def _(needed: Sequence[bool], grad: Tensor, a: Tensor, b: Tensor, csr: CSR) -> tuple:
    def pull(own: Tensor, other: Tensor, csr: CSR) -> Tensor:
        near = edge_sum(grad, *csr)[..., None] * (own - other)
        return 2 * (near + difference_sum(other, grad, *csr))

    return pull(a, b, csr) if needed[0] else None, pull(b, a, csr.t()) if needed[1] else None


@gradient_of(edge_sum)
def _(needed: Sequence[bool], grad: Tensor, w: Tensor, csr: CSR) -> tuple:
    return (grad.index_select(0, csr.targets()),)


@gradient_of(edge_softmax, with_output=True)
def _(needed: Sequence[bool], grad: Tensor, out: Tensor, score: Tensor, csr: CSR) -> tuple:
    if _has_softmax(score, csr) and not torch.is_grad_enabled():
        return (_edge_softmax_backward(score, out, grad, *csr),)
    pull = grad * out
    pull = pull.addcmul(out, edge_sum(pull, *csr).index_select(0, csr.targets()), value=-1)
    return (pull.masked_fill_(score == -torch.inf, 0),)


def _has_softmax(score: Tensor, csr: CSR) -> bool:
    return on_cpu(score) or (on_triton(score) and csr.runs is None)
