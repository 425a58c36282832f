"""Sums over all nodes of one graph, which may be sharded."""

import torch
from torch import Tensor

from pyg_ctxdiff.graph.halo import Halo, reduced


class Nodes:
    """The rows of one graph. With a `halo`, each node is counted by the process that owns it.

    Attributes:
        count: The number of nodes on all processes.
    """

    def __init__(self, like: Tensor, halo: Halo | None) -> None:
        self._halo, self._own = halo, len(like) if halo is None else halo.num_own
        self.count = self._own
        if halo is not None:
            self.count = int(reduced(torch.tensor(self._own, device=like.device), halo))

    def sum(self, values: Tensor) -> Tensor:
        return reduced(values[: self._own].sum(0), self._halo)

    def cross(self, a: Tensor, b: Tensor) -> Tensor:
        """aᵀ b."""
        return reduced(a[: self._own].t() @ b[: self._own], self._halo)

    def largest(self, values: Tensor) -> Tensor:
        """The largest magnitude."""
        ends = values.aminmax() if values.numel() else (values.new_zeros(()),) * 2
        return reduced(ends[1].maximum(-ends[0]), self._halo, "max")

    def sample(self, nodes: Tensor, chance: Tensor, most: int) -> Tensor:
        """The places among `nodes` of those own ones that have the lowest `chance`."""
        own = (nodes < self._own).nonzero()[:, 0]
        return own[chance[own].topk(min(most, len(own)), largest=False).indices]

    def gather(self, values: Tensor) -> Tensor:
        """The rows of all processes, one process after another."""
        return values if self._halo is None else self._halo.gather(values.contiguous())

    def agree(self, values: Tensor) -> Tensor:
        """The first process's version of a result that is not unique, such as eigenvectors."""
        return values if self._halo is None else self._halo.gather(values)[: len(values)]
