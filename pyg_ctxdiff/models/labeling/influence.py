"""Which labels gave a node its class."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_ctxdiff.graph.components import reach
from pyg_ctxdiff.models.label_propagation.class_model import kernel
from pyg_ctxdiff.models.label_propagation.task import Outcome, Task
from pyg_ctxdiff.nn import PoissonPropagation
from pyg_ctxdiff.nn.numerics import normalize_rows


def influence(task: Task, outcome: Outcome, node: int) -> tuple[Tensor, Tensor]:
    """The labelled nodes that speak for the node's class and their shares, the largest first."""
    labels, scores = task.inputs.labels, outcome.scores[node]
    if (labels.nodes == node).any() or not scores.any():
        nodes = labels.nodes[labels.nodes == node]
        return nodes, scores.new_ones(len(nodes))
    voice = labels.weight * labels.rows[:, scores.argmax()]
    trust = outcome.trust(task.inputs)[node]
    shares = _excess(_flow(task, outcome, node), voice) * (1 - trust / 2)
    if trust > 0:
        shares += _excess(_likeness(task, node), voice) * (trust / 2)
    shares, order = shares.sort(descending=True, stable=True)
    kept = shares > 1e-3 * shares[0]
    return labels.nodes[order[kept]], shares[kept] / shares[kept].sum()


def _excess(arriving: Tensor, voice: Tensor) -> Tensor:
    """What arrives from all labels alike decides nothing, so only what exceeds it counts."""
    mean = arriving.sum() / arriving.count_nonzero().clamp(min=1)
    return normalize_rows((voice * ((arriving - mean).clamp(min=0) + 1e-5 * arriving))[None])[0]


def _flow(task: Task, outcome: Outcome, node: int) -> Tensor:
    """What arrives at the node from each label. By symmetry, one solve from the node gives it."""
    (graph, weight), labels, state = task.inputs.simple, task.inputs.labels, outcome.state
    found = reach(graph, labels.nodes)
    near = (found.component == found.component[node]) & (found.component >= 0)
    if not near.any():
        return torch.zeros_like(labels.weight)
    weight = weight / weight[near[graph.edge_index[1]]].max()
    if state is not None:
        weight *= state.problem.part.on_edges_of(graph, state.diffusivity, 1) + task.settings.floor
    leak = task.settings.leak / float(1 + found.hops[near].pow(4).mean()) ** 0.5
    source = weight.new_zeros(graph.num_nodes)
    source[node] = 1
    f = PoissonPropagation(leak=leak)(source, graph, weight * near[graph.edge_index[1]])
    return f[labels.nodes].clamp(min=1e-30) * near[labels.nodes]


def _likeness(task: Task, node: int) -> Tensor:
    """The kernel between the smoothed features of the node and of each label in its graph."""
    assert task.features is not None
    labelled, batch = task.inputs.labels.nodes, task.inputs.batch
    reduced = next(found for number, _, found in task.features.graphs if number == batch[node])
    assert reduced is not None
    own = batch == batch[node]
    place = own.cumsum(0) - 1
    rows = normalize(reduced.smooth[place[labelled].clamp(min=0)])
    row = normalize(reduced.smooth[place[node]][None])
    return kernel(rows, row, task.settings.kernel_gamma)[:, 0] * own[labelled]
