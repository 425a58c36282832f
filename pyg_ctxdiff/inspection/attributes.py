"""Telling the attributes of a `Data` that belong to nodes, to edges and to the whole graph."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from torch_geometric.data import Data

from pyg_ctxdiff._checks import check_data
from pyg_ctxdiff.graph import infer_num_nodes, prepare
from pyg_ctxdiff.inspection.columns import as_array

_STRUCTURE = ("edge_index", "adj_t", "num_nodes")
_BY_NAME = {
    "node": ("x", "pos", "y", "batch", "n_id", "scores", "pred", "frames", "metrics", "normal"),
    "edge": ("diffusivity", "attention", "e_id"),
    "graph": ("class_names", "ptr", "face", "grid_shape"),
}


class Attributes(NamedTuple):
    """A `Data` as arrays on the host. Those of `node` and `edge` have a row for each."""

    num_nodes: int
    edge_index: np.ndarray
    node: dict[str, np.ndarray]
    edge: dict[str, np.ndarray]
    graph: dict[str, np.ndarray]


def read(data: Any, stated: Mapping[str, Collection[str]], exclude: Collection[str]) -> Attributes:
    """Sort the attributes. `stated` maps "node", "edge" and "graph" to the user's own lists."""
    check_data(data)
    adjacency = data.get("edge_index", data.get("adj_t"))
    if adjacency is None:
        raise ValueError("'data' has no 'edge_index' or 'adj_t'")
    for level, names in {**stated, "": exclude}.items():
        if missing := [name for name in names if name not in data]:
            option = f"{level}_attrs" if level else "exclude"
            raise ValueError(f"'{option}' names {missing}, which 'data' does not have")

    items = {name: value for name, value in data.items() if name not in _STRUCTURE}
    graph = prepare(adjacency, _count_nodes(data, adjacency))
    if graph.edge_weight is not None:
        items["edge_weight"] = graph.edge_weight
    out = Attributes(graph.num_nodes, graph.edge_index.cpu().numpy(), {}, {}, {})
    sizes = {"node": graph.num_nodes, "edge": graph.num_edges}
    for name in (name for name in items if name not in exclude):
        array = as_array(name, items[name])
        fitting = [level for level, size in sizes.items() if array.shape[:1] == (size,)]
        listed = [level for level in stated if name in stated[level]]
        level = listed[0] if listed else _level(name, fitting, data)
        if level != "graph" and level not in fitting:
            raise ValueError(
                f"'{name}' must have a row for each of the {sizes[level]} {level}s (got shape "
                f"{list(array.shape)}); if it belongs to the graph, name it in 'graph_attrs'"
            )
        getattr(out, level)[name] = array
    return out


def _level(name: str, fitting: list[str], data: Data) -> str:
    graph_label = name == "y" and "node" not in fitting
    if graph_label or (name.startswith("edge_label") and "edge_label_index" in data):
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
    labels = np.shape(data.get("y", ()))[:1]
    return max((infer_num_nodes(adjacency), *labels))
