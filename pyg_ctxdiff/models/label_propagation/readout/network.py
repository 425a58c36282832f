"""The read-out: rounds in which every node weighs its evidence against what the others believe.

GraphAny (Zhao et al., ICLR 2025) also learns how far to trust simple predictors, and TabPFN
(Hollmann et al., ICLR 2023) also learns from drawn tasks. The network is ours.
"""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, ModuleList

from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.graph.halo import exchanged
from pyg_ctxdiff.models.label_propagation.balance import size_factors
from pyg_ctxdiff.models.label_propagation.evidence import BLOCK, CANDIDATES, Evidence
from pyg_ctxdiff.models.label_propagation.nodes import Nodes
from pyg_ctxdiff.models.label_propagation.readout.facts import OF_NODES, SCORES, Facts
from pyg_ctxdiff.models.label_propagation.readout.layers import (
    WIDTH,
    Belief,
    Context,
    Finish,
    Neighborhoods,
    Start,
    Summary,
    Weigh,
)
from pyg_ctxdiff.models.label_propagation.readout.new_rows import NewRows, by_means
from pyg_ctxdiff.models.label_propagation.sources.base import Scores, log_score
from pyg_ctxdiff.models.label_propagation.sources.means import Discriminant
from pyg_ctxdiff.models.label_propagation.task import Task
from pyg_ctxdiff.models.weights import with_weights

WEIGHTS, WEIGHTS_FOR_GUESSES = (files(__package__) / f"{n}.npz" for n in ("weights", "guesses"))
_ROUNDS = 3
_BELIEVED = "p", "log p", "evened", *Neighborhoods.NAMES, *NewRows.BY_MEANS
_ROWS = BLOCK // (4 * WIDTH * CANDIDATES)


class Reading(NamedTuple):
    """The result of the read-out.

    Attributes:
        log_p: As `Finish` gives them. At a labelled node they are those after its label was seen.
        earlier: In training, those of the other rounds.
        context: What new rows need to know of the fitted ones.
        discriminants: Those of the last probabilities, if there are features.
    """

    log_p: Tensor
    earlier: list[Tensor]
    context: Context
    discriminants: list[Discriminant]


class ReadOut(Module):
    """The same small network for every node and class, so it serves any number of either."""

    def __init__(self, fuse: bool = True) -> None:
        super().__init__()
        names = [*SCORES, *_BELIEVED]
        self.start, self.finish, self.neighborhoods = Start(SCORES), Finish(), Neighborhoods(fuse)
        self.summaries = ModuleList(Summary(len(names)) for _ in range(_ROUNDS))
        self.rounds = ModuleList(Weigh(names, OF_NODES) for _ in range(_ROUNDS))
        self.for_new_rows, self.new_rows = Summary(len(NewRows.NAMES)), NewRows()

    def forward(self, task: Task, evidence: Evidence, facts: Facts) -> Reading:
        pool, earlier = _Pool(task, evidence, facts), []
        blocks = [slice(first, first + _ROWS) for first in range(0, max(len(pool.graph), 1), _ROWS)]
        parts = (self.start(_rows(evidence, block)) for block in blocks)
        belief = self._joined(parts, len(pool.graph))
        for number, (summary, weigh) in enumerate(zip(self.summaries, self.rounds, strict=True)):
            with torch.no_grad():
                p = belief.p(evidence.possible)
                factor, believed = self._believed(task, evidence, p, ask_others=number > 0)
            context = summary(*pool(belief.h, p, factor))
            known = evidence._replace(scores=evidence.scores | believed)
            parts = (
                weigh(
                    Belief(belief.h[block], belief.logits[block]),
                    _rows(known, block),
                    facts.of_nodes[block],
                    context,
                    pool.graph[block],
                )
                for block in blocks
            )
            belief = self._joined(parts, len(p), belief)
            del known, believed
            if self.training and number + 1 < _ROUNDS:
                earlier.append(self.finish(belief, evidence))

        with torch.no_grad():
            p = belief.p(evidence.possible)
            dense = _dense(task, evidence, p)
            factor, discriminants = _evening(task, dense), _discriminants(task, dense)
        context = self.for_new_rows(*pool(belief.h, p, factor))
        return Reading(self.finish(belief, evidence), earlier, context, discriminants)

    def _believed(
        self, task: Task, evidence: Evidence, p: Tensor, ask_others: bool
    ) -> tuple[Tensor, Scores]:
        """The factors that would even out the sizes, and scores from the probabilities so far."""
        prepared, classes, dense = task.prepared, evidence.classes, _dense(task, evidence, p)
        factor = _evening(task, dense)
        if not ask_others:
            return factor, {}
        evened = p * factor[prepared.graphs.index[:, None], classes]
        evened /= evened.sum(1, keepdim=True).clamp(min=1e-30)
        scores = {"p": 2 * p, "log p": log_score(p), "evened": log_score(evened)}
        if prepared.features is not None:
            rows = [space.rows for space in prepared.features.spaces]
            scores |= by_means(_discriminants(task, dense), rows, classes)
        return factor, scores | self.neighborhoods(dense, prepared.graph, prepared.share, classes)

    def _joined(self, parts: Iterator[Belief], count: int, old: Belief | None = None) -> Belief:
        """The beliefs of all blocks. Outside training they take the place of the `old` ones."""
        if self.training:
            return Belief(*map(torch.cat, zip(*parts, strict=True)))
        for number, part in enumerate(parts):
            old = old or Belief(*(values.new_empty(count, *values.shape[1:]) for values in part))
            for whole, values in zip(old, part, strict=True):
                whole[number * _ROWS : (number + 1) * _ROWS] = values
        assert old is not None
        return old


