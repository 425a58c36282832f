"""Fitting a graph to what a file format can hold."""

import inspect
import json
import math
import re
from collections import Counter
from collections.abc import Collection, Set
from contextlib import suppress
from typing import Any

import networkx as nx
import numpy as np
from torch_geometric.data import Data, HeteroData

from pyg_ctxdiff._checks import check_choice
from pyg_ctxdiff._labels import plain
from pyg_ctxdiff.exceptions import InputWarning, warn
from pyg_ctxdiff.inspection import components, files
from pyg_ctxdiff.inspection.columns import from_rows, to_rows
from pyg_ctxdiff.inspection.export import GRAPH_CLASSES, to_networkx
from pyg_ctxdiff.inspection.values import ABSENT, as_array, objects, same

_PLAIN = {bool, int, float, str}
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_GEXF = ("id", "key", "networkx_key", "start", "end", "spells", "slices", "viz")
# The readers pass attributes to these methods as keywords, so none may be named as a parameter is.
_NODE, _EDGE = (
    [
        name
        for kind in (nx.Graph, nx.MultiGraph)
        for name in inspect.getfullargspec(getattr(kind, add)).args
    ]
    for add in ("add_node", "add_edge")
)
_RESERVED: dict[str, dict[str, Collection[str]]] = {
    "graphml": {"node": _NODE, "edge": ("id",), "graph": ("id", *files.DEFAULTS)},
    "gexf": {
        "node": (*_NODE, *_GEXF, "pid", "parents"),
        "edge": (*_EDGE, *_GEXF, "type"),
        "graph": (),
    },
    "json": {"node": (*_NODE, "id"), "edge": (*_EDGE, "source", "target"), "graph": ()},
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
    check_choice("format", format, _RESERVED)
    graph = graph if isinstance(graph, nx.Graph) else to_networkx(graph)
    defaults = {name: value for name, value in graph.graph.items() if _are_defaults(name, value)}
    fit = _Fit(format, defaults)
    out = GRAPH_CLASSES[graph.is_directed()][graph.is_multigraph()]()
    names = dict(zip(graph, fit.names(list(graph)), strict=True))
    out.graph.update(
        *fit.rows("graph", [{k: v for k, v in graph.graph.items() if k not in defaults}])
    )
    rows = fit.rows("node", list(graph.nodes.values()), list(map(str, names.values())))
    out.add_nodes_from(zip(names.values(), rows, strict=True))

    edges = list(graph.edges)
    fields = [[names[edge[end]] for edge in edges] for end in (0, 1)]
    if graph.is_multigraph():
        fields.append(fit.keys(edges))
    rows = fit.rows("edge", [row for *_, row in graph.edges(data=True)])
    out.add_edges_from(zip(*fields, rows, strict=True))
    out.graph.update(fit.defaults)
    if fit.changes:
        changes = "; ".join(fit.changes)
        warn(f"The format {format!r} cannot hold all of the graph: {changes}", InputWarning)
    return out


class _Fit:
    """Makes the parts of a graph fit a format, and lists the changes.

    Attributes:
        defaults: The graph's `node_default` and `edge_default`, which `rows` fits too.
    """

    def __init__(self, format: str, defaults: dict[str, dict]) -> None:
        self.format, self.defaults, self.changes = format, dict(defaults), list[str]()

    def names(self, nodes: list[Any]) -> list[Any]:
        texts = [_text(node) for node in nodes]
        if self.format == "json":
            held = [tuple(map(plain, n)) if isinstance(n, tuple) else plain(n) for n in nodes]
            parts = (part for n in held for part in (n if isinstance(n, tuple) else [n]))
            if all(map(_is_json_scalar, parts)):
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
        defaults, fitted = self._defaults(level, given), {}
        given |= {name: [ABSENT] * len(rows) for name in defaults if name not in given}
        for name, values in given.items():
            key, changes = _text(name), []
            if self.format == "json" and any(getattr(value, "ndim", 0) for value in values):
                changes.append("loses its type of array")
            values = [plain(value) for value in values]
            if (self.format, level) == ("gexf", "graph") and not _is_title(name, values[0]):
                self.changes.append(f"the graph attribute {name!r} is left out")
                continue
            if self._is_reserved(level, key, values, names) or key != name:
                key = f"{level}_{key}"
                while key in given or key in columns:
                    key += "_"
                changes.append(f"is renamed {key!r}")
            if name in defaults:  # It shares the attribute's name and type, as one more value.
                values.append(defaults[name])
            if self.format == "json":
                held, change = _for_json(key, values)
            else:
                held, change = _for_xml(key, values, {*given, *columns})
            if changes := [*changes, *change]:
                self.changes.append(f"the {level} attribute {name!r} {' and '.join(changes)}")
            if name in defaults:
                fitted[key] = held[key][-1]
            columns |= {part: column[: len(rows)] for part, column in held.items()}
        if f"{level}_default" in self.defaults:
            self.defaults[f"{level}_default"] = fitted
        return list(to_rows(columns, np.ones(len(rows), dtype=bool)))

    def _defaults(self, level: str, columns: dict[Any, list]) -> dict[Any, Any]:
        """Those that the file holds. In XML, a default is part of an attribute's declaration."""
        defaults = self.defaults.get(f"{level}_default", {})
        if self.format == "json":
            return defaults
        declared = {
            k for k in columns if any(v is not ABSENT and v is not None for v in columns[k])
        }
        if self.format == "gexf":
            declared -= {"label", "weight"} if level == "edge" else {"label"}
        held = {k: v for k, v in defaults.items() if k in declared and v != ""}
        if lost := [name for name in defaults if name not in held]:
            self.changes.append(f"'{level}_default' loses {lost}")
        return held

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


def _for_json(name: str, values: list) -> tuple[dict[str, np.ndarray], list[str]]:
    nulled: list[str] = []
    held = [v if v is ABSENT or _is_json_scalar(v) else _as_json(v, nulled) for v in values]
    if nulled:
        return {name: objects(held)}, ["gets None in place of NaN and infinities"]
    equal = all(a is b or repr(a) == repr(b) for a, b in zip(held, values, strict=True))
    return {name: objects(held)}, [] if equal else ["becomes lists or text"]


def _for_xml(name: str, values: list, taken: Set) -> tuple[dict[str, np.ndarray], list[str]]:
    """GraphML and GEXF declare one type for each attribute."""
    changes = ["is left out where it is None"] if any(v is None for v in values) else []
    values = [ABSENT if value is None else value for value in values]
    present = [value for value in values if value is not ABSENT]
    kinds = set(map(type, present))
    if kinds == {int, float} and all(map(_is_float, present)):
        return {name: objects(v if v is ABSENT else float(v) for v in values)}, changes
    if kinds and kinds <= {list, tuple}:
        with suppress(TypeError):
            parts = components.split(name, as_array(name, values))
            texts = (v for part in parts.values() if part.dtype == object for v in part)
            if parts and not parts.keys() & taken and all(_text(v) == v for v in texts):
                return parts, [f"is split into {next(iter(parts))!r}, …"]
    if kinds in ({bool}, {int}, {float}):
        return {name: objects(values)}, changes
    held = [value if value is ABSENT else _text(value) for value in values]
    return {name: objects(held)}, changes if same(held, values) else [*changes, "becomes text"]


def _are_defaults(name: Any, value: Any) -> bool:
    known = name in files.DEFAULTS and isinstance(value, dict)
    return known and set(map(type, value.values())) <= _PLAIN


def _is_title(name: Any, value: Any) -> bool:
    return name == "name" and value == _text(value) != ""


def _text(value: Any) -> str:
    return _NOT_XML.sub("\ufffd", str(value))


def _is_float(number: float) -> bool:
    return isinstance(number, float) or abs(number) <= 2**53


def _is_json_scalar(value: Any) -> bool:
    return type(value) in _PLAIN and (type(value) is not float or math.isfinite(value))


def _as_json(value: Any, nulled: list[str]) -> Any:
    """JSON has no NaN or infinity. Each becomes `None`, at any depth, and is listed in `nulled`."""

    def convert(item: Any) -> Any:
        if isinstance(item, Set):
            return list(item)
        return str(item) if plain(item) is item else plain(item)

    try:
        return json.loads(json.dumps(value, default=convert), parse_constant=nulled.append)
    except (TypeError, ValueError):  # Keys that are not text, or a cycle.
        return str(value)
