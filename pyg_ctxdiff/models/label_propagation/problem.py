"""Reducing any labelled graph to the components in which classes compete."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_ctxdiff import ops
from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.graph.components import Reach, keep_components, reach, renumber
from pyg_ctxdiff.graph.derived import degrees
from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.models.labels import Labels, best_class

# Relative to a component's mean weight. A label on weaker edges would drown the others in float32.
_WEAKEST = 1e-6
# In typical degrees. A stronger edge would conduct no better, but its ends would absorb the flow.
_STRONGEST = 20.0
_CACHED_NODES = 200_000  # The scores of more leave the cache, unless neighbours lie together.


@dataclass(frozen=True)
class Part:
    """Those components of a graph that have labels of several classes.

    Attributes:
        nodes: The caller's number of each node `[n]`.
        graph: A simple graph on those nodes. It is the caller's own, where that can be.
        weight: Its symmetric, positive weights, with a mean of 1 on each component.
        affinity: The same weights at the caller's scale.
        components: The connected components.
    """

    nodes: Tensor
    graph: Graph
    weight: Tensor
    affinity: Tensor
    components: Groups

    def on_edges_of(self, graph: Graph, values: Tensor, default: float) -> Tensor:
        """Carry per-edge values over to the caller's graph. Edges left out here get `default`."""
        if graph is self.graph:
            return values
        (source, target), size = self.nodes[self.graph.edge_index], graph.num_nodes
        keys, order = (target * size + source).sort()
        wanted = graph.edge_index[1] * size + graph.edge_index[0]
        place = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
        return values[order[place]].where(keys[place] == wanted, default)


@dataclass(frozen=True)
class Problem:
    """A part with its labels.

    Attributes:
        labelled: The labelled nodes `[L]`, in rising order.
        labels: Their class weights `[L, C]`, which sum to 1.
        label_weight: What each label counts for `[L]`.
        classes: The caller's number of each class `[C]`.
        counts: The sum of the weights on each component `[G, C]`.
        hops: Each node's distance from the nearest label, in edges `[n]`.
    """

    part: Part
    labelled: Tensor
    labels: Tensor
    label_weight: Tensor
    classes: Tensor
    counts: Tensor
    hops: Tensor

    def of_components(self, rows: Tensor | None, batch: Tensor) -> Tensor | None:
        """From a row for each graph to one for each component."""
        return None if rows is None else rows[self.part.components.max(batch[self.part.nodes])]


def split(
    graph: Graph, weight: Tensor, labels: Labels, earlier: Part | None = None
) -> tuple[Tensor, Problem | None]:
    """Return the class of each node that needs no diffusion, else −1, and the problem that is left.

    A component with labels of one class belongs to it, and one with no label has no class. The
    graph must be simple. An `earlier` part of it serves again if it has the right nodes.
    """
    found = reach(graph, labels.nodes)
    last = found.num_components  # It stands for all components without a label.
    component = found.component.where(found.component >= 0, last)
    labelled_ones = Groups.of(labels.nodes, component, last + 1, graph.halo)
    counts = labelled_ones.sum(labels.rows)
    has_edges = labelled_ones.sum(degrees(graph)[labels.nodes].to(counts.dtype)) > 0
    contested = ((counts > 0).sum(1) > 1) & has_edges
    settled = best_class(counts).masked_fill(contested, -1)[component]
    numbers = contested.nonzero()[:, 0]
    if len(numbers) == 0:
        return settled, None

    mask = contested[component]
    if earlier is not None and len(earlier.nodes) == mask.sum() and mask[earlier.nodes].all():
        part = earlier
    else:
        nodes, graph, weight = _extract(graph, weight, mask, found, labels)
        index = (contested.cumsum(0) - 1)[component[nodes]]
        components = Groups(index, len(numbers), graph.halo)
        part = Part(nodes, graph, _rescale(weight, graph, components), weight, components)

    given = torch.full_like(component, -1)
    given[labels.nodes] = torch.arange(len(labels.nodes), device=given.device)
    labelled = (given[part.nodes] >= 0).nonzero()[:, 0]
    given, hops = given[part.nodes[labelled]], found.hops[part.nodes].to(weight.dtype)
    rows, label_weight = labels.rows[given], labels.weight[given]
    return settled, Problem(
        part, labelled, rows, label_weight, labels.classes, counts[numbers], hops
    )


def assemble(
    labels: Labels, settled: Tensor, problem: Problem | None, scores: Tensor | None
) -> Tensor:
    """The scores of all nodes, from the settled classes and the problem's `scores`."""
    every = torch.arange(len(settled), device=settled.device)
    if problem is not None and scores is not None and torch.equal(problem.part.nodes, every):
        return scores
    out = labels.rows.new_zeros(len(settled), len(labels.classes))
    torch.eq(settled[:, None], torch.arange(out.size(1), device=out.device), out=out)
    if problem is not None and scores is not None:
        out[problem.part.nodes] = scores
    return out


def _extract(
    graph: Graph, weight: Tensor, mask: Tensor, found: Reach, labels: Labels
) -> tuple[Tensor, Graph, Tensor]:
    nodes = mask.nonzero()[:, 0]
    graph, kept = keep_components(graph, mask)
    weight = weight[kept]
    if len(nodes) > _CACHED_NODES and found.nearest is not None:
        # Nodes with the same nearest label are mostly each other's neighbours.
        nearest = torch.searchsorted(labels.nodes, found.nearest[nodes].long())
        order = (labels.rows.argmax(1)[nearest] * len(labels.nodes) + nearest).argsort(stable=True)
        graph, edges = renumber(graph, order)
        nodes, weight = nodes[order], weight[edges]
    return nodes, graph, weight


def _rescale(weight: Tensor, graph: Graph, components: Groups) -> Tensor:
    target = graph.edge_index[1]
    weight = weight / components.spread(
        components.max(weight, target), target
    )  # Sums may overflow.
    degree = ops.edge_sum(weight, graph)
    typical = components.mean(degree)
    for _ in range(4):  # The geometric mean, with a floor that follows it down.
        floor = components.spread(_WEAKEST * typical)
        typical = components.mean(degree.maximum(floor).log_()).exp()
    weight.clamp_(max=components.spread(_STRONGEST * typical, target))
    total = components.sum(ops.edge_sum(weight, graph))
    mean = total / components.sum(degrees(graph).to(weight.dtype))
    return weight.div_(components.spread(mean, target)).clamp_(min=_WEAKEST)
