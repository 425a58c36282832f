"""Node attributes as evidence for `label_nodes`."""

from typing import Any

import networkx as nx
import numpy as np
import torch
from scipy.special import fdtrc, softmax
from torch import Tensor

from pyg_ctxdiff.inspection.columns import from_rows, pack
from pyg_ctxdiff.inspection.components import named, stem
from pyg_ctxdiff.inspection.files import defaults
from pyg_ctxdiff.inspection.values import check_names

_FALSE_DISCOVERIES = 0.05
_LEAST_SCORE = 1e-3
_TEMPER = 0.6  # The means come from few labels, and columns are seldom independent.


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


def weigh(scores: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    """Multiply scores `[N, C]` by a naive Bayes model of the columns that tell the labels apart.

    The model's own use of features needs classes that span several dimensions, and edges that join
    like nodes. An age or an income may have neither. `None` if no column passes an F-test.
    """
    from scipy.stats import false_discovery_control

    labelled, count = y >= 0, scores.shape[1]
    z = x[:, x.std(0) > 1e-9 * np.abs(x).max(0)]
    z, spare = (z - z.mean(0)) / z.std(0), labelled.sum() - count
    if count < 2 or spare < 1 or z.size == 0:
        return None
    members, rows = np.eye(count)[y[labelled]], z[labelled]
    sizes = members.sum(0)[:, None]
    means = members.T @ rows / sizes
    within = np.square(rows - members @ means).sum(0)
    between = (sizes * np.square(means - rows.mean(0))).sum(0)
    chance = fdtrc(count - 1, spare, between / (count - 1) / (within / spare + 1e-9))
    kept = false_discovery_control(chance) < _FALSE_DISCOVERIES
    if not kept.any():
        return None
    variance = (within[kept] + 1) / (spare + 1)  # As if one more label had the graph's variance.
    slopes = means[:, kept] / variance
    logits = z[:, kept] @ slopes.T - (means[:, kept] * slopes).sum(1) / 2
    out = softmax(_TEMPER / kept.sum() ** 0.25 * logits + np.log(scores + _LEAST_SCORE), axis=1)
    out[labelled] = scores[labelled]
    return out
