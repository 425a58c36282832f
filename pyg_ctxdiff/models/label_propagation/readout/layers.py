"""The parts of the read-out. None depends on the order or the number of nodes or classes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Linear, Module, Sequential, SiLU
from torch.nn.functional import linear, silu

from pyg_ctxdiff import ops
from pyg_ctxdiff._waits import send
from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.models.label_propagation.evidence import Evidence
from pyg_ctxdiff.models.label_propagation.readout.facts import OF_CLASSES, OF_GRAPHS
from pyg_ctxdiff.models.label_propagation.sources.base import Scores, log_score
from pyg_ctxdiff.nn.messages import SquaredDistance
from pyg_ctxdiff.nn.poisson.solver import column_blocks

WIDTH = 24  # Of the state of a node's candidate.
_FAR_STEPS = 4
_IMPOSSIBLE = -1e4


class Neighborhoods(SquaredDistance):
    r"""The mean of the probabilities p over a node's neighbours, and over a wider context.

    With m = A p, the second is four more steps, through the diffusivity
    :math:`q_{ij} = 1 / (1 + \|m_i - m_j\|^2 / 0.1)`, which weakens the edges between classes.
    """

    NAMES = "near", "log near", "far", "log far"

    def forward(self, p: Tensor, graph: Graph, share: Tensor, classes: Tensor) -> Scores:
        """Scores of some `classes` `[N, K]`. It overwrites `p` `[N, C]`.

        `share` is each edge's share of its target's weight.
        """
        near = self._steps_(p, graph, share, 1).gather(1, classes)
        weight = share / (1 + 10 * self.edge_updater(graph, x=p))
        weight *= ops.inverse_degree(weight, graph).index_select(0, graph.edge_index[1])
        far = self._steps_(p, graph, weight, _FAR_STEPS).gather(1, classes)
        scores = 2 * near, log_score(near), 2 * far, log_score(far)
        return dict(zip(self.NAMES, scores, strict=True))

    def _steps_(self, p: Tensor, graph: Graph, weight: Tensor, count: int) -> Tensor:
        for columns in column_blocks(p):
            block = p[:, columns].contiguous()
            for _ in range(count):
                block = self.propagate(graph, p=block, weight=weight)
            p[:, columns] = block
        return p

    def message(self, p_j: Tensor, weight: Tensor) -> Tensor:
        return weight[:, None] * p_j

    def message_and_aggregate(self, graph: Graph, p: Tensor, weight: Tensor) -> Tensor:
        return ops.neighbor_sum(p, weight, graph)


class Context(NamedTuple):
    """What all nodes together say.

    Attributes:
        of_classes: It is added to the hidden values of a class's candidates `[G, C, 2 WIDTH]`.
        gain: A factor on each graph's hidden values `[G, 2 WIDTH]`.
        weights: How far each score is trusted in each graph `[G, scores]`.
    """

    of_classes: Tensor
    gain: Tensor
    weights: Tensor


class Summary(Module):
    """From the candidates' states, pooled over each class, to a `Context`."""

    def __init__(self, num_scores: int) -> None:
        super().__init__()
        self.of_classes = Linear(3 * WIDTH + OF_CLASSES + 2, 2 * WIDTH)
        self.of_graphs = Sequential(
            Linear(OF_GRAPHS + 3 * WIDTH + 2, 64), SiLU(), Linear(64, 2 * WIDTH + num_scores)
        )

    def forward(self, of_classes: Tensor, of_graphs: Tensor) -> Context:
        gain, weights = self.of_graphs(of_graphs).tensor_split([2 * WIDTH], dim=1)
        return Context(self.of_classes(of_classes), 1 + gain, weights)


class Weigh(Module):
    """One update of each candidate's state and logit, from its scores and the context.

    Args:
        names: All scores that it may be given. Those that are absent count as 0.
        num_facts: Of each node.
    """

    def __init__(self, names: Sequence[str], num_facts: int) -> None:
        super().__init__()
        self.names = list(names)
        self.of_scores = Linear(len(names), 2 * WIDTH)
        self.of_state = Linear(WIDTH, 2 * WIDTH, bias=False)
        self.of_node = Linear(2 * WIDTH + num_facts, 2 * WIDTH, bias=False)
        self.state, self.logit = Linear(2 * WIDTH, WIDTH), Linear(WIDTH, 1, bias=False)

    def forward(
        self, belief: Belief, evidence: Evidence, facts: Tensor, context: Context, graph: Tensor
    ) -> Belief:
        """`graph` is each node's graph `[n]`."""
        (h, logits), possible = belief, evidence.possible
        scores, known = stack(evidence.scores, self.names)
        even = possible.to(h.dtype) / possible.sum(1, keepdim=True).clamp(min=1)
        pooled = torch.stack([belief.p(possible).detach(), even], 1) @ h
        hidden = linear(scores, self.of_scores.weight[:, known], self.of_scores.bias)
        hidden = hidden + self.of_state(h)
        hidden = hidden + self.of_node(torch.cat([pooled.flatten(1), facts], 1))[:, None]
        cells = (graph[:, None] * context.of_classes.size(1) + evidence.classes).flatten()
        of_class = context.of_classes.flatten(0, 1).index_select(0, cells).view_as(hidden)
        gain, weights = context.gain, context.weights[:, known]
        if len(gain) > 1:
            gain, weights = gain[graph], weights[graph]
        h = h + self.state(silu(torch.addcmul(of_class, hidden, gain[:, None])))
        return Belief(h, logits / 2 + self.logit(h)[..., 0] + (scores * weights[:, None]).sum(2))


class Start(Module):
    """The first states and logits, which are linear in the scores."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.names, self.linear = list(names), Linear(len(names), WIDTH + 1)

    def forward(self, evidence: Evidence) -> Belief:
        scores, known = stack(evidence.scores, self.names)
        out = linear(scores, self.linear.weight[:, known], self.linear.bias)
        return Belief(out[..., 1:].contiguous(), out[..., 0])


class Finish(Module):
    """Log-probabilities `[n, K + 1]`: of the candidates, and of all other classes together."""

    def __init__(self) -> None:
        super().__init__()
        self.others = Linear(WIDTH, 1)

    def forward(self, belief: Belief, evidence: Evidence) -> Tensor:
        logits = belief.logits.masked_fill(~evidence.possible, _IMPOSSIBLE)
        others = logits.amin(1, keepdim=True) + self.others(belief.h.mean(1))
        others = others.masked_fill(evidence.others[:, None] == 0, _IMPOSSIBLE)
        return torch.cat([logits, others], 1).log_softmax(1)


class Belief(NamedTuple):
    """Each candidate's state `[n, K, WIDTH]` and logit `[n, K]`."""

    h: Tensor
    logits: Tensor

    def p(self, possible: Tensor) -> Tensor:
        logits = self.logits.masked_fill(~possible, _IMPOSSIBLE)
        return logits.log_softmax(1).clamp(min=-12).exp() * possible


def stack(scores: Scores, names: list[str]) -> tuple[Tensor, Tensor]:
    """The scores as `[n, K, k]`, and their places among the `names`."""
    stacked = torch.stack(list(scores.values()), 2)
    return stacked, send(np.array([names.index(name) for name in scores]), stacked.device)


def widen(log_p: Tensor, evidence: Evidence, possible: Tensor) -> Tensor:
    """From the result of `Finish` to probabilities of all `possible` classes `[n, C]`."""
    p = log_p.clamp(min=-30).exp()
    out = possible * (p[:, -1] / evidence.others.clamp(min=1))[:, None]
    return out.scatter_(1, evidence.classes, p[:, :-1] * evidence.possible)