class _Pool:
    """Means of the candidates' states over each class and each graph, with their facts."""

    def __init__(self, task: Task, evidence: Evidence, facts: Facts) -> None:
        graphs, halo, counts = task.prepared.graphs, task.prepared.graph.halo, task.counts
        self.graph, self._facts, self._present = graphs.index, facts, task.present.to(counts.dtype)
        cells = (self.graph[:, None] * counts.size(1) + evidence.classes).flatten()
        num_own = None if halo is None else halo.num_own * evidence.classes.size(1)
        self._cells = Groups(cells, counts.numel(), halo, num_own)
        labelled = evidence.scores["given"] * facts.of_nodes[:, 3, None]
        self._fixed = [self._weights(w) for w in (labelled, evidence.possible.to(counts.dtype))]

    def __call__(self, h: Tensor, p: Tensor, factor: Tensor) -> tuple[Tensor, Tensor]:
        """Over the nodes that are believed to be of a class, labelled so, and its candidates."""
        present, of_classes, of_graphs = self._present, [], []
        for weight, total in (believed := self._weights(p)), *self._fixed:
            sums = self._cells.sum(h.flatten(0, 1), weight).view(*present.shape, -1)
            of_classes.append(sums / (total + 0.1))
            of_graphs.append(sums.sum(1) / (total.sum(1) + 0.1))
        count = present.sum(1, keepdim=True).clamp(min=1)
        mass = believed[1][..., 0] + 0.5 * present
        logs = torch.stack([mass.clamp(min=0.5).log(), factor.log()], 2) * present[..., None]
        logs = (logs - logs.sum(1, keepdim=True) / count[..., None]).clamp(-5, 5) * present[
            ..., None
        ]
        of_classes += [self._facts.of_classes, logs / 2]
        of_graphs += [self._facts.of_graphs, logs.abs().sum(1) / count]
        return torch.cat(of_classes, 2), torch.cat(of_graphs, 1)

    def _weights(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return values.flatten(), self._cells.sum(values.flatten()).view(*self._present.shape, 1)


@cache
def trained(device: torch.device, dtype: torch.dtype, fuse: bool, guesses: bool = False) -> ReadOut:
    """The read-out with the package's weights: those for labels alone, or for `guesses` too."""
    weights = WEIGHTS_FOR_GUESSES if guesses else WEIGHTS
    return with_weights(lambda: ReadOut(fuse), weights, device, dtype)


def _rows(evidence: Evidence, rows: slice) -> Evidence:
    scores = {name: values[rows] for name, values in evidence.scores.items()}
    return Evidence(evidence.classes[rows], evidence.possible[rows], evidence.others[rows], scores)


def _dense(task: Task, evidence: Evidence, p: Tensor) -> Tensor:
    dense = p.new_zeros(len(p), task.counts.size(1)).scatter_(1, evidence.classes, p)
    return exchanged(dense, task.prepared.graph.halo)


def _evening(task: Task, p: Tensor) -> Tensor:
    return size_factors(p, task.sizes, task.prepared.graphs, steps=5, pull=1)


def _discriminants(task: Task, p: Tensor) -> list[Discriminant]:
    features, nodes = task.prepared.features, Nodes(p, task.prepared.graph.halo)
    return [Discriminant.fit(space, p, nodes) for space in (features.spaces if features else ())]
