"""From `Data` to networkx."""

import copy
from collections.abc import Collection, Container, Iterable
from contextlib import suppress
from typing import Any

import networkx as nx
import numpy as np
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_ctxdiff._checks import check_count, check_data
from pyg_ctxdiff._labels import plain
from pyg_ctxdiff.exceptions import warn_unused
from pyg_ctxdiff.inspection.attributes import Attributes, Choice, name_classes, read
from pyg_ctxdiff.inspection.columns import to_rows
from pyg_ctxdiff.inspection.hetero import read_hetero
from pyg_ctxdiff.inspection.origin import origin
from pyg_ctxdiff.inspection.values import as_names, check_names, objects, same

GRAPH_CLASSES = ((nx.Graph, nx.MultiGraph), (nx.DiGraph, nx.MultiDiGraph))
_VECTORS = ("y", "pred", "train_mask", "edge_weight", "diffusivity")
_NAMED = ("class_names", "y_name", "pred_name", "given_label")


def to_networkx(
    data: Data | HeteroData,
    *,
    around: Any = None,
    num_hops: int = 2,
    node_attrs: Collection[str] = (),
    edge_attrs: Collection[str] = (),
    graph_attrs: Collection[str] = (),
    include: Collection[str] | None = None,
    exclude: Collection[str] = (),
    to_undirected: bool | str | None = None,
    to_multi: bool | None = None,
    remove_self_loops: bool = False,
) -> nx.Graph:
    """Convert a graph with all its attributes. What `from_networkx` made gets its old form back.

    Otherwise the result is a `Graph` if every edge has a reverse with the same attributes, a
    `MultiDiGraph` if an edge is repeated, and else a `DiGraph`. Nodes are numbered, or named by
    `n_id`. `edge_weight` becomes `weight`, and a vector `x` becomes `x[0]`, `x[1]`, …, which
    GraphML and GEXF can hold. With `class_names`, nodes get a `y_name` and a `pred_name`. The
    nodes and edges of a `HeteroData` get a `type`.

    PyG's and this library's attribute names say where they belong, as do names that start with
    `node_`, `edge_` or `graph_`. Another attribute goes to the nodes or the edges if only they have
    its length, and to the graph if neither has. If both have, it must be listed.

    Args:
        data: The graph.
        around: Keep only the nodes near these, given by name or as a mask.
        num_hops: How near, in edges of either direction.
        node_attrs: Attributes that belong to the nodes.
        edge_attrs: Attributes that belong to the edges.
        graph_attrs: Attributes that belong to the whole graph.
        include: The only attributes to convert, beside those in the three lists above.
        exclude: Attributes to leave out, such as a wide `x`.
        to_undirected: `True` drops the edges' directions, and `False` keeps them. `"upper"` and
            `"lower"` make an undirected graph of that triangle of the adjacency matrix.
        to_multi: Whether to return a multigraph. Of edges that merge, the last one's values stay.
        remove_self_loops: Leave out the edges from a node to itself.

    Example:
        >>> import torch
        >>> data = Data(pos=torch.eye(2), edge_index=torch.tensor([[0, 1], [1, 0]]))
        >>> graph = to_networkx(data)
        >>> list(graph.edges), graph.nodes[1]
        ([(0, 1)], {'pos[0]': 0.0, 'pos[1]': 1.0})
    """
    if to_undirected not in (None, True, False, "upper", "lower"):
        raise ValueError(
            f"'to_undirected' must be True, False, 'upper' or 'lower' (got {to_undirected!r})"
        )
    warn_unused("without 'around'", num_hops=around is None and num_hops != 2)
    stated = {"node": node_attrs, "edge": edge_attrs, "graph": graph_attrs}
    choice = Choice(
        None if include is None else as_names(include),
        as_names(exclude),
        {level: as_names(names) for level, names in stated.items()},
    )
    found = _read(data, choice)
    nodes = np.ones(found.num_nodes, dtype=bool)
    if around is not None:
        nodes = _near(around, check_count("num_hops", num_hops, minimum=0), found)
    edges = nodes[found.edge_index].all(0)
    if remove_self_loops:
        edges &= np.not_equal(*found.edge_index)
    edges, kind = _kind(data, found, edges, to_undirected, to_multi)
    if to_undirected and origin(data).get("directed"):
        found.keys = None  # Opposite edges may share a key.
    return _build(found, nodes, edges, kind)


def as_networkx(graph: Any, *more: Any) -> nx.Graph:
    """For the functions that take either. They read only a few attributes, and some `more`."""
    if isinstance(graph, nx.Graph):
        return graph
    if not isinstance(graph, Data):
        raise TypeError(f"'graph' must be a Data or a networkx graph (got {type(graph).__name__})")
    data = copy.copy(graph)
    for name in _VECTORS:
        if isinstance(data.get(name), Tensor) and data[name].dim() > 1:
            data[name] = data[name].squeeze(1)
            if data[name].dim() > 1 and name != "y":
                raise ValueError(f"'{name}' must be a vector (got shape {list(data[name].shape)})")
    choice = Choice((*_VECTORS, *_NAMED, *more))
    found = read(data, choice)
    with suppress(ValueError, TypeError):  # The classes' numbers will do.
        name_classes(found, data, choice)
    nodes, edges = (np.ones(n, dtype=bool) for n in (found.num_nodes, found.edge_index.shape[1]))
    return _build(found, nodes, *_kind(data, found, edges, None, None))


