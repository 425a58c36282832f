"""The primitives as ordinary torch expressions, which hold `[edges, channels]` tensors.

`torch.func` and forward-mode differentiation see through these, and not through a custom op.
An exported model is made of them too.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from pyg_ctxdiff.kernels.csr import CSR


def neighbor_sum(x: Tensor, w: Tensor, *csr: Any) -> Tensor:
    return edge_sum(w[..., None] * x[_ends(csr)[1]], *csr)


def difference_sum(x: Tensor, w: Tensor, *csr: Any) -> Tensor:
    i, j = _ends(csr)
    return edge_sum(w[..., None] * (x[i] - x[j]), *csr)


def edge_dot(a: Tensor, b: Tensor, *csr: Any) -> Tensor:
    i, j = _ends(csr)
    return (a[i] * b[j]).sum(-1)


def edge_sqdist(x: Tensor, *csr: Any) -> Tensor:
    return edge_sqdist_between(x, x, *csr)


def edge_sqdist_between(a: Tensor, b: Tensor, *csr: Any) -> Tensor:
    i, j = _ends(csr)
    return (a[i] - b[j]).square().sum(-1)


def edge_sum(w: Tensor, *csr: Any) -> Tensor:
    return _add(w, _ends(csr)[0], csr[0].size(1) - 1)


def edge_max(w: Tensor, *csr: Any) -> Tensor:
    out = w.new_full((csr[0].size(1) - 1, *w.shape[1:]), -torch.inf)
    return out.scatter_reduce(0, _like(_ends(csr)[0], w), w, "amax")


def neighbor_max(x: Tensor, *csr: Any) -> Tensor:
    return _largest(x[_ends(csr)[1]], csr)


def edge_score(a: Tensor, b: Tensor, v: Tensor, slope: float, *csr: Any) -> Tensor:
    i, j = _ends(csr)
    return (leaky_relu(a[i] + b[j], slope) * v).sum(-1)


def slope_sum(a: Tensor, b: Tensor, w: Tensor, slope: float, *csr: Any) -> Tensor:
    i, j = _ends(csr)
    return edge_sum(w[..., None].where(a[i] + b[j] > 0, slope * w[..., None]), *csr)


def layer_max(a: Tensor, b: Tensor, weight: Tensor, slope: float, *csr: Any) -> Tensor:
    i, j = _ends(csr)
    return _largest(leaky_relu(a[i] + b[j], slope) @ weight.T, csr)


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


def _largest(values: Tensor, csr: tuple) -> Tensor:
    degree = edge_sum(values.new_ones(values.size(0), 1), *csr)
    return edge_max(values, *csr).where(degree > 0, 0)


def _like(index: Tensor, values: Tensor) -> Tensor:
    return index.view(-1, *[1] * (values.dim() - 1)).expand_as(values)


def _add(values: Tensor, index: Tensor, count: int) -> Tensor:
    """In ONNX, `index_add` would lose repeated indices."""
    return values.new_zeros(count, *values.shape[1:]).scatter_add(0, _like(index, values), values)
