"""Why a node got its label."""

from collections.abc import Hashable
from typing import Any

import networkx as nx
from torch import Tensor
from torch_geometric.data import Data

from pyg_ctxdiff.inspection.export import as_networkx


def strongest_path(graph: Data | nx.Graph, node: Any, *, label: int | None = None) -> list[Any]:
    """The path that conducts best from a node to a labelled node of its predicted class.

    An edge conducts `weight` × `diffusivity` in either direction, and the resistances along a path
    add up. Diffusion takes all paths at once, so this is the strongest single reason, not the only
    one. It is Dijkstra's search, in O(E log N).

    Args:
        graph: What `ContextLabelPropagation.annotate` returns, or its `to_networkx`. For many
            questions, convert it once. The labelled nodes are those with `train_mask`.
        node: The node in question.
        label: Look for this class, not the predicted one, to see why it lost.

    Returns:
        The path's nodes, from `node` to the labelled one.

    Example:
        >>> graph = nx.Graph([(0, 1), (1, 2), (0, 2, {"diffusivity": 0.1})])
        >>> graph.add_nodes_from([0, 1, (2, {"train_mask": True})], pred=7)
        >>> strongest_path(graph, 0)
        [0, 1, 2]
    """
    graph, node = as_networkx(graph), node.item() if isinstance(node, Tensor) else node
    if node not in graph:
        hint = "; networkx reads a file's nodes as strings" if str(node) in graph else ""
        raise ValueError(f"'node' is {node!r}, which is not in the graph{hint}")
    classes = {n: row.get("y", row.get("pred")) for n, row in graph.nodes.items()}
    if label is None and "pred" not in graph.nodes[node]:
        raise ValueError("'graph' has no 'pred'; pass the result of annotate, or a 'label'")
    label = graph.nodes[node]["pred"] if label is None else int(label)
    labelled = {n for n, given in graph.nodes(data="train_mask") if given and classes[n] == label}
    both_ways = nx.to_undirected(graph) if graph.is_directed() else graph

    def resistance(u: Hashable, v: Hashable, _: Any) -> float | None:
        total = _conductance(graph, u, v) + _conductance(graph, v, u)
        return 1 / total if total > 0 else None

    try:
        return nx.multi_source_dijkstra(both_ways, labelled, node, weight=resistance)[1][::-1]
    except (nx.NetworkXNoPath, ValueError):  # The latter, if no node has the label.
        which = "" if label == -1 else f" of class {label}"
        raise ValueError(f"no path leads from node {node!r} to a labelled node{which}") from None


def _conductance(graph: nx.Graph, u: Hashable, v: Hashable) -> float:
    if not graph.has_edge(u, v):
        return 0
    rows = graph[u][v].values() if graph.is_multigraph() else [graph[u][v]]
    return sum(row.get("weight", 1) * row.get("diffusivity", 1) for row in rows)
