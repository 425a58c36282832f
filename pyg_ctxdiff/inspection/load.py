"""From networkx to `Data`."""

from typing import Any

import networkx as nx
import torch
from torch_geometric.data import Data

from pyg_ctxdiff.inspection.columns import from_rows


def from_networkx(graph: nx.Graph) -> Data:
    """The inverse of `to_networkx`, also after a trip through a GraphML or GEXF file.

    Edges are sorted by target and then by source, and an undirected one appears both ways. Nodes
    keep their order; unless they are 0, 1, 2, …, their names go to `n_id`. Numbers become int64,
    bool or float32 tensors, or float64 where float32 would round them. Strings become lists. An
    edge without a `weight` weighs 1, as in networkx.

    Example:
        >>> from_networkx(nx.Graph([("a", "b", {"weight": 0.5})]))
        Data(edge_index=[2, 2], num_nodes=2, n_id=[2], edge_weight=[2])
    """
    if not isinstance(graph, nx.Graph):
        raise TypeError(f"'graph' must be a networkx graph (got {type(graph).__name__})")
    number = {node: index for index, node in enumerate(graph)}
    edges = [(number[v], number[u], row) for u, v, row in graph.edges(data=True)]
    if not graph.is_directed():
        edges += [(source, target, row) for target, source, row in edges if source != target]
    edges.sort(key=lambda edge: edge[:2])
    edge_index = torch.tensor([edge[1::-1] for edge in edges], dtype=torch.long).view(-1, 2)
    data = Data(edge_index=edge_index.T.contiguous(), num_nodes=len(graph))

    from_file = "edge_default" in graph.graph  # Then the nodes' names have become strings.
    ids = [int(node) if from_file and _is_numeral(node) else node for node in graph]
    if ids != list(range(len(ids))):
        numbers = all(isinstance(node, int) for node in ids)
        data.n_id = torch.tensor(ids) if numbers else list(map(str, graph))

    nodes = from_rows([_defaults(graph, "node") | row for row in graph.nodes.values()], "node")
    if from_file and nodes.get("label") == list(graph):
        del nodes["label"]
    defaults = {"weight": 1.0} if any("weight" in row for *_, row in edges) else {}
    rows = [defaults | _defaults(graph, "edge") | row for *_, row in edges]
    whole = dict(graph.graph)
    if from_file:
        rows = [{k: v for k, v in row.items() if (k, type(v)) != ("id", str)} for row in rows]
        whole = {k: v for k, v in whole.items() if not _is_file_setting(k, v)}

    data.update(nodes)
    for name, value in from_rows(rows, "edge").items():
        data[f"edge_{name}" if name == "weight" or name in data else name] = value
    for name, (value,) in from_rows([whole], "graph").items():
        scalar = isinstance(value, torch.Tensor) and value.dim() == 0
        data[f"graph_{name}" if name in data else name] = value.item() if scalar else value
    return data


def _is_file_setting(key: str, value: Any) -> bool:
    """What networkx's readers add to a graph."""
    return key.endswith("_default") or (key, value) in (("mode", "static"), ("name", ""))


def _is_numeral(node: Any) -> bool:
    return isinstance(node, str) and node.isdecimal() and str(int(node)) == node


def _defaults(graph: nx.Graph, level: str) -> dict[str, Any]:
    return graph.graph.get(f"{level}_default", {})
