"""Telling the attributes of a `Data` that belong to nodes, to edges and to the whole graph."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from pyg_ctxdiff._labels import plain
from pyg_ctxdiff.graph import infer_num_nodes, prepare
from pyg_ctxdiff.inspection.columns import unpack
from pyg_ctxdiff.inspection.origin import Form, origin
from pyg_ctxdiff.inspection.values import as_array, objects

STRUCTURE = ("edge_index", "adj_t", "num_nodes", "n_id")
_BY_NAME = {
    "node": ("x", "pos", "y", "batch", "scores", "pred", "frames", "metrics", "normal"),
    "edge": ("diffusivity", "attention", "e_id"),
    "graph": ("class_names", "ptr", "face", "grid_shape"),
}


@dataclass
class Attributes:
    """A graph as vectors on the host, with the attributes' names and values of networkx.

    Attributes:
        names: The nodes' names, or `None` if they are numbered.
        keys: The edges' keys, if they came from a multigraph.
        columns: For "node", "edge" and "graph", a vector for each attribute.
    """

    num_nodes: int
    edge_index: np.ndarray
    names: list[Any] | None
    keys: list[Any] | None
    columns: dict[str, dict[Any, np.ndarray]]


@dataclass(frozen=True)
class Choice:
    """Which attributes the caller wants, and those that they placed on a level themselves."""

    include: Collection[str] | None = None
    exclude: Collection[str] = ()
    stated: Mapping[str, Collection[str]] = field(default_factory=dict)

    def level(self, name: str) -> str | None:
        return next((level for level, names in self.stated.items() if name in names), None)

    def items(self, store: Any) -> dict[str, Any]:
        forms = origin(store).get("forms", {})
        # A Data drops a value that is None.
        items = {key: None for key, f in forms.items() if f["level"] == "graph" and f["nones"]}
        items |= {name: value for name, value in store.items() if name not in STRUCTURE}
        return {name: value for name, value in items.items() if self.wants(name)}

    def wants(self, name: str) -> bool:
        included = self.include is None or name in self.include or self.level(name) is not None
        return included and name not in self.exclude


def read(data: Data, choice: Choice) -> Attributes:
    adjacency = data.get("edge_index", data.get("adj_t"))
    if adjacency is None:
        raise ValueError("'data' has no 'edge_index' or 'adj_t'")
    data = _joined(data, choice) if isinstance(data, Batch) else data
    graph, items = prepare(adjacency, _count_nodes(data, adjacency)), choice.items(data)
    if graph.edge_weight is not None and choice.wants("edge_weight"):
        items["edge_weight"] = graph.edge_weight
    sizes = {"node": graph.num_nodes, "edge": graph.num_edges}
    return Attributes(
        graph.num_nodes,
        graph.edge_index.cpu().numpy(),
        read_names(data, graph.num_nodes, choice),
        read_keys(data, graph.edge_index),
        read_columns(data, items, sizes, choice),
    )


def read_columns(
    store: Any, items: dict[str, Any], sizes: dict[str, int], choice: Choice
) -> dict[str, dict[Any, np.ndarray]]:
    """Sort the `items` of a store into the levels in `sizes`, and "graph"."""
    columns: dict[str, dict[Any, np.ndarray]] = {"node": {}, "edge": {}, "graph": {}}
    forms = origin(store).get("forms", {})
    for name, value in items.items():
        form, fitting = forms.get(name), [at for at in sizes if sizes[at] == _length(value)]
        if form and (form["level"] not in (*fitting, "graph")):
            form = None
        level = choice.level(name) or (form["level"] if form else _level(name, fitting, store))
        if level not in (*sizes, "graph"):  # A HeteroData's store says itself where it belongs.
            level = fitting[0] if fitting else "graph"
        if level in sizes and level not in fitting:
            raise ValueError(
                f"'{name}' must have a row for each of the {sizes[level]} {level}s (got "
                f"{_length(value) or 'none'}); if it belongs to the graph, name it in 'graph_attrs'"
            )
        if level == "graph":
            value = value[None] if isinstance(value, Tensor) else [value]
        form = form if form and form["level"] == level else None
        found = unpack("weight" if (level, name) == ("edge", "edge_weight") else name, value, form)
        if twice := found.keys() & columns[level].keys():
            raise ValueError(
                f"'{name}' and another attribute of 'data' would both become {twice.pop()!r}; "
                "'exclude' one of them"
            )
        columns[level] |= found
    return columns


def name_classes(found: Attributes, data: Data, choice: Choice) -> None:
    """Give the nodes a `y_name` and a `pred_name` from the `class_names`."""
    if "class_names" not in data or not choice.wants("class_names"):
        return
    forms: dict[str, Form] = origin(data).get("forms", {})
    for key in ("y", "pred"):
        classes = found.columns["node"].get(key)
        unnamed = {key, "class_names"} <= forms.keys() and f"{key}_name" not in data
        if classes is not None and classes.dtype.kind in "iu" and not unnamed:
            names = as_array("class_names", data.class_names)
            if names.ndim == 2 and (names == names[0]).all():  # From a Batch.
                names = names[0]
            if names.ndim != 1:
                raise ValueError("'class_names' must be one list of names")
            if (classes >= len(names)).any():
                raise ValueError(f"'{key}' holds more classes than 'class_names' has names")
            named = objects([*names.tolist(), ""])[np.where(classes >= 0, classes, len(names))]
            found.columns["node"][f"{key}_name"] = named


def read_names(store: Any, num_nodes: int, choice: Choice) -> list[Any] | None:
    if "n_id" not in store or "n_id" in choice.exclude:
        return None
    names = list(map(_name, plain(store["n_id"])))
    if not len(names) == len(set(names)) == num_nodes:
        raise ValueError("'n_id' must name each node once; delete it, or 'exclude' it")
    return names


def read_keys(store: Any, edge_index: Tensor) -> list[Any] | None:
    """The keys of a multigraph hold as long as its edges are unchanged."""
    edges, keys = origin(store).get("keys", (None, None))
    return keys if edges is not None and torch.equal(edges, edge_index.cpu()) else None


def _joined(batch: Batch, choice: Choice) -> Batch:
    """Join the lists with a value for each node or edge, which a `Batch` keeps graph by graph."""
    if "ptr" not in batch:
        return batch
    counts, out = [batch.ptr.diff().tolist()], copy.copy(batch)
    if "edge_index" in batch:
        counts.append(batch.batch[batch.edge_index[0]].bincount(minlength=len(counts[0])).tolist())
    for name, value in batch.items():
        of_graph = choice.level(name) == "graph" or name in _BY_NAME["graph"]
        nested = isinstance(value, list) and list(map(_length, value)) in counts
        if nested and not (of_graph or name.startswith("graph_")):
            out[name] = list(chain.from_iterable(value))
    return out


def _name(name: Any) -> Any:
    """`Data.to` and `Data.clone` turn tuples into lists."""
    if isinstance(name, list):
        return tuple(map(_name, name))
    return plain(name) if isinstance(name, Tensor) else name


def _length(value: Any) -> int | None:
    if isinstance(value, Tensor | np.ndarray):
        return len(value) if value.ndim else None
    return len(value) if isinstance(value, list | tuple | range) else None


def _level(name: str, fitting: list[str], store: Any) -> str:
    graph_label = name == "y" and "node" not in fitting and (isinstance(store, Data) or not fitting)
    if graph_label or (name.startswith("edge_label") and "edge_label_index" in store):
        return "graph"
    for level, names in _BY_NAME.items():
        if name in names or name.startswith(f"{level}_"):
            return level
    if name in ("train_mask", "val_mask", "test_mask", "y_name", "pred_name"):
        return "node"
    if len(fitting) > 1:
        raise ValueError(
            f"'data' has as many nodes as edges, so '{name}' could belong to either; "
            "name it in 'node_attrs', 'edge_attrs' or 'graph_attrs'"
        )
    return fitting[0] if fitting else "graph"


def _count_nodes(data: Data, adjacency: Any) -> int:
    """PyG looks at fewer attributes, and so loses isolated nodes at the end."""
    if "num_nodes" in data:
        return data.num_nodes
    for name in ("x", "pos", "batch", "n_id", "scores", "pred"):
        if name in data:
            return len(data[name])
    return max(infer_num_nodes(adjacency), _length(data.get("y")) or 0)
