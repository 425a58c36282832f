"""Fitting a graph to what a file format can hold."""

import json
import re
from collections import Counter
from collections.abc import Collection, Set
from contextlib import suppress
from itertools import chain
from typing import Any

import networkx as nx
import numpy as np
from torch_geometric.data import Data, HeteroData

from pyg_ctxdiff._checks import check_choice
from pyg_ctxdiff.exceptions import InputWarning, warn
from pyg_ctxdiff.inspection import components, files
from pyg_ctxdiff.inspection.columns import from_rows, to_rows
from pyg_ctxdiff.inspection.export import GRAPH_CLASSES, to_networkx
from pyg_ctxdiff.inspection.values import ABSENT, as_array, objects, plain, same

_PLAIN = {bool, int, float, str}
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_GEXF = ("id", "key", "networkx_key", "start", "end", "spells", "slices", "viz")
_RESERVED: dict[str, dict[str, Collection[str]]] = {
    "graphml": {"node": (), "edge": ("id",), "graph": ("id", *files.DEFAULTS)},
    "gexf": {"node": (*_GEXF, "pid", "parents"), "edge": (*_GEXF, "type"), "graph": ()},
    "json": {"node": ("id",), "edge": ("source", "target", "key"), "graph": ()},
}


def writable(graph: nx.Graph | Data | HeteroData, format: str) -> nx.Graph:
    """A copy of a graph that networkx can write in a file format, and read again.

    What the format cannot hold is changed as little as possible, and one `InputWarning` names each
    change. Without a warning, `from_networkx` finds the whole graph in the file.

    Args:
        graph: Any graph. A `Data` goes through `to_networkx`.
        format: `"graphml"`, `"gexf"`, or `"json"` for `networkx.node_link_data`.

    Example:
        >>> writable(nx.Graph([(0, 1, {"length": np.float32(2)})]), "json").edges[0, 1]
        {'length': 2.0}
    """
    fit = _Fit(check_choice("format", format, _RESERVED))
    graph = graph if isinstance(graph, nx.Graph) else to_networkx(graph)
    out = GRAPH_CLASSES[graph.is_directed()][graph.is_multigraph()]()
    names = dict(zip(graph, fit.names(list(graph)), strict=True))
    out.graph.update(*fit.rows("graph", [graph.graph]))
    rows = fit.rows("node", list(graph.nodes.values()), list(map(str, names.values())))
    out.add_nodes_from(zip(names.values(), rows, strict=True))

    edges = list(graph.edges)
    fields = [[names[edge[end]] for edge in edges] for end in (0, 1)]
    if graph.is_multigraph():
        fields.append(fit.keys(edges))
    rows = fit.rows("edge", [row for *_, row in graph.edges(data=True)])
    out.add_edges_from(zip(*fields, rows, strict=True))
    for level, owners in (("node", out.nodes), ("edge", out.edges)):
        unused = files.defaults(out, level).keys() - chain.from_iterable(owners.values())
        if unused and format != "json":
            fit.changes.append(f"'{level}_default' loses {sorted(unused)}, which no {level} sets")
    if fit.changes:
        changes = "; ".join(fit.changes)
        warn(f"The format {format!r} cannot hold all of the graph: {changes}", InputWarning)
    return out


