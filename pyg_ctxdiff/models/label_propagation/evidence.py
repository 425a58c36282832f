"""The sources' scores, cut down to each node's likeliest classes."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_ctxdiff.models.label_propagation.run import Flowed
from pyg_ctxdiff.models.label_propagation.sources import OF_FEATURES, guesses, walks
from pyg_ctxdiff.models.label_propagation.sources.base import (
    Sample,
    Scores,
    Source,
    log_score,
    score,
)
from pyg_ctxdiff.models.label_propagation.task import Task

CANDIDATES = 6
BLOCK = 1 << 21  # The most numbers in a temporary.
NAMES = {
    "given": ("given",),
    "flow": ("directions", "votes", "log votes"),
    "walks": walks.NAMES,
    "guesses": guesses.NAMES,
    **{name: source.names() for name, source in OF_FEATURES.items()},
}


class Evidence(NamedTuple):
    """What is known of each node's K candidates.

    Attributes:
        classes: The candidates `[N, K]`.
        possible: Whether the node can be of each `[N, K]`. A node without a class has none.
        others: The number of its other possible classes `[N]`.
        scores: `[N, K]` each.
    """

    classes: Tensor
    possible: Tensor
    others: Tensor
    scores: Scores

    @staticmethod
    def of(scores: Scores, possible: Tensor) -> "Evidence":
        """Keep the classes that all `scores` `[n, C]` together rate highest, and a given label."""
        total = torch.zeros_like(next(iter(scores.values()))).masked_fill_(~possible, -torch.inf)
        for name, values in scores.items():
            total.add_(values, alpha=1000 if name == "given" else 1)
        classes = total.topk(min(CANDIDATES, total.size(1))).indices
        kept = possible.gather(1, classes)
        scores = {name: values.gather(1, classes) for name, values in scores.items()}
        return Evidence(classes, kept, possible.sum(1) - kept.sum(1), scores)

    def only(self, nodes: Tensor) -> "Evidence":
        """With no class for the nodes outside this mask."""
        return self._replace(possible=self.possible & nodes[:, None], others=self.others * nodes)


def fit_sources(sample: Sample) -> dict[str, Source]:
    sources: dict[str, Source] = {}
    for name, kind in OF_FEATURES.items():
        if (source := kind.fit(sample, sources)) is not None:
            sources[name] = source
    return sources


def possible_classes(task: Task, votes: Tensor, guessed: Tensor) -> Tensor:
    """`[N, C]`. The flow stays inside a component. Features allow any class wherever they reach,
    and so do guesses, which reach the `guessed` nodes."""
    possible, features = votes > 0, task.prepared.features
    possible[task.labels.nodes] |= task.labels.rows > 0
    free = guessed if features is None else guessed | possible.any(1) | features.mixed.any(1)
    return possible.logical_or_(free[:, None] & task.prepared.graphs.spread(task.present))


def within_range(task: Task, evidence: Evidence, reached: Tensor) -> Tensor:
    """Which nodes can get a class `[N]`.

    Features speak for a node that no label or guess has `reached`, unless it lies further from the
    labels than every node that one has, and thrice as far as is usual; and more if those are few.
    """
    if "nearness" not in evidence.scores:
        return torch.ones_like(reached)
    graphs, labelled = task.prepared.graphs, task.labels.nodes
    distance = evidence.scores["nearness"].amax(1).neg().exp()
    inferred = reached.to(distance.dtype).index_fill_(0, labelled, 0)
    share = graphs.mean(inferred).clamp(min=1e-9)
    limit = graphs.max(distance * inferred).maximum(3 * graphs.mean(distance * inferred) / share)
    limit = (limit / share).where(limit > 0, torch.inf)
    return (reached | (distance <= graphs.spread(limit))).index_fill_(0, labelled, True)


def gather(
    task: Task,
    flowed: Flowed,
    possible: Tensor,
    sample: Sample | None,
    sources: Mapping[str, Source],
    guessed: guesses.Guesses | None,
) -> Evidence:
    """Ask all sources but the walks."""
    labels, features, parts = task.labels, task.prepared.features, []
    rows = torch.nn.functional.pad(labels.rows, (0, 0, 0, 1))
    label = torch.full_like(task.prepared.graphs.index, -1)
    label[labels.nodes] = torch.arange(len(labels.nodes), device=label.device)
    step = block_size(rows.size(1))
    for block in (slice(first, first + step) for first in range(0, max(len(label), 1), step)):
        given, votes = rows[label[block]], flowed.votes[block]
        scores = {"given": given, "directions": 2 * flowed.directions[block]}
        scores |= {"votes": 2 * votes, "log votes": log_score(votes)}
        if guessed is not None:
            scores |= guessed.ranking(block)
        if sample is not None and features is not None:
            scores |= score(sources, sample.rows(features.views.of(block), given))
        parts.append(Evidence.of(scores, possible[block]))
    classes, kept, others, found = zip(*parts, strict=True)
    joined = {name: torch.cat([part.pop(name) for part in found]) for name in list(found[0])}
    return Evidence(torch.cat(classes), torch.cat(kept), torch.cat(others), joined)


def block_size(num_classes: int) -> int:
    """The rows to score at once. Each has a value for every anchor, and many for every class."""
    return max(BLOCK // max(1024, 8 * num_classes), 1)
