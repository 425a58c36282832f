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
from pyg_ctxdiff.models.label_propagation.reduced import Reduced
from pyg_ctxdiff.models.label_propagation.settings import PropagationSettings


class Joined(NamedTuple):
    """Scores `[N, C]`, how much each graph's features counted, and a lone graph's class model."""

    scores: Tensor
    feature_weight: Tensor
    class_model: ClassModel | None


class Features:
    """The features of a call. They serve for any labels on the same graph.

    Attributes:
        graphs: Each graph's number, nodes and reduced features, which are None if nothing varies.
    """

    def __init__(self, inputs: Inputs, settings: PropagationSettings) -> None:
        self._marks, self._settings = _marks(inputs), settings
        self.graphs: list[tuple[int, Tensor | slice, Reduced | None]] = []
        for number, rows, graph, weight, x in _graphs(inputs):
            nodes = Nodes(x, graph.halo)
            principal = principal_directions(x, nodes, settings.rank)
            reduced = principal and Reduced(x, principal, graph, weight, nodes, settings)
            self.graphs.append((number, rows, reduced))

    @property
    def lone(self) -> Reduced | None:
        """The reduced features, unless there are several graphs, whose bases differ."""
        return self.graphs[0][2] if isinstance(self.graphs[0][1], slice) else None

    def fits(self, inputs: Inputs) -> bool:
        """Whether another call on the same graph has the same features."""
        return all(map(torch.equal, self._marks, _marks(inputs)))

    def join(
        self, inputs: Inputs, first: Tensor, finish: Callable[[], Tensor], weight: float | None
    ) -> Joined:
        """`first` are the flow's first directions. `finish` gives its scores, and is called only
        if they count. Without a `weight` of the features, the data of each graph decides."""
        scores, trusts, model = torch.zeros_like(first), first.new_zeros(inputs.num_graphs), None
        for number, nodes, reduced in self.graphs:
            labels = inputs.labels
            if isinstance(nodes, Tensor):
                labels = labels.among(nodes).without_unused(None)
            columns = torch.searchsorted(inputs.labels.classes, labels.classes)
            cells = (nodes[:, None], columns) if isinstance(nodes, Tensor) else (nodes, nodes)
            trust = 0.0
            if len(columns) > 1 and reduced:
                prior = None if inputs.prior is None else inputs.prior[number, columns]
                evidence = Evidence(reduced, labels, first[cells], prior, self._settings)
                trust = float(evidence.trust() if weight is None else weight)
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


def _graphs(inputs: Inputs) -> Iterator[tuple[int, Tensor | slice, Graph, Tensor, Tensor]]:
    x, (graph, weight) = inputs.x, inputs.simple
    assert x is not None
    if inputs.num_graphs == 1:
        yield 0, slice(None), graph, weight, x
        return
    for number, nodes, part, edges in separate(graph, inputs.batch):
        rows = x.index_select(0, nodes)
        yield number, nodes, part, weight[edges], rows.coalesce() if x.is_sparse else rows


def _marks(inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
    """A random-like sum of each row, which shows a change in `x` without keeping a copy of it."""
    x = inputs.x
    assert x is not None
    if x.is_sparse:
        row, column = x.indices()
        sums = x.values().new_zeros(len(x)).index_add_(0, row, x.values() * (column + 1).sin())
    else:
        sums = x @ torch.arange(1, x.size(1) + 1, dtype=x.dtype, device=x.device).sin()
    return sums, torch.tensor(x.shape), inputs.batch.clone()
