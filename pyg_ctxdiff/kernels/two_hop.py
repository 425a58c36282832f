"""The primitives that look two hops out. They need a simple undirected graph.

Edge e runs from j to i, a_ik is the value of a on the edge from k to i, N(i) is the set of i's
neighbours, and N[i] includes i.
"""

from collections.abc import Sequence

from torch import Tensor

from pyg_ctxdiff._checks import READS_ON_HOST
from pyg_ctxdiff.kernels.autograd import gradient_of, graph_op, like_first, one_per_edge
from pyg_ctxdiff.kernels.csr import CSR
from pyg_ctxdiff.kernels.dispatch import backend


@graph_op(one_per_edge, READS_ON_HOST)
def common_neighbor_sum(a: Tensor, b: Tensor, csr: CSR) -> Tensor:
    """out_e = Σ_{k ∈ N(i) ∩ N(j)} a_ik b_jk. An edge costs the smaller of its ends' degrees."""
    return backend(a).common_neighbor_sum(a, b, csr.rows(), csr.t().rows().edge)


@graph_op(one_per_edge, READS_ON_HOST)
def best_match_sum(x: Tensor, csr: CSR) -> Tensor:
    """out_e = Σ_{k ∈ N[i]} max_{l ∈ N[j]} exp(−‖x_k − x_l‖²). An edge costs deg i × deg j."""
    return backend(x).best_match_sum(x, csr.rows())


@graph_op(like_first, READS_ON_HOST)
def best_match_sum_backward(x: Tensor, grad: Tensor, csr: CSR) -> Tensor:
    """The gradient in x. It finds the matches again, since storing them would outgrow the edges."""
    return backend(x).best_match_sum_backward(x, grad, csr.rows())


@gradient_of(common_neighbor_sum)
def _(needed: Sequence[bool], grad: Tensor, a: Tensor, b: Tensor, csr: CSR) -> tuple:
    # On the graph's edges the op is A Bᵀ, so the gradients are G B and Gᵀ A.
    reverse = csr.reverse()
    return (
        common_neighbor_sum(grad, b[reverse], *csr) if needed[0] else None,
        common_neighbor_sum(grad[reverse], a[reverse], *csr) if needed[1] else None,
    )


@gradient_of(best_match_sum)
def _(needed: Sequence[bool], grad: Tensor, x: Tensor, csr: CSR) -> tuple:
    return (best_match_sum_backward(x, grad, *csr),)
