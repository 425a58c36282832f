"""The softmax over each node's incoming edges. `target` is each edge's target in that `CSR`."""

from torch import Tensor

from pyg_ctxdiff.kernels.csr import CSR
from pyg_ctxdiff.kernels.primitives import edge_max, edge_sum

_LOWEST = -40.0  # Products of smaller weights would be subnormal, which slows a CPU.


def edge_softmax(logits: Tensor, csr: CSR, target: Tensor) -> Tensor:
    odds = _below_the_largest(logits, csr, target).clamp(min=_LOWEST).exp()
    return odds / edge_sum(odds, *csr).index_select(0, target)


def edge_log_softmax(logits: Tensor, csr: CSR, target: Tensor) -> Tensor:
    logits = _below_the_largest(logits, csr, target)
    return logits - edge_sum(logits.clamp(min=_LOWEST).exp(), *csr).log().index_select(0, target)


def _below_the_largest(logits: Tensor, csr: CSR, target: Tensor) -> Tensor:
    return logits - edge_max(logits.detach(), *csr).index_select(0, target)