class _Fit:
    """Makes the parts of a graph fit a format, and lists the changes."""

    def __init__(self, format: str) -> None:
        self.format, self.changes = format, list[str]()

    def names(self, nodes: list[Any]) -> list[Any]:
        texts = [_text(node) for node in nodes]
        if self.format == "json":
            held = [tuple(map(plain, n)) if isinstance(n, tuple) else plain(n) for n in nodes]
            parts = (part for n in held for part in (n if isinstance(n, tuple) else [n]))
            if set(map(type, parts)) <= _PLAIN:
                return held
        elif files.names(texts) == nodes:
            return list(map(plain, nodes))
        elif texts == nodes:
            self.changes.append("the nodes' names will be loaded as numbers")
            return texts
        self.changes.append("the nodes' names become text")
        counts = Counter(texts)
        return [text if counts[text] == 1 else f"{text} #{k}" for k, text in enumerate(texts)]

    def keys(self, edges: list[tuple]) -> list[Any]:
        keys = [plain(key) for *_, key in edges]
        if self.format != "json" and len({edge[:2] for edge in edges}) == len(edges):
            self.changes.append("a multigraph without parallel edges is read as a simple graph")
        kinds = set(map(type, keys))
        if kinds <= {int} or (kinds == {str} and all(key.isidentifier() for key in keys)):
            return keys
        self.changes.append("the edges' keys become numbers")
        return [None] * len(keys)

    def rows(self, level: str, rows: list[dict], names: list[str] | None = None) -> list[dict]:
        given, columns = from_rows(rows), dict[str, np.ndarray]()
        for name, values in given.items():
            key, changes = _text(name), []
            if self.format == "json" and any(getattr(value, "ndim", 0) for value in values):
                changes.append("loses its type of array")
            values = [plain(value) for value in values]
            if level == "graph" and self.format != "json" and _are_defaults(name, values[0]):
                columns[name] = objects(values)
                continue
            if (self.format, level) == ("gexf", "graph") and not _is_title(name, values[0]):
                self.changes.append(f"the graph attribute {name!r} is left out")
                continue
            if self._is_reserved(level, key, values, names) or key != name:
                key = f"{level}_{key}"
                while key in given or key in columns:
                    key += "_"
                changes.append(f"is renamed {key!r}")
            held, change = self._values(key, values, given)
            if changes := [*changes, *change]:
                self.changes.append(f"the {level} attribute {name!r} {' and '.join(changes)}")
            columns |= held
        return list(to_rows(columns, np.ones(len(rows), dtype=bool)))

    def _is_reserved(self, level: str, name: str, values: list, names: list[str] | None) -> bool:
        """Whether the format gives the attribute a meaning of its own, which does not fit."""
        kinds = set(map(type, values))
        if self.format == "gexf" and name == "label":
            return values == names or not kinds <= ({str} if level == "node" else {str, object})
        if self.format == "gexf" and (level, name) == ("edge", "weight"):
            return not all(
                v is ABSENT or (type(v) in (int, float) and _is_float(v)) for v in values
            )
        if (self.format, level, name) == ("graphml", "graph", "mode"):
            return values[0] in files.MODES
        return name in _RESERVED[self.format][level]

    def _values(self, name: str, values: list, taken: dict) -> tuple[dict[str, Any], list[str]]:
        present = [value for value in values if value is not ABSENT]
        kinds = set(map(type, present))
        if self.format == "json":
            held = [v if v is ABSENT or type(v) in _PLAIN else _as_json(v) for v in values]
            equal = all(a is b or repr(a) == repr(b) for a, b in zip(held, values, strict=True))
            return {name: objects(held)}, [] if equal else ["becomes lists or text"]
        if self.format == "gexf" and kinds == {int, float} and all(map(_is_float, present)):
            return {name: objects(v if v is ABSENT else float(v) for v in values)}, []
        if kinds <= {list, tuple}:
            with suppress(TypeError):
                parts = components.split(name, as_array(name, values))
                texts = (v for part in parts.values() if part.dtype == object for v in part)
                if parts and not parts.keys() & taken and all(_text(v) == v for v in texts):
                    return parts, [f"is split into {next(iter(parts))!r}, …"]
        mixed = self.format == "gexf" and len(kinds) > 1  # It has one type for each attribute.
        kept = {object} if mixed else {object, bool, int, float}
        held = [value if type(value) in kept else _text(value) for value in values]
        return {name: objects(held)}, [] if same(held, values) else ["becomes text"]


def _are_defaults(name: Any, value: Any) -> bool:
    known = name in files.DEFAULTS and isinstance(value, dict)
    return known and set(map(type, value.values())) <= _PLAIN


def _is_title(name: Any, value: Any) -> bool:
    return name == "name" and value == _text(value) != ""


def _text(value: Any) -> str:
    return _NOT_XML.sub("\ufffd", str(value))


def _is_float(number: float) -> bool:
    return isinstance(number, float) or abs(number) <= 2**53


def _as_json(value: Any) -> Any:
    def convert(item: Any) -> Any:
        if isinstance(item, Set):
            return list(item)
        return str(item) if plain(item) is item else plain(item)

    try:
        return json.loads(json.dumps(value, default=convert))
    except (TypeError, ValueError):  # Keys that are not text, or a cycle.
        return str(value)
