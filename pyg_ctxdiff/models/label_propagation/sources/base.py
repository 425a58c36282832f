"""What a source of evidence is, and what it is given."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from pyg_ctxdiff._devices import on_host_if_limited
from pyg_ctxdiff.models.label_propagation.features import Views
from pyg_ctxdiff.models.label_propagation.nodes import Nodes
from pyg_ctxdiff.models.label_propagation.task import Task

Scores = dict[str, Tensor]  # A matrix `[n, C]` for each name.

_MOST_LABELS = 16_384


class Rows(NamedTuple):
    """Rows to score.

    Attributes:
        place: Each one's place in the `Sample` `[n]`, or −1. A source leaves that label out of the
            row's own scores, so the read-out sees how well the source does on these data.
        labels: Those labels `[n, C]`, and zeros elsewhere.
    """

    views: Views
    place: Tensor
    labels: Tensor


class Sample(NamedTuple):
    """The labelled rows that sources are fitted to, in an order that is as good as random.

    Attributes:
        directions: Those of the flow, at every node `[N, C]`.
    """

    task: Task
    views: Views
    labels: Tensor
    weight: Tensor
    directions: Tensor

    @staticmethod
    def of(task: Task, directions: Tensor) -> "Sample":
        features, labels = task.prepared.features, task.labels
        assert features is not None
        nodes, views = Nodes(directions, task.prepared.graph.halo), features.views
        own = nodes.sample(labels.nodes, views.chance()[labels.nodes], _MOST_LABELS)
        found = Views(*map(nodes.gather, views.of(labels.nodes[own])))
        order = found.chance().argsort(stable=True)[:_MOST_LABELS]
        rows, weight = (nodes.gather(part[own])[order] for part in (labels.rows, labels.weight))
        return Sample(task, found.of(order), rows, weight, directions)

    @property
    def probes(self) -> Views:
        """Typical rows, labelled or not."""
        assert self.task.prepared.features is not None
        return self.task.prepared.features.probes

    def rows(self, views: Views, labels: Tensor) -> Rows:
        """Fitted rows, with their `labels` or zeros."""
        keys, order = self.views.key.sort(stable=True)
        found = torch.searchsorted(keys, views.key.contiguous()).clamp_(max=len(keys) - 1)
        inside = (keys[found] == views.key) & labels.any(1)
        return Rows(views, order[found].where(inside, -1), labels * inside[:, None])


class Source(Protocol):
    """A fitted method. Its fields are tensors, so that it can be stored as plain arrays."""

    def __init__(self, **fields: Tensor) -> None: ...

    @staticmethod
    def names() -> tuple[str, ...]:
        """Those of its scores."""

    @staticmethod
    def fit(sample: Sample, earlier: Mapping[str, "Source"]) -> "Source | None":
        """None if it does not suit the data."""

    def scores(self, rows: Rows, earlier: Scores) -> Scores:
        """Of fitted rows and new ones alike."""

    def _asdict(self) -> dict[str, Any]: ...


def score(sources: Mapping[str, Source], rows: Rows) -> Scores:
    scores: Scores = {}
    for source in sources.values():
        scores |= source.scores(rows, scores)
    return scores


def log_score(p: Tensor) -> Tensor:
    """A probability's logarithm, brought to the range from −1 to 1."""
    return (p + 0.003).log_().div_(3).add_(1)


@on_host_if_limited
def cholesky(matrix: Tensor) -> Tensor:
    """Rounding, as of TF32, can leave a matrix indefinite. Its diagonal then grows."""
    for extra in (0, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1):
        grown = matrix.diagonal_scatter(matrix.diagonal() + extra * matrix.diagonal().mean())
        factor, failed = torch.linalg.cholesky_ex(grown)
        if not failed:
            break
    return factor


@on_host_if_limited
def solve(matrix: Tensor, right: Tensor) -> Tensor:
    """For a positive definite matrix."""
    return torch.cholesky_solve(right, cholesky(matrix))
