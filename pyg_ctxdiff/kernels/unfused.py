"""The primitives as ordinary torch expressions, which hold `[edges, channels]` tensors.

`torch.func` and forward-mode differentiation see through these, and not through a custom op.
"""

from typing import Any

import torch
from torch import Tensor

from pyg_ctxdiff.kernels.csr import CSR


def neighbor_sum(x: Tensor, w: Tensor, *csr: Any) -> Tensor:
    return edge_sum(w[:, None] * x[_ends(csr)[1]], *csr)


def difference_sum(x: Tensor, w: Tensor, *csr: Any) -> Tensor:
    i, j = _ends(csr)
    return edge_sum(w[:, None] * (x[i] - x[j]), *csr)


def edge_dot(a: Tensor, b: Tensor, *csr: Any) -> Tensor:
    i, j = _ends(csr)
    return (a[i] * b[j]).sum(1)


def edge_sqdist(x: Tensor, *csr: Any) -> Tensor:
    return edge_sqdist_between(x, x, *csr)


def edge_sqdist_between(a: Tensor, b: Tensor, *csr: Any) -> Tensor:
    i, j = _ends(csr)
    return (a[i] - b[j]).square().sum(1)


def edge_sum(w: Tensor, *csr: Any) -> Tensor:
    return _add(w, _ends(csr)[0], csr[0].size(1) - 1)


def edge_max(w: Tensor, *csr: Any) -> Tensor:
    out = w.new_full((csr[0].size(1) - 1,), -torch.inf)
    return out.scatter_reduce(0, _ends(csr)[0], w, "amax")


def common_neighbor_sum(a: Tensor, b: Tensor, *csr: Any) -> Tensor:
    (i, j), size, by_key = _ends(csr), csr[0].size(1), csr[2][0].long()
    edge, into_i = CSR(*csr).incoming(i)
    keys, wanted = (i * size + j)[by_key], j[edge] * size + j[into_i]
    place = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
    return _add(a[into_i] * b[by_key[place]] * (keys[place] == wanted), edge, len(i))


def best_match_sum(x: Tensor, *csr: Any) -> Tensor:
    i, j = _ends(csr)
    edge, into_i = CSR(*csr).incoming(i)
    k, (pair, into_j) = j[into_i], CSR(*csr).incoming(j[edge])
    nearest = (x[k] - x[j[edge]]).square().sum(1)
    nearest = nearest.scatter_reduce(0, pair, (x[k[pair]] - x[j[into_j]]).square().sum(1), "amin")
    return 1 + _add(nearest.neg().exp(), edge, len(i))  # Node i lies in N[j], and matches itself.


def _ends(fields: tuple) -> tuple[Tensor, Tensor]:
    csr = CSR(*fields)
    return csr.targets().long(), csr.t().targets().long()


def _add(values: Tensor, index: Tensor, count: int) -> Tensor:
    return values.new_zeros(count, *values.shape[1:]).index_add(0, index, values)
