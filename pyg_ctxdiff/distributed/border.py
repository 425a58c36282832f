"""The `graph.Halo` of a shard, on `torch.distributed`."""

import torch
from torch import Tensor

from pyg_ctxdiff.distributed.collective import Route, concatenate, largest, total


class Border:
    """A rank's own nodes, followed by their neighbours on other ranks.

    Args:
        nodes: Each node's global number. Those of the own nodes rise.
        owners: The rank of each node of the halo.

    Attributes:
        asked: The own nodes that are in other ranks' halos, once for each such rank.
    """

    def __init__(self, nodes: Tensor, owners: Tensor) -> None:
        self._nodes, self._owners, self._route = nodes, owners, Route(owners)
        self.num_own = len(nodes) - len(owners)
        own, halo = nodes.tensor_split([self.num_own])
        self.asked = torch.searchsorted(own, self._route.send(halo))

    def exchange(self, values: Tensor) -> Tensor:
        values[self.num_own :] = self._route.answer(values.detach().index_select(0, self.asked))
        return values

    def reduce(self, values: Tensor, operation: str) -> Tensor:
        return {"sum": total, "max": largest}[operation](values)

    def gather(self, rows: Tensor) -> Tensor:
        return concatenate(rows)[0]

    def keep(self, mask: Tensor) -> "Border":
        return Border(self._nodes[mask], self._owners[mask[self.num_own :]])

    def reach(self, edge_index: Tensor, sources: Tensor) -> tuple[Tensor, int, Tensor]:
        """Flood the graph, until each node knows the last source of its component."""
        name, hops = torch.full_like(self._nodes, -1), torch.zeros_like(self._nodes)
        name[sources] = self._nodes[sources]
        while True:
            hops += name < 0
            wider = self.exchange(
                name.scatter_reduce(0, edge_index[1], name[edge_index[0]], "amax")
            )
            if not total((wider > name).sum()):
                break
            name = wider
        names = concatenate(name[name >= 0].unique())[0].unique()
        return torch.searchsorted(names, name).where(name >= 0, -1), len(names), hops
