"""A rank's part of a graph: its own nodes, followed by a halo of their neighbours on other ranks.

Node values cover both. A sum over neighbours is right only on the own nodes, so `_share` follows it
and fetches the halo's rows from their owners. Code for one process then runs as it is.
"""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from pyg_ctxdiff.distributed.collective import Route, largest, total
from pyg_ctxdiff.graph import Graph, prepare
from pyg_ctxdiff.models.label_propagation.groups import Groups


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Patch(Graph):
    """A simple undirected graph. Its edges within the halo are there for their triangles alone.

    Attributes:
        nodes: Each node's global number. Those of the own nodes rise.
        owners: The rank of each node of the halo.
        route: The way from the halo to those ranks.
        asked: The own nodes that arrive by it.
    """

    nodes: Tensor
    owners: Tensor
    route: Route
    asked: Tensor

    @staticmethod
    def of(edge_index: Tensor, nodes: Tensor, owners: Tensor) -> "Patch":
        graph, route = prepare(edge_index, len(nodes)), Route(owners)
        own, halo = nodes.tensor_split([len(nodes) - len(owners)])
        plain = {field.name: getattr(graph, field.name) for field in fields(graph)}
        asked = torch.searchsorted(own, route.send(halo))
        return Patch(**plain, nodes=nodes, owners=owners, route=route, asked=asked)

    @property
    def num_own(self) -> int:
        return self.num_nodes - len(self.owners)

    def keep(self, mask: Tensor) -> tuple["Patch", Tensor | slice]:
        """The whole components that `mask` marks, and which edges they have."""
        if not total((~mask).sum()):
            return self, slice(None)
        edges = mask[self.edge_index[1]]
        edge_index = (mask.cumsum(0) - 1)[self.edge_index[:, edges]]
        return Patch.of(edge_index, self.nodes[mask], self.owners[mask[self.num_own :]]), edges

    def _share(self, values: Tensor) -> Tensor:
        values[self.num_own :] = self.route.answer(values.index_select(0, self.asked))
        return values


class SharedGroups(Groups):
    """Groups whose nodes lie on all ranks, in any order. Each node is counted by its owner."""

    def __init__(self, index: Tensor, count: int, num_own: int) -> None:
        self.index, self._single, self._own = index, count == 1, slice(num_own)
        self.size = total(index[self._own].bincount(minlength=count))

    def sum(self, values: Tensor) -> Tensor:
        own = values[self._own]
        if self._single:
            return total(own.sum(0, keepdim=True))
        sums = own.new_zeros(len(self.size), *own.shape[1:], dtype=torch.float64)
        return total(sums.index_add_(0, self.index[self._own], own.double())).to(values.dtype)

    def max(self, values: Tensor) -> Tensor:
        return largest(super().max(values))

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        if self._single:
            return total(super().dot(a[self._own], b[self._own]))
        return self.sum((a * b).sum(1, keepdim=True))

    def weighted_sum(self, values: Tensor, weight: Tensor) -> Tensor:
        if self._single:
            return total(super().weighted_sum(values[self._own], weight[self._own]))
        return super().weighted_sum(values, weight)
