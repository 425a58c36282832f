"""From networkx to `Data`."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import chain
from typing import Any

import networkx as nx
import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_ctxdiff.inspection import files
from pyg_ctxdiff.inspection.attributes import STRUCTURE
from pyg_ctxdiff.inspection.columns import from_rows, pack
from pyg_ctxdiff.inspection.components import named, stem
from pyg_ctxdiff.inspection.edges import Edges
from pyg_ctxdiff.inspection.origin import origin, remember
from pyg_ctxdiff.inspection.values import ABSENT, as_names, check_names, same

_GROUPED = {"node": "x", "edge": "edge_attr"}


def from_networkx(
    graph: nx.Graph,
    group_node_attrs: Sequence[Hashable] | str | None = None,
    group_edge_attrs: Sequence[Hashable] | str | None = None,
    *,
    include: Collection[Hashable] | None = None,
    exclude: Collection[Hashable] = (),
    node_type: Hashable | None = None,
    edge_type: Hashable | None = None,
) -> Data | HeteroData:
    """Convert any networkx graph, so that `to_networkx` gives an equal one back.

    Edges are sorted by target and then by source, and an undirected one appears both ways. Nodes
    keep their order; unless they are 0, 1, 2, …, their names go to `n_id`. Numbers and arrays
    become tensors, of float32 unless that would round them. Any other attribute becomes a list,
    with `None` where it is absent. `weight` becomes `edge_weight`, and is 1 where it is absent.

    Args:
        graph: The graph, which may have been read from a GraphML or GEXF file.
        group_node_attrs: Attributes to join side by side into `x`, or `"all"` that are numbers.
        group_edge_attrs: The same for `edge_attr`.
        include: The only attributes to convert.
        exclude: Attributes to leave out.
        node_type: The attribute that holds each node's type. With it, or with `edge_type`, the
            result is a `HeteroData`.
        edge_type: The attribute that holds each edge's relation. Without one, that is `"to"`.

    Example:
        >>> from_networkx(nx.Graph([("a", "b", {"weight": 0.5})]))
        Data(edge_index=[2, 2], num_nodes=2, n_id=[2], edge_weight=[2])
    """
    edges = Edges.of(graph)
    rows = {"node": list(graph.nodes.values()), "edge": edges.rows, "graph": [graph.graph]}
    loader = _Loader(graph, rows, include, exclude, group_node_attrs, group_edge_attrs)
    names = files.names(list(graph)) if files.was_read(graph) else list(graph)
    if node_type is None and edge_type is None:
        data = Data()
        _set_edges(data, edges, edges.ends, keyed=not _numbered(edges))
        _set_names(data, names, 0)
        loader.fill(data, "node", rows["node"])
        loader.fill(data, "edge", edges.rows)
    else:
        data = _typed(names, rows["node"], edges, loader, node_type, edge_type)
    loader.fill(data, "graph", rows["graph"])
    remember(data, {"num_edges": len(edges.rows)})
    remember(data, {"directed": graph.is_directed(), "multigraph": graph.is_multigraph()})
    return data


class _Loader:
    """Puts the attributes that the caller chose on a `Data`, or on the stores of a `HeteroData`."""

    def __init__(
        self, graph: nx.Graph, rows: dict[str, list], include: Any, exclude: Any, *groups: Any
    ) -> None:
        self.defaults = {level: files.defaults(graph, level) for level in rows}
        keys = {at: {*self.defaults[at], *chain.from_iterable(rows[at])} for at in rows}
        self.known = {level: keys[level] | set(map(stem, keys[level])) for level in rows}
        everything = set().union(*self.known.values())
        wanted, unwanted = everything if include is None else as_names(include), as_names(exclude)
        check_names("include", wanted, everything, "graph")
        check_names("exclude", unwanted, everything, "graph")
        self.groups = {
            level: "all" if group in ("all", all) else as_names(group)
            for level, group in zip(_GROUPED, groups, strict=True)
            if group
        }
        self.chosen, added = {}, files.added_by_reader(graph, rows["edge"])
        for level in rows:
            group = [] if self.groups.get(level, "all") == "all" else self.groups[level]
            check_names(f"group_{level}_attrs", group, self.known[level], "graph")
            offered = keys[level] - added[level]
            self.chosen[level] = named(offered, {*wanted, *group}) - named(offered, set(unwanted))

    def fill(self, store: Any, level: str, rows: list, typed_by: Hashable | None = None) -> None:
        columns = from_rows(rows)
        if typed_by in columns and all(same(v, columns[typed_by][0]) for v in columns[typed_by]):
            remember(store, {"constants": {typed_by: columns.pop(typed_by)[0]}})
        columns |= {key: [ABSENT] * len(rows) for key in self.defaults[level] if key not in columns}
        columns = {key: columns[key] for key in columns if rows and key in self.chosen[level]}
        fills = ({"weight": 1.0} if level == "edge" else {}) | self.defaults[level]
        packed = pack(level, columns, fills)
        if level in self.groups:
            packed = self._group(store, level, packed)

        forms = dict(origin(store).get("forms", {}))
        for value, form in sorted(packed, key=lambda pair: pair[1]["name"] != "weight"):
            key = (
                "edge_weight" if (level, form["name"]) == ("edge", "weight") else str(form["name"])
            )
            reserved = STRUCTURE if level == "edge" else (*STRUCTURE, "edge_weight")
            while key in reserved or key in forms or _holds(store, key):
                key = f"{level}_{key}"
            forms[key] = form
            if level == "graph":
                value = (
                    value[0].item() if isinstance(value, Tensor) and value.dim() == 1 else value[0]
                )
            store[key] = value
        remember(store, {"forms": forms})

    def _group(self, store: Any, level: str, packed: list) -> list:
        """Join attributes into one tensor, and return the others."""
        values, group = {form["name"]: value for value, form in packed}, self.groups[level]
        if group == "all":
            group = [name for name in values if isinstance(values[name], Tensor)]
        group = [name for name in group if name in values]
        if unfit := [name for name in group if not isinstance(values[name], Tensor)]:
            raise ValueError(
                f"'group_{level}_attrs' names {unfit}, which must be numbers on every {level}"
            )
        if group:
            parts = [values[name].unsqueeze(-1).flatten(1) for name in group]
            joined = torch.cat(parts, dim=1)
            store[_GROUPED[level]] = joined.float() if joined.is_floating_point() else joined
        return [(value, form) for value, form in packed if form["name"] not in group]


def _typed(
    names: list, rows: list, edges: Edges, loader: _Loader, node_type: Any, edge_type: Any
) -> HeteroData:
    for level, attribute in (("node", node_type), ("edge", edge_type)):
        if attribute is not None and (rows if level == "node" else edges.rows):
            check_names(f"{level}_type", [attribute], loader.known[level], "graph")
    types = ["node" if node_type is None else row.get(node_type) for row in rows]
    if untyped := [name for name, kind in zip(names, types, strict=True) if kind is None]:
        raise ValueError(f"node {untyped[0]!r} has no {node_type!r}, which 'node_type' names")
    types, data, number = list(map(str, types)), HeteroData(), np.zeros(len(rows), int)
    first = 0
    for kind, members in _members(types).items():
        number[members] = range(len(members))
        _set_names(data[kind], [names[k] for k in members], first)
        loader.fill(data[kind], "node", [rows[k] for k in members], node_type)
        first += len(members)

    ends = zip(*edges.ends.tolist(), edges.rows, strict=True)
    triples = [(types[u], _relation(row, edge_type), types[v]) for u, v, row in ends]
    for triple, members in sorted(_members(triples).items()):
        part = edges.take(members)
        _set_edges(data[triple], part, number[part.ends], keyed=True)
        loader.fill(data[triple], "edge", part.rows, edge_type)
    return data


def _members(kinds: list) -> Mapping[Any, list[int]]:
    members = defaultdict(list)
    for place, kind in enumerate(kinds):
        members[kind].append(place)
    return members


def _relation(row: dict, name: Any) -> str:
    """PyG gives an edge the type (source, relation, target), which a file holds as components."""
    value = row.get(name, row.get(f"{name}[1]", "to"))
    return str(value[1] if isinstance(value, tuple | list) and len(value) == 3 else value)


def _holds(store: Any, key: str) -> bool:
    if isinstance(store, HeteroData):
        return key in store.stores[0] or key in store.node_types
    return key in store


def _set_names(store: Any, names: list, first: int) -> None:
    store.num_nodes = len(names)
    whole = all(issubclass(k, int | np.integer) and k is not bool for k in set(map(type, names)))
    if not whole or not all(-(2**63) <= end(names, default=0) < 2**63 for end in (min, max)):
        store.n_id = names
    elif names != list(range(first, first + len(names))):
        store.n_id = torch.tensor(list(map(int, names)), device="cpu")


def _set_edges(store: Any, edges: Edges, ends: np.ndarray, keyed: bool) -> None:
    store.edge_index = torch.from_numpy(np.ascontiguousarray(ends)).long()
    if keyed and edges.keys is not None:
        remember(store, {"keys": (store.edge_index.clone(), edges.keys)})


def _numbered(edges: Edges) -> bool:
    """Whether parallel edges have the keys that networkx would give them: 0, 1, 2, …."""
    if edges.keys is None:
        return True
    places = np.arange(len(edges.keys))
    firsts = np.where(np.diff(edges.ends, prepend=-1).any(0), places, 0)
    return edges.keys == (places - np.maximum.accumulate(firsts)).tolist()
