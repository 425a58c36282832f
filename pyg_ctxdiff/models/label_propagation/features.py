"""Joining the evidence of the features to the flow, graph by graph."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.graph.components import separate
from pyg_ctxdiff.models.label_propagation.class_model import ClassModel, blend
from pyg_ctxdiff.models.label_propagation.evidence import Evidence
from pyg_ctxdiff.models.label_propagation.inputs import Inputs
from pyg_ctxdiff.models.label_propagation.nodes import Nodes
from pyg_ctxdiff.models.label_propagation.projection import principal_directions
from pyg_ctxdiff.models.label_propagation.settings import PropagationSettings
from pyg_ctxdiff.models.labels import Labels


class Joined(NamedTuple):
    """Scores `[N, C]`, how much each graph's features counted, and a lone graph's class model."""

    scores: Tensor
    feature_weight: Tensor
    class_model: ClassModel | None


def join_features(
    inputs: Inputs,
    first: Tensor,
    finish: Callable[[], Tensor],
    settings: PropagationSettings,
    feature_weight: float | None,
) -> Joined:
    """`first` are the flow's first directions. `finish` gives its scores, and is called only if
    they count. Without a `feature_weight`, the data of each graph decides."""
    scores, trusts, model = torch.zeros_like(first), first.new_zeros(inputs.num_graphs), None
    for number, nodes, graph, weight, labels, x in _graphs(inputs):
        columns = torch.searchsorted(inputs.labels.classes, labels.classes)
        cells = (nodes[:, None], columns) if isinstance(nodes, Tensor) else (nodes, nodes)
        start, trust = first[cells], 0.0
        if len(columns) > 1 and (
            principal := principal_directions(x, Nodes(start, graph.halo), settings.rank)
        ):
            prior = None if inputs.prior is None else inputs.prior[number, columns]
            evidence = Evidence(x, principal, graph, weight, labels, start, prior, settings)
            trust = float(evidence.trust() if feature_weight is None else feature_weight)
        if trust == 0:
            scores[cells] = finish()[cells]
            continue
        flow = finish()[cells] if trust < 1 or evidence.needs_flow() else None
        found, model = evidence.fit(flow, trust)
        found = found if flow is None else blend(flow, found, trust)
        scores[cells] = found.mul_(evidence.informed())
        trusts[number] = trust
    scores[inputs.labels.nodes] = inputs.labels.rows
    return Joined(scores, trusts, model if inputs.num_graphs == 1 else None)


def _graphs(inputs: Inputs) -> Iterator[tuple[int, Tensor | slice, Graph, Tensor, Labels, Tensor]]:
    x, (graph, weight) = inputs.x, inputs.simple
    assert x is not None
    if inputs.num_graphs == 1:
        yield 0, slice(None), graph, weight, inputs.labels, x
        return
    for number, nodes, part, edges in separate(graph, inputs.batch):
        rows = x.index_select(0, nodes)
        labels = inputs.labels.among(nodes).without_unused(None)
        yield number, nodes, part, weight[edges], labels, rows.coalesce() if x.is_sparse else rows
