"""Checking the arguments of a call, which may come in a `Data`."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_ctxdiff.graph.adjacency import Graph, check_graphs, edge_weights, prepare_for
from pyg_ctxdiff.models.labels import Labels, read_labels, read_prior
from pyg_ctxdiff.nn.numerics import normalize_rows


@dataclass(frozen=True)
class Inputs:
    """Checked arguments, in float32 or float64.

    Attributes:
        weight: A copy, so that a warm start can tell whether the caller has changed them.
        labels: Their rows sum to 1, and have a column only for the classes that have a label.
        prior: The proportions of those classes `[graphs, C]`, if they are known.
        dtype: That of the results.
    """

    graph: Graph
    weight: Tensor
    labels: Labels
    batch: Tensor
    prior: Tensor | None
    dtype: torch.dtype


def from_data(data: Data, arguments: dict[str, Any]) -> dict[str, Any]:
    """Fill in the arguments that are not given."""
    y = data.y
    if isinstance(y, Tensor) and y.shape[:1] != (data.get("x", y).size(0),):
        raise ValueError(f"'y' must have a row per node (got shape {list(y.shape)})")
    own = {"mask": data.get("train_mask"), "batch": data.batch, "pos": data.get("pos", data.x)}
    if arguments["edge_index"] is None and "edge_index" in data:
        own |= {"edge_index": data.edge_index, "edge_weight": data.edge_weight}
    elif arguments["edge_index"] is None:
        own["edge_index"] = data.get("adj_t")
    return {name: own.get(name) if v is None else v for name, v in arguments.items()} | {"y": y}


def read_inputs(
    y: Any,
    edge_index: Any,
    mask: Any,
    edge_weight: Any,
    batch: Any,
    num_classes: Any,
    class_prior: Any,
) -> Inputs:
    halo = edge_index.halo if isinstance(edge_index, Graph) else None
    labels = read_labels(y, mask, num_classes, required=halo is None).without_unused(halo)
    graph = prepare_for(y, edge_index)
    floats = (edge_weight, graph.edge_weight, y, torch.empty(0))
    dtype = next(t.dtype for t in floats if isinstance(t, Tensor) and t.is_floating_point())
    rows = normalize_rows(labels.rows.to(torch.promote_types(dtype, torch.float32)))
    labels = labels._replace(rows=rows)
    weight, batch = edge_weights(graph, edge_weight, rows).clone(), check_graphs(batch, graph)
    prior = None
    if class_prior is not None and labels.num_classes:
        prior = read_prior(class_prior, labels, batch, halo)
    graph = graph if graph.edge_weight is None else replace(graph, edge_weight=None)
    return Inputs(graph, weight, labels, batch, prior, dtype)
