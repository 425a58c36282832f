"""A summary of where a graph helps or hinders diffusion."""

import heapq
from collections import Counter
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import networkx as nx
from torch_geometric.data import Data

from pyg_ctxdiff._checks import check_count
from pyg_ctxdiff.inspection.classes import Classes
from pyg_ctxdiff.inspection.export import as_networkx


@dataclass(frozen=True, repr=False)
class Report:
    """What `report` returns. Print it for a summary.

    Attributes:
        components: The nodes of each connected component, largest first. Direction is ignored.
        unreached: The nodes that got no class, or else those whose component has no label.
        hubs: The nodes with the most neighbours, as (node, neighbours).
        cut_edges: The edges with the lowest `diffusivity`, as (node, node, diffusivity).
        classes: How many nodes got each class, by its name, largest first.
    """

    components: list[set[Any]]
    unreached: list[Any]
    hubs: list[tuple[Any, int]]
    cut_edges: list[tuple[Any, Any, float]]
    classes: dict[Any, int] = field(default_factory=dict)

    def __repr__(self) -> str:
        def listing(items: list[Any], limit: int | None = None) -> str:
            return ", ".join(map(str, items[:limit])) + (", …" if limit and items[limit:] else "")

        sizes, unreached = [len(nodes) for nodes in self.components], self.unreached
        lines = {
            "Components": f"{len(sizes)} (sizes {listing(sizes, 5)})" if sizes else "",
            "Unreached nodes": f"{len(unreached)} ({listing(unreached, 5)})" if unreached else "",
            "Hubs": listing([f"{node} (degree {degree})" for node, degree in self.hubs]),
            "Most cut edges": listing([f"{u}–{v} ({q:.2g})" for u, v, q in self.cut_edges]),
        }
        if self.classes:
            lines["Classes"] = listing([f"{name} ({n})" for name, n in self.classes.items()], 10)
        return "\n".join(f"{title}: {text or 'none'}" for title, text in lines.items())


def report(graph: Data | nx.Graph, *, top: int = 5) -> Report:
    """Find a graph's components, unreached nodes, hubs, most cut edges and class sizes.

    Args:
        graph: Any graph, such as `label_nodes` writes on or `annotate` returns.
        top: How many hubs and edges to list.

    Example:
        >>> report(nx.Graph([(0, 1, {"diffusivity": 0.9}), (1, 2, {"diffusivity": 0.1})]), top=1)
        Components: 1 (sizes 3)
        Unreached nodes: none
        Hubs: 1 (degree 2)
        Most cut edges: 1–2 (0.1)
    """
    graph, top = as_networkx(graph), check_count("top", top, minimum=0)
    both_ways = nx.to_undirected(graph) if graph.is_directed() else graph
    components = sorted(nx.connected_components(both_ways), key=len, reverse=True)

    classes, unreached = Classes.of(graph), set()
    if classes.predicted is not None:
        unreached = graph.nodes - classes.predicted.keys()
    elif classes.given:
        unreached = set().union(*(part for part in components if not part & classes.given.keys()))

    degrees = ((node, len(set(neighbors) - {node})) for node, neighbors in both_ways.adjacency())
    edges = (edge for edge in graph.edges(data="diffusivity") if edge[2] is not None)
    return Report(
        components,
        [node for node in graph if node in unreached],
        heapq.nlargest(top, degrees, key=itemgetter(1)),
        heapq.nsmallest(top, edges, key=itemgetter(2)),
        dict(Counter(map(classes.name, (classes.predicted or {}).values())).most_common()),
    )
