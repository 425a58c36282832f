"""Sums over groups of nodes, such as the components of a graph."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pyg_ctxdiff.graph.halo import Halo, reduced
from pyg_ctxdiff.kernels.portable import segment_sum
from pyg_ctxdiff.kernels.runs import cut_into_runs

_RUN = 128
_BLOCK = 1 << 20  # The most numbers in a temporary.


class Groups:
    """Nodes in G groups, in any order. One group, the usual case, takes shortcuts to dense algebra.

    With a `halo`, the sums run over all processes, and each node is counted by its owner.

    Attributes:
        index: Each node's group `[N]`.
        size: The number of nodes in each group `[G]`.
    """

    def __init__(
        self, index: Tensor, count: int, halo: Halo | None = None, num_own: int | None = None
    ) -> None:
        self.index, self._halo, self._single = index, halo, count == 1
        self._own = slice(halo.num_own if halo is not None and num_own is None else num_own)
        own = index[self._own]
        if self._single:
            size = own.new_full((1,), len(own))
        else:
            # Summing short runs first keeps a huge group accurate, and gives a GPU enough threads.
            own, self._order = own.sort(stable=True)
            ptr = torch.searchsorted(own, torch.arange(count + 1, device=own.device))
            size, most = ptr.diff(), min(count + len(own) // _RUN, len(own))
            self._runs, self._ptr = cut_into_runs(ptr, len(own), _RUN, most)
        self.size = reduced(size, halo)

    @staticmethod
    def by(key: Tensor, halo: Halo | None = None) -> "Groups":
        """Group the nodes that have the same key. On a sharded graph, all keys must be 0."""
        if not key.any():
            return Groups(key, 1, halo)
        keys, index = key.unique(return_inverse=True)
        return Groups(index, len(keys))

    @staticmethod
    def of(nodes: Tensor, index: Tensor, count: int, halo: Halo | None) -> "Groups":
        """The groups of only some nodes, which are in rising order."""
        num_own = None if halo is None else int((nodes < halo.num_own).sum())
        return Groups(index[nodes], count, halo, num_own)

    def among(self, nodes: Tensor) -> "Groups":
        return Groups.of(nodes, self.index, len(self.size), self._halo)

    def sum(self, values: Tensor, weight: Tensor | None = None) -> Tensor:
        """Σ_i weight_i values_i on each group: floats `[N, *]` and `[N]` to `[G, *]`."""
        own = values[self._own]
        if self._single:
            sums = own.sum(0, keepdim=True) if weight is None else (weight[self._own] @ own)[None]
        elif own.numel() == 0:
            sums = own.new_zeros(len(self.size), *own.shape[1:])
        else:
            weight = None if weight is None else weight[self._order]
            rows = own.reshape(len(own), -1)
            runs = embedding_bag(
                self._order, rows, self._runs, mode="sum", per_sample_weights=weight
            )
            sums = segment_sum(runs, self._ptr).view(-1, *own.shape[1:])
        return reduced(sums, self._halo)

    def mean(self, values: Tensor) -> Tensor:
        """`[N]` to `[G]`."""
        return self.sum(values) / self.size

    def max(self, values: Tensor, nodes: Tensor | None = None) -> Tensor:
        """Non-negative values, of all nodes or of the given ones, to `[G]`."""
        out = values.new_zeros(len(self.size))
        if self._single and len(values):
            out = values.amax(0, keepdim=True)
        else:
            out.scatter_reduce_(
                0, self.index[slice(None) if nodes is None else nodes], values, "amax"
            )
        return reduced(out, self._halo, "max")

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        """The inner product of two `[N, C]` fields on each group, as `[G, 1]`."""
        if not self._single:
            return self.sum((a * b).sum(1, keepdim=True))
        product = torch.dot(a[self._own].flatten(), b[self._own].flatten())
        return reduced(product.view(1, 1), self._halo)

    def spread(self, values: Tensor, nodes: Tensor | None = None) -> Tensor:
        """`[G, *]` to something that broadcasts like a row for each node, or each given one."""
        if self._single:
            return values
        return values.index_select(0, self.index if nodes is None else self.index[nodes])

    def project(self, values: Tensor, vectors: Tensor) -> Tensor:
        """Each row times its group's vector: `[N, C]` and `[G, C]` to `[N]`."""
        if self._single:
            return values @ vectors[0]
        return torch.cat([(rows * own).sum(1) for rows, own in self._blocks(values, vectors)])

    def update(
        self, operation: Callable[[Tensor, Tensor], Tensor], values: Tensor, vectors: Tensor
    ) -> Tensor:
        """Change each row in place by its group's vector, with an operation like `Tensor.add_`."""
        for rows, own in [(values, vectors)] if self._single else self._blocks(values, vectors):
            operation(rows, own)
        return values

    def _blocks(self, values: Tensor, vectors: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        step = max(_BLOCK // max(values.size(1), 1), 1)
        for rows, index in zip(values.split(step), self.index.split(step), strict=True):
            yield rows, vectors.index_select(0, index)
