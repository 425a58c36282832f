"""Node attributes as evidence for `label_nodes`."""

from typing import Any

import networkx as nx
import torch
from torch import Tensor

from pyg_ctxdiff.inspection.columns import from_rows, pack
from pyg_ctxdiff.inspection.components import named, stem
from pyg_ctxdiff.inspection.files import defaults
from pyg_ctxdiff.inspection.values import check_names


def read_features(graph: nx.Graph, names: list[Any]) -> Tensor:
    """`[N, F]`. Each attribute, a number or a vector, is scaled to a total variance of 1."""
    if not names:
        raise ValueError("'features' names no attribute")
    columns = from_rows(list(graph.nodes.values()))
    check_names("features", names, {*columns, *map(stem, columns)}, "graph")
    keys = named(columns, names)
    chosen = {key: columns[key] for key in columns if key in keys}
    parts = []
    for value, form in pack("node", chosen, defaults(graph, "node")):
        if not isinstance(value, Tensor) or not value.isfinite().all():
            raise ValueError(
                f"the feature {form['name']!r} must be a finite number, or a vector of one length, "
                "on every node"
            )
        part = value.double().unsqueeze(-1).flatten(1)
        parts.append(part / (part.var(0, correction=0).sum().sqrt() or 1))
    return torch.cat(parts, dim=1)
