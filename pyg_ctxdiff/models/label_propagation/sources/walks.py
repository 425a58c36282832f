"""Where short and long random walks from a node meet labels. Unlike the flow, they favour no size.

They are found only for each node's candidates, which keeps their memory apart from the flow's.
"""

import torch
from torch import Tensor

from pyg_ctxdiff.graph.halo import reduced
from pyg_ctxdiff.models.label_propagation.sources.base import Scores, log_score
from pyg_ctxdiff.models.label_propagation.task import Task
from pyg_ctxdiff.nn.numerics import normalize_rows

NAMES = "one step", "two steps", "long walks", "long share", "even share", "company"
_LONG = range(3, 11)


def walks(task: Task, classes: Tensor, possible: Tensor) -> Scores:
    """Scores `[N, K]` of some `classes`. Up to two steps, a node's own label is left out."""
    prepared, labels, graphs = task.prepared, task.labels, task.prepared.graphs
    values = labels.rows.new_zeros(len(classes), labels.rows.size(1))
    values[labels.nodes] = labels.rows * labels.weight[:, None]
    returned = values.gather(1, classes) * prepared.returns()[:, None]
    values = prepared.average(values)
    company, one = by_company(task, values).gather(1, classes), values.gather(1, classes)
    values = prepared.average(values)
    two, long = (values.gather(1, classes) - returned).clamp_(min=0), torch.zeros_like(one)
    for _ in _LONG:
        values = prepared.average(values)
        long += values.gather(1, classes) / len(_LONG)

    density = graphs.spread(task.counts.sum(1).clamp(min=1e-6) / graphs.size.clamp(min=1))[:, None]
    counts = task.counts[graphs.index[:, None], classes].clamp(min=1e-6)
    shares = (2 * normalize_rows((v + 1e-12) * possible) for v in (long, long / counts))
    found = 2 * one, ((one + two) / density + 0.05).log() / 3, log_score(long / density)
    return dict(zip(NAMES, (*found, *shares, company), strict=True))


def by_company(task: Task, near: Tensor) -> Tensor:
    """Which classes keep the company of a node's labelled neighbours, beyond chance `[N, C]`.

    It tells of graphs whose edges join unlike classes. With guesses as `near`, it tells which
    classes they confuse. One graph's table of pairs is `[C, C]`.
    """
    labels, graphs = task.labels, task.prepared.graphs
    labelled, shares = graphs.among(labels.nodes), normalize_rows(task.counts)
    excess = (labels.rows - labelled.spread(shares)) * labels.weight[:, None]
    own = near[labels.nodes]
    seen = labelled.sum(own, labels.weight) + 1
    if len(seen) == 1:
        halo = task.prepared.graph.halo
        mine = labels.nodes < (len(near) if halo is None else halo.num_own)
        out = near @ (reduced((own * mine[:, None]).T @ excess, halo) / seen.T)
    else:
        out = torch.zeros_like(near)
        for column in range(near.size(1)):
            table = labelled.sum(excess, own[:, column]) / seen[:, column, None]
            out.addcmul_(graphs.spread(table), near[:, column, None])
    out[labels.nodes] -= excess * (own.square() / labelled.spread(seen)).sum(1, keepdim=True)
    return out.mul_(4)
