"""Which labels gave a node its class."""

import torch
from torch import Tensor

from pyg_ctxdiff.graph.components import reach
from pyg_ctxdiff.models.label_propagation.inputs import Inputs
from pyg_ctxdiff.models.label_propagation.prepared import Prepared
from pyg_ctxdiff.models.label_propagation.run import FlowState
from pyg_ctxdiff.models.label_propagation.settings import PropagationSettings
from pyg_ctxdiff.models.label_propagation.sources.regressions import likeness
from pyg_ctxdiff.nn import PoissonPropagation
from pyg_ctxdiff.nn.numerics import normalize_rows


def influence(
    inputs: Inputs,
    graphs: list[Prepared],
    state: FlowState | None,
    settings: PropagationSettings,
    scores: Tensor,
    node: int,
) -> tuple[Tensor, Tensor]:
    """The labelled nodes that speak for the node's class and their shares, the largest first."""
    labels, scores = inputs.labels, scores[node]
    voice = labels.weight * labels.rows[:, scores.argmax()]
    if (labels.nodes == node).any() or not (scores.any() and voice.any()):
        nodes = labels.nodes[labels.nodes == node]
        return nodes, scores.new_ones(len(nodes))
    shares = _excess(_flow(inputs, state, settings, node), voice)
    shares += _excess(_likeness(inputs, graphs, node), voice)
    shares, order = shares.sort(descending=True, stable=True)
    kept = shares > 1e-3 * shares[0]
    return labels.nodes[order[kept]], shares[kept] / shares[kept].sum()


def _excess(arriving: Tensor, voice: Tensor) -> Tensor:
    """What arrives from all labels alike decides nothing, so only what exceeds it counts."""
    mean = arriving.sum() / arriving.count_nonzero().clamp(min=1)
    return normalize_rows((voice * ((arriving - mean).clamp(min=0) + 1e-5 * arriving))[None])[0]


def _flow(
    inputs: Inputs, state: FlowState | None, settings: PropagationSettings, node: int
) -> Tensor:
    """What arrives at the node from each label. By symmetry, one solve from the node gives it."""
    (graph, weight), labels = inputs.simple, inputs.labels
    found = reach(graph, labels.nodes)
    near = (found.component == found.component[node]) & (found.component >= 0)
    if not near.any():
        return torch.zeros_like(labels.weight)
    weight = weight / weight[near[graph.edge_index[1]]].max()
    if state is not None:
        weight *= state.problem.part.on_edges_of(graph, state.diffusivity, 1) + settings.floor
    leak = settings.leak / float(1 + found.hops[near].pow(4).mean()) ** 0.5
    source = weight.new_zeros(graph.num_nodes)
    source[node] = 1
    f = PoissonPropagation(leak=leak)(source, graph, weight * near[graph.edge_index[1]])
    return f[labels.nodes].clamp(min=1e-30) * near[labels.nodes]


def _likeness(inputs: Inputs, graphs: list[Prepared], node: int) -> Tensor:
    """The kernel between the smoothed features of the node and of each label in its graph."""
    labelled, own = inputs.labels.nodes, inputs.batch == inputs.batch[node]
    features = next(found.features for found in graphs if own[found.nodes].any())
    if features is None:
        return torch.zeros_like(inputs.labels.weight)
    place, smooth = own.cumsum(0) - 1, features.views.smooth
    rows = smooth[place[labelled].clamp(min=0)]
    return likeness(rows, smooth[place[node]][None])[:, 0] * own[labelled]
