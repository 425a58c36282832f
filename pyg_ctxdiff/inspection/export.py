"""From `Data` to networkx."""

import copy
from collections.abc import Collection, Set
from typing import Any

import networkx as nx
import numpy as np
from torch import Tensor
from torch_geometric.data import Data

from pyg_ctxdiff._checks import check_count
from pyg_ctxdiff.exceptions import warn_unused
from pyg_ctxdiff.inspection.attributes import Attributes, read
from pyg_ctxdiff.inspection.columns import as_array, to_rows


def to_networkx(
    data: Data,
    *,
    around: Any = None,
    num_hops: int = 2,
    directed: bool = False,
    node_attrs: Collection[str] = (),
    edge_attrs: Collection[str] = (),
    graph_attrs: Collection[str] = (),
    exclude: Collection[str] = (),
) -> nx.Graph:
    """Convert a graph with all its attributes, as plain values that GraphML and GEXF can hold.

    The result is a `Graph` if every edge has a reverse with the same attributes, a `MultiDiGraph`
    if an edge is repeated, and otherwise a `DiGraph`. Nodes are numbered, or named by `n_id`.
    `edge_weight` becomes `weight`, and a vector `x` becomes `x[0]`, `x[1]`, …. With `class_names`,
    nodes get a `y_name` and a `pred_name`.

    PyG's and this library's attribute names say where they belong, as do names that start with
    `node_`, `edge_` or `graph_`. Another attribute goes to the nodes or the edges if only they have
    its length, and to the graph if neither has. If both have, it must be listed.

    Args:
        data: The graph.
        around: Keep only the nodes near these, given by number (by `n_id`, if any) or as a mask.
        num_hops: How near, in edges of either direction.
        directed: Return a directed graph even if the edges are symmetric.
        node_attrs: Attributes that belong to the nodes.
        edge_attrs: Attributes that belong to the edges.
        graph_attrs: Attributes that belong to the whole graph.
        exclude: Attributes to leave out, such as a wide `x`.

    Example:
        >>> import torch
        >>> data = Data(pos=torch.eye(2), edge_index=torch.tensor([[0, 1], [1, 0]]))
        >>> graph = to_networkx(data)
        >>> list(graph.edges), graph.nodes[1]
        ([(0, 1)], {'pos[0]': 0.0, 'pos[1]': 1.0})
    """
    stated = {"node": node_attrs, "edge": edge_attrs, "graph": graph_attrs}
    stated = {
        level: [names] if isinstance(names, str) else names for level, names in stated.items()
    }
    found = read(data, stated, [exclude] if isinstance(exclude, str) else exclude)
    ids = found.node.pop("n_id", np.arange(found.num_nodes))
    if ids.ndim != 1 or len(np.unique(ids)) < len(ids):
        raise ValueError("'n_id' must name each node once; delete it, or 'exclude' it")
    _rename(found)

    nodes = np.ones(found.num_nodes, dtype=bool)
    warn_unused("without 'around'", num_hops=around is None and num_hops != 2)
    if around is not None:
        nodes = _near(around, check_count("num_hops", num_hops, minimum=0), found, ids)
    edges = nodes[found.edge_index].all(0)
    kind = _kind(found, edges, directed)
    if kind is nx.Graph:
        edges &= found.edge_index[0] <= found.edge_index[1]

    graph = kind()
    graph.graph.update(to_rows({name: array[None] for name, array in found.graph.items()}, 1)[0])
    rows = to_rows({name: array[nodes] for name, array in found.node.items()}, nodes.sum())
    graph.add_nodes_from(zip(ids[nodes].tolist(), rows, strict=True))
    rows = to_rows({name: array[edges] for name, array in found.edge.items()}, edges.sum())
    graph.add_edges_from(zip(*ids[found.edge_index[:, edges]].tolist(), rows, strict=True))
    return graph


def as_networkx(graph: Data | nx.Graph) -> nx.Graph:
    """For the functions that take either. They read only a few attributes."""
    if isinstance(graph, nx.Graph):
        return graph
    if not isinstance(graph, Data):
        raise TypeError(f"'graph' must be a Data or a networkx graph (got {type(graph).__name__})")
    data, wanted = copy.copy(graph), {"y", "pred", "train_mask", "edge_weight", "diffusivity"}
    for name in wanted.intersection(data.keys()):
        if isinstance(data[name], Tensor) and data[name].dim() > 1:
            data[name] = data[name].squeeze(1)
            if data[name].dim() > 1 and name != "y":
                raise ValueError(f"'{name}' must be a vector (got shape {list(data[name].shape)})")
    return to_networkx(data, exclude=set(data.keys()) - wanted - {"n_id"})


def _rename(found: Attributes) -> None:
    if "edge_weight" in found.edge:
        if "weight" in found.edge:
            raise ValueError("'data' has both 'edge_weight' and 'weight'; 'exclude' one of them")
        found.edge["weight"] = found.edge.pop("edge_weight")
    names = found.graph.get("class_names")
    if names is not None and names.ndim == 2 and (names == names[0]).all():  # From a Batch.
        names = names[0]
    if names is not None and names.ndim != 1:
        raise ValueError("'class_names' must be one list of names")
    for key in ("y", "pred"):
        classes = found.node.get(key)
        if names is not None and classes is not None and classes.dtype.kind in "iu":
            if (classes >= len(names)).any():
                raise ValueError(f"'{key}' holds more classes than 'class_names' has names")
            found.node[f"{key}_name"] = np.where(classes >= 0, names[classes.clip(min=0)], "")


def _near(around: Any, num_hops: int, found: Attributes, ids: np.ndarray) -> np.ndarray:
    centres = as_array("around", list(around) if isinstance(around, Set) else around)
    is_mask = centres.dtype == bool
    if is_mask and centres.shape != ids.shape:
        raise ValueError(f"as a mask, 'around' must have shape [{len(ids)}]")
    if not is_mask and (missing := set(centres.ravel().tolist()) - set(ids.tolist())):
        raise ValueError(f"'around' holds {missing.pop()!r}, which is not a node")
    nodes = centres.copy() if is_mask else np.isin(ids, centres)
    for _ in range(min(num_hops, found.num_nodes)):
        nodes[found.edge_index[:, nodes[found.edge_index].any(0)]] = True
    return nodes


def _kind(found: Attributes, edges: np.ndarray, directed: bool) -> type[nx.Graph]:
    source, target = found.edge_index[:, edges]
    keys, reversed_keys = source * found.num_nodes + target, target * found.num_nodes + source
    order, reversed_order = keys.argsort(), reversed_keys.argsort()
    if (np.diff(keys[order]) == 0).any():
        return nx.MultiDiGraph
    pairs = [(keys, reversed_keys), *((array[edges],) * 2 for array in found.edge.values())]
    symmetric = all(np.array_equal(a[order], b[reversed_order]) for a, b in pairs)
    return nx.Graph if symmetric and not directed else nx.DiGraph
