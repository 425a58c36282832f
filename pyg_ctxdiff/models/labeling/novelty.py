"""How little a row is like any known class."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_ctxdiff import ops
from pyg_ctxdiff.graph import knn
from pyg_ctxdiff.graph.components import reach
from pyg_ctxdiff.models.label_propagation.features import Features
from pyg_ctxdiff.models.label_propagation.inputs import Inputs
from pyg_ctxdiff.nn import PoissonPropagation

MOST = 100.0
_NEIGHBORS, _NEAREST = 10, 3
_SAMPLE = 1024
_SIGNS = 1.0, 0.15, 0.22  # The weights of distance, disagreement and angle.


def of_nodes(inputs: Inputs, scores: Tensor) -> Tensor:
    """How little of its class's flow arrives at a node, in deviations from the median node.

    Guesses reach every node, so with them the doubt about its class stands in for that.
    """
    if inputs.guesses is None:
        lack, reached = _lack_of_flow(inputs, scores)
    else:
        lack = -scores.amax(1)[reached := scores.any(1)].logit(1e-4)
    out = torch.full_like(scores[:, 0], MOST)
    low, middle = lack.sort().values[[int(share * len(lack)) for share in (0.16, 0.5)]]
    out[reached] = (lack - middle) / (middle - low).clamp(min=0.1)
    return out.clamp_(max=MOST)


def _lack_of_flow(inputs: Inputs, scores: Tensor) -> tuple[Tensor, Tensor]:
    """At the nodes that a label reaches, and their mask."""
    (graph, weight), labels = inputs.scaled, inputs.labels
    found = reach(graph, labels.nodes)
    reached = found.component >= 0
    leak = 0.02 / max(float(found.hops[reached].median()) / 3, 1) ** 2
    sources = torch.zeros_like(scores).index_copy_(0, labels.nodes, labels.rows)
    f = PoissonPropagation(leak=leak)(sources, graph, weight)
    f += sources * (ops.edge_sum(weight, graph) == 0)[:, None]  # No edge carries those off.
    return -f.gather(1, scores.argmax(1, keepdim=True))[reached, 0].clamp(min=1e-9).log(), reached


def of_rows(
    features: Features | None, scores: Tensor, remote: Tensor, x: Tensor, new: Tensor
) -> Tensor:
    """Rate the `new` rows by the nodes' rows `x`. `remote` is the result of `of_nodes`."""
    every = torch.arange(0, len(x), -(-len(x) // _SAMPLE), device=x.device)
    usual, *_ = _signs(features, scores, x, x.index_select(0, every))
    signs, neighbors, is_node = _signs(features, scores, x, new)
    spread = usual.std(0, correction=0).maximum(0.01 * usual.abs().mean(0))
    spread[1] = spread[1].clamp(min=0.1)  # On clean data, all neighbours agree.
    out = (signs - usual.mean(0)) / spread.where(spread > 0, 1) @ signs.new_tensor(_SIGNS)
    # A node's class is in the graph, so if it is unknown, it shows as a cluster without labels.
    # A new row's may be missing altogether, and known classes have such clusters too.
    remote = remote[neighbors].mean(1)
    return torch.where(is_node, out / 3 + remote, out + 0.3 * remote.clamp(0, 3)).clamp_(max=MOST)


def _signs(
    features: Features | None, scores: Tensor, x: Tensor, rows: Tensor
) -> tuple[Tensor, ...]:
    """A row's distance to its nearest nodes, their disagreement, and its angle to the nearest
    class mean `[M, 3]`; those nodes; and whether it is a node, and so not its own neighbour.
    """
    rows = rows.coalesce() if rows.is_sparse else rows
    count = min(_NEIGHBORS + 1, len(x))
    (nodes, _), sqdist = knn(x, rows, count, return_sqdist=True)
    nodes, sqdist = nodes.view(len(rows), count), sqdist.view(len(rows), count)
    itself = sqdist[:, :1] <= 1e-8 * sqdist[:, -1:]
    if count > 1:
        nodes, sqdist = (t[:, 1:].where(itself, t[:, :-1]) for t in (nodes, sqdist))
    distance = sqdist[:, :_NEAREST].sqrt().mean(1).to(scores.dtype)
    votes = scores.new_zeros(len(rows), scores.size(1))
    for column in nodes.T:
        votes += scores[column] / nodes.size(1)
    angle = torch.zeros_like(distance)
    if features is not None:
        means = normalize(scores.T @ features.views.even)
        angle = 1 - (normalize(features.lens(rows, torch.clone)[0].even) @ means.T).amax(1)
    return torch.stack([distance, 1 - votes.amax(1), angle], 1), nodes, itself[:, 0]
