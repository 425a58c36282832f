"""Sums over groups of consecutive nodes, such as the components of a graph."""

import torch
from torch import Tensor

from pyg_ctxdiff.kernels.portable import segment_sum

_RUN = 128


class Groups:
    """Consecutive groups of nodes. One group, the usual case, takes shortcuts to dense algebra.

    Attributes:
        index: Each node's group `[N]`.
        size: The number of nodes in each group `[G]`.
    """

    def __init__(self, key: Tensor) -> None:
        _, self.index, self.size = key.unique_consecutive(return_inverse=True, return_counts=True)
        self._single = len(self.size) == 1
        # Summing short runs first keeps a huge group accurate, and gives a GPU enough threads.
        ptr = torch.nn.functional.pad(self.size.cumsum(0), (1, 0))
        place = torch.arange(len(key), device=key.device) - ptr[self.index]
        self._runs = torch.cat([(place % _RUN == 0).nonzero()[:, 0], ptr[-1:]])
        self._ptr = torch.searchsorted(self._runs, ptr)
        self.first = ptr[:-1]

    def sum(self, values: Tensor) -> Tensor:
        """`[N, *]` to `[G, *]`."""
        if self._single:
            return values.sum(0, keepdim=True)
        return segment_sum(segment_sum(values, self._runs), self._ptr)

    def max(self, values: Tensor) -> Tensor:
        """Non-negative `[N]` to `[G]`."""
        return values.new_zeros(len(self.size)).scatter_reduce_(0, self.index, values, "amax")

    def spread(self, values: Tensor) -> Tensor:
        """`[G, *]` to something that broadcasts like `[N, *]`."""
        return values if self._single else values.index_select(0, self.index)

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        """The inner product of two `[N, C]` fields on each group, as `[G, 1]`."""
        if self._single:
            return torch.dot(a.flatten(), b.flatten()).view(1, 1)
        return self.sum(a * b).sum(1, keepdim=True)

    def weighted_sum(self, values: Tensor, weight: Tensor) -> Tensor:
        """Σ_i weight_i values_i on each group: `[N, C]` and `[N]` to `[G, C]`."""
        return (weight @ values)[None] if self._single else self.sum(values * weight[:, None])

    def project(self, values: Tensor, vectors: Tensor) -> Tensor:
        """Each row times its group's vector: `[N, C]` and `[G, C]` to `[N]`."""
        return values @ vectors[0] if self._single else (values * self.spread(vectors)).sum(1)
