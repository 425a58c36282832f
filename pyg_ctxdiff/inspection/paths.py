"""Why a node got its label."""

import math
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import Any

import networkx as nx
from torch_geometric.data import Data

from pyg_ctxdiff.inspection.classes import Classes
from pyg_ctxdiff.inspection.export import as_networkx, nodes_of
from pyg_ctxdiff.inspection.files import defaults


def strongest_path(
    graph: Data | nx.Graph, node: Any, *, label: Any = None, weight: Hashable | None = "weight"
) -> list[Any]:
    """The path that conducts best from a node to a labelled node of its predicted class.

    An edge conducts `weight` × `diffusivity` in either direction, and the resistances along a path
    add up. Diffusion takes all paths at once, so this is the strongest single reason, not the only
    one. It is Dijkstra's search, in O(E log N).

    Args:
        graph: A graph after `label_nodes(..., write=True)`. Or what
            `ContextLabelPropagation.annotate` returns; for many questions, convert that once.
        node: The node in question.
        label: Look for this class, not the predicted one, to see why it lost. It may be one of
            the `class_names`.
        weight: The edge attribute that holds the weights. If `label_nodes` used another than
            `"weight"`, or none, the default finds those too.

    Returns:
        The path's nodes, from `node` to the labelled one.

    Example:
        >>> graph = nx.Graph([("a", "b"), ("b", "c"), ("a", "c", {"diffusivity": 0.1})])
        >>> graph.nodes["c"]["given_label"] = "red"
        >>> strongest_path(graph, "a", label="red")
        ['a', 'b', 'c']
    """
    graph = as_networkx(graph, weight)
    (node,), classes = nodes_of("node", [node], graph), Classes.of(graph)
    if not classes.given or (label is None and classes.predicted is None):
        raise ValueError(
            "'graph' has no 'pred' or no labelled nodes; call label_nodes with write=True, or pass "
            "the result of annotate"
        )
    if weight == "weight" and nx.get_edge_attributes(graph, "given_weight"):
        weight = "given_weight"
    if weight not in ("weight", None) and not nx.get_edge_attributes(graph, weight):
        raise ValueError(f"'weight' names the attribute {weight!r}, which no edge has")
    label = (classes.predicted or {}).get(node) if label is None else classes.find(label)
    labelled = [n for n, given in classes.given.items() if label is not None and given == label]
    both_ways = nx.to_undirected(graph) if graph.is_directed() else graph
    conductance = partial(_conductance, graph, weight, defaults(graph, "edge").get(weight, 1))

    def resistance(u: Hashable, v: Hashable, _: Any) -> float | None:
        total = conductance(u, v) + conductance(v, u)
        if math.isnan(total):
            raise ValueError(f"the edge {(u, v)!r} has a NaN as its weight or its 'diffusivity'")
        return 1 / total if total > 0 else None

    if labelled:
        with suppress(nx.NetworkXNoPath):
            return nx.multi_source_dijkstra(both_ways, labelled, node, weight=resistance)[1][::-1]
    which = "" if label is None else f" of class {classes.name(label)!r}"
    raise ValueError(f"no path leads from node {node!r} to a labelled node{which}")


def _conductance(
    graph: nx.Graph, weight: Hashable, default: Any, u: Hashable, v: Hashable
) -> float:
    if not graph.has_edge(u, v):
        return 0
    rows = graph[u][v].values() if graph.is_multigraph() else [graph[u][v]]
    return sum(float(row.get(weight, default)) * row.get("diffusivity", 1) for row in rows)
