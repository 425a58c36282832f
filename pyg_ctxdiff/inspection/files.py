"""What networkx's readers of GraphML and GEXF do to a graph, so that loading can undo it."""

import re
from collections.abc import Mapping
from typing import Any

import networkx as nx

_NUMERAL = re.compile(r"0|-?[1-9][0-9]*")
DEFAULTS = ("node_default", "edge_default")
MODES = ("static", "dynamic")  # The GEXF reader gives every graph a `mode`.


def was_read(graph: nx.Graph) -> bool:
    return isinstance(graph.graph.get("edge_default"), Mapping)


def names(nodes: list[Any]) -> list[Any]:
    """The readers make every name a string. If all are numerals, they were numbers."""
    return list(map(int, nodes)) if all(map(is_numeral, nodes)) else nodes


def is_numeral(value: Any) -> bool:
    return isinstance(value, str) and _NUMERAL.fullmatch(value) is not None


def defaults(graph: nx.Graph, level: str) -> dict[Any, Any]:
    """The values that stand for absent attributes."""
    found = graph.graph.get(f"{level}_default")
    return dict(found) if isinstance(found, Mapping) and level != "graph" else {}


def added_by_reader(graph: nx.Graph, edges: list[dict[Any, Any]]) -> dict[str, set[str]]:
    """The attributes on each level that say nothing of the graph."""
    added: dict[str, set[str]] = {"node": set(), "edge": set(), "graph": set()}
    if not was_read(graph):
        return added
    added["graph"] = {f"{at}_default" for at in ("node", "edge") if not defaults(graph, at)}
    if all(is_numeral(row.get("id", "0")) for row in edges):
        added["edge"].add("id")
    if graph.graph.get("mode") in MODES:
        empty = (("mode", "static"), ("name", ""))
        added["graph"] |= {key for key, value in empty if graph.graph.get(key) == value}
        if all(node == label for node, label in graph.nodes(data="label")):
            added["node"].add("label")
    return added
