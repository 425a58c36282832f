"""What needs no label. A result keeps it, and a call with that result as `init` reuses it."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_ctxdiff import ops
from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.graph.components import separate
from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.models.label_propagation.features import Features
from pyg_ctxdiff.models.label_propagation.inputs import Inputs
from pyg_ctxdiff.models.label_propagation.nodes import Nodes


class Prepared(NamedTuple):
    """Graphs that are labelled together: all of a batch, or one with its features.

    Attributes:
        nodes: Their nodes, among those of the call.
        numbers: Their numbers in the batch.
        graph: Their simple graph.
        share: Each edge's share of its target's weight `[E]`.
        degree: Each node's weight `[N]`, in the largest weight of its graph.
        graphs: Each node's graph.
    """

    nodes: Tensor | slice
    numbers: slice
    graph: Graph
    share: Tensor
    degree: Tensor
    graphs: Groups
    features: Features | None

    def average(self, values: Tensor) -> Tensor:
        """The weighted mean over each node's neighbours, or 0 if it has none."""
        return ops.neighbor_sum(values, self.share, self.graph)

    def returns(self) -> Tensor:
        """The chance that a random walk is back after two steps `[N]`."""
        return ops.edge_sum(self.share * self.share[self.graph.reverse()], self.graph)


def prepare_graphs(inputs: Inputs) -> list[Prepared]:
    """Each graph's features have principal directions of their own, so those graphs part."""
    (graph, weight), x, every = inputs.simple, inputs.x, slice(None)
    if x is None or inputs.num_graphs == 1:
        graphs = Groups(inputs.batch, inputs.num_graphs, graph.halo)
        return [_prepare(every, every, graph, weight, graphs, x)]
    return list(_prepare_each(graph, weight, inputs.batch, x))


def _prepare_each(graph: Graph, weight: Tensor, batch: Tensor, x: Tensor) -> Iterator[Prepared]:
    for number, nodes, part, edges in separate(graph, batch):
        rows, one = x.index_select(0, nodes), Groups(torch.zeros_like(nodes), 1)
        rows = rows.coalesce() if x.is_sparse else rows
        yield _prepare(nodes, slice(number, number + 1), part, weight[edges], one, rows)


def _prepare(
    nodes: Tensor | slice,
    numbers: slice,
    graph: Graph,
    weight: Tensor,
    graphs: Groups,
    x: Tensor | None,
) -> Prepared:
    target = graph.edge_index[1]
    weight = weight / graphs.spread(graphs.max(weight, target), target)  # Sums may overflow.
    weight = weight.clamp_(min=1e-25)
    share = weight * ops.inverse_degree(weight, graph).index_select(0, target)
    average = partial(ops.neighbor_sum, weight=share, graph=graph)
    features = None if x is None else Features.of(x, Nodes(x, graph.halo), average)
    return Prepared(nodes, numbers, graph, share, ops.edge_sum(weight, graph), graphs, features)