def nodes_of(option: str, value: Any, graph: Container[Any]) -> list[Any]:
    """Read one node or several. A tuple that names a node is that node."""
    value, one = _listed(value), False
    with suppress(TypeError):
        one = value in graph
    several = not one and isinstance(value, Iterable) and not isinstance(value, str)
    nodes = [n.item() if isinstance(n, Tensor) else n for n in value] if several else [value]
    for node in nodes:
        if isinstance(node, list) or node not in graph:
            hint = "; networkx reads a file's nodes as strings" if str(node) in graph else ""
            raise ValueError(f"'{option}' holds {node!r}, which is not in the graph{hint}")
    return nodes


def _listed(value: Any) -> Any:
    """An array of any shape, from torch, NumPy or pandas, as a flat list."""
    if isinstance(value, Tensor):
        return value.flatten().tolist()
    return (
        np.ravel(value).tolist() if hasattr(value, "__array__") and np.ndim(value) else plain(value)
    )


def _read(data: Any, choice: Choice) -> Attributes:
    if not isinstance(data, HeteroData):
        check_data(data)
    options = {f"{level}_attrs": names for level, names in choice.stated.items()}
    for option, names in (options | {"include": choice.include, "exclude": choice.exclude}).items():
        check_names(option, names or (), data.keys(), "data")
    if isinstance(data, HeteroData):
        return read_hetero(data, choice)
    found = read(data, choice)
    name_classes(found, data, choice)
    return found


def _near(around: Any, num_hops: int, found: Attributes) -> np.ndarray:
    around, nodes = _listed(around), np.zeros(found.num_nodes, dtype=bool)
    if isinstance(around, list | tuple) and set(map(type, map(plain, around))) == {bool}:
        if len(around) != found.num_nodes:
            raise ValueError(f"as a mask, 'around' must have shape [{found.num_nodes}]")
        nodes[:] = around
    elif found.names is None:
        nodes[[int(node) for node in nodes_of("around", around, range(found.num_nodes))]] = True
    else:
        number = {name: index for index, name in enumerate(found.names)}
        nodes[[number[node] for node in nodes_of("around", around, number)]] = True
    for _ in range(min(num_hops, found.num_nodes)):
        nodes[found.edge_index[:, nodes[found.edge_index].any(0)]] = True
    return nodes


def _kind(
    data: Any, found: Attributes, edges: np.ndarray, undirected: Any, multi: bool | None
) -> tuple[np.ndarray, type[nx.Graph]]:
    """The edges to add, of those in the mask, and the class of the graph."""
    known, upper = origin(data), np.less_equal(*found.edge_index)
    if isinstance(undirected, str):
        edges = edges & (upper if undirected == "upper" else np.greater_equal(*found.edge_index))
    source, target = found.edge_index[:, edges]
    pairs, reverses = source * found.num_nodes + target, target * found.num_nodes + source
    ranked = np.sort(pairs)
    repeated = bool((ranked[1:] == ranked[:-1]).any())
    was_directed = known.get("directed") and known.get("num_edges") == len(edges)
    if undirected is None and (was_directed or (repeated and not (known or multi))):
        undirected = False

    if undirected in (None, True):
        symmetric = np.array_equal(ranked, np.sort(reverses))
        if symmetric and found.columns["edge"]:
            order, mirrored = (
                np.flatnonzero(edges)[keys.argsort(kind="stable")] for keys in (pairs, reverses)
            )
            symmetric = all(same(v[order], v[mirrored]) for v in found.columns["edge"].values())
        edges, undirected = edges & upper if symmetric else edges, undirected or symmetric
    if multi is None:
        multi = repeated or known.get("multigraph", False)
    return edges, GRAPH_CLASSES[not undirected][bool(multi)]


def _build(found: Attributes, nodes: np.ndarray, edges: np.ndarray, kind: type) -> nx.Graph:
    names = objects(range(found.num_nodes) if found.names is None else found.names)
    graph, columns = kind(), found.columns
    graph.graph.update(*to_rows(columns["graph"], np.ones(1, dtype=bool)))
    graph.add_nodes_from(zip(names[nodes], to_rows(columns["node"], nodes), strict=True))
    fields: list[Any] = names[found.edge_index[:, edges]].tolist()
    if graph.is_multigraph():
        fields.append([None] * edges.sum() if found.keys is None else objects(found.keys)[edges])
    if columns["edge"] or graph.is_multigraph():
        fields.append(to_rows(columns["edge"], edges))
    graph.add_edges_from(zip(*fields, strict=True))
    return graph
