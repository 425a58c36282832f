"""The edges of a networkx graph, as PyG lists them."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from pyg_ctxdiff.inspection.values import objects


class Edges(NamedTuple):
    """The ends' numbers `[2, E]`, and each edge's own dictionary and key.

    An undirected edge appears both ways. `keys` is `None` unless it is a multigraph.
    """

    ends: np.ndarray
    rows: list[dict[Any, Any]]
    keys: list[Any] | None

    @staticmethod
    def of(graph: nx.Graph) -> "Edges":
        """Sorted by target and then by source. Parallel edges keep their order."""
        number = {node: index for index, node in enumerate(check_graph(graph))}
        nodes, neighbors = zip(*graph.adjacency(), strict=True) if graph else ((), ())
        # A filtered view of a multigraph reports too great a length.
        neighbors = tuple(n if isinstance(n, dict) else dict(n.items()) for n in neighbors)
        source = np.fromiter(map(number.get, nodes), int).repeat([len(n) for n in neighbors])
        target = np.fromiter(map(number.get, chain.from_iterable(neighbors)), int)
        index, keys = np.stack([source, target]), None
        rows = list(chain.from_iterable(each.values() for each in neighbors))
        if graph.is_multigraph():
            index, keys = index.repeat([len(r) for r in rows], 1), list(chain.from_iterable(rows))
            rows = list(chain.from_iterable(parallel.values() for parallel in rows))
        order = np.argsort(index[1] * len(graph) + index[0], kind="stable")
        return Edges(index, rows, keys).take(order)

    def take(self, places: Sequence[int] | np.ndarray) -> "Edges":
        keys = None if self.keys is None else objects(self.keys)[places].tolist()
        return Edges(self.ends.take(places, 1), objects(self.rows)[places].tolist(), keys)


def check_graph(graph: Any) -> nx.Graph:
    if not isinstance(graph, nx.Graph):
        raise TypeError(f"'graph' must be a networkx graph (got {type(graph).__name__})")
    return graph
