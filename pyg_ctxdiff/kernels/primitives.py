"""The one-hop primitives, as custom ops whose gradients are made of each other.

Edge e runs from source j to target i.
"""

from collections.abc import Sequence

from torch import Tensor
from torch.library import custom_op

from pyg_ctxdiff.kernels.autograd import gradient_of, like_first, one_per_edge, one_per_node
from pyg_ctxdiff.kernels.csr import CSR
from pyg_ctxdiff.kernels.dispatch import backend


@custom_op("pyg_ctxdiff::neighbor_sum", mutates_args=())
def neighbor_sum(x: Tensor, w: Tensor, ptr: Tensor, col: Tensor, edge: Tensor, t: bool) -> Tensor:
    """out_i = Σ_j w_e x_j."""
    return backend(x).neighbor_sum(x, w, CSR(ptr, col, edge, t).rows())


@custom_op("pyg_ctxdiff::difference_sum", mutates_args=())
def difference_sum(x: Tensor, w: Tensor, ptr: Tensor, col: Tensor, edge: Tensor, t: bool) -> Tensor:
    """out_i = Σ_j w_e (x_i − x_j). It subtracts first, so an offset in x costs no precision."""
    return backend(x).difference_sum(x, w, CSR(ptr, col, edge, t).rows())


@custom_op("pyg_ctxdiff::edge_dot", mutates_args=())
def edge_dot(a: Tensor, b: Tensor, ptr: Tensor, col: Tensor, edge: Tensor, t: bool) -> Tensor:
    """out_e = a_i · b_j."""
    return backend(a).edge_dot(a, b, CSR(ptr, col, edge, t).rows())


@custom_op("pyg_ctxdiff::edge_sqdist", mutates_args=())
def edge_sqdist(x: Tensor, ptr: Tensor, col: Tensor, edge: Tensor, t: bool) -> Tensor:
    """out_e = ‖x_i − x_j‖²."""
    return backend(x).edge_sqdist(x, x, CSR(ptr, col, edge, t).rows())


@custom_op("pyg_ctxdiff::edge_sqdist_between", mutates_args=())
def edge_sqdist_between(
    a: Tensor, b: Tensor, ptr: Tensor, col: Tensor, edge: Tensor, t: bool
) -> Tensor:
    """out_e = ‖a_i − b_j‖²."""
    return backend(a).edge_sqdist(a, b, CSR(ptr, col, edge, t).rows())


@custom_op("pyg_ctxdiff::edge_sum", mutates_args=())
def edge_sum(w: Tensor, ptr: Tensor, col: Tensor, edge: Tensor, t: bool) -> Tensor:
    """out_i = Σ_j w_e."""
    return backend(w).edge_sum(w, CSR(ptr, col, edge, t).rows())


@custom_op("pyg_ctxdiff::edge_max", mutates_args=())
def edge_max(w: Tensor, ptr: Tensor, col: Tensor, edge: Tensor, t: bool) -> Tensor:
    """out_i = max_j w_e, or −∞. It has no gradient."""
    return backend(w).edge_max(w, CSR(ptr, col, edge, t).rows())


neighbor_sum.register_fake(like_first)
difference_sum.register_fake(like_first)
edge_dot.register_fake(one_per_edge)
edge_sqdist.register_fake(one_per_edge)
edge_sqdist_between.register_fake(one_per_edge)
edge_sum.register_fake(one_per_node)
edge_max.register_fake(one_per_node)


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
        grad_x = edge_sum(w, *csr)[:, None] * grad - neighbor_sum(grad, w, *csr.t())
    if needed[1]:
        x = x - x.mean(0)  # Differences ignore the offset, and the two products below would not.
        grad_w = (grad * x).sum(1).index_select(0, csr.targets()) - edge_dot(grad, x, *csr)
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
        near = edge_sum(grad, *csr)[:, None] * (own - other)
        return 2 * (near + difference_sum(other, grad, *csr))

    return pull(a, b, csr) if needed[0] else None, pull(b, a, csr.t()) if needed[1] else None


@gradient_of(edge_sum)
def _(needed: Sequence[bool], grad: Tensor, w: Tensor, csr: CSR) -> tuple:
    return (grad.index_select(0, csr.targets()),)
