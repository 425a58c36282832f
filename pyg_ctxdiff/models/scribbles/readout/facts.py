"""What the strokes say of each pixel and class on the smallest copy, in numbers near 1."""

from collections.abc import Iterable

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from torch import Tensor
from torch.nn.functional import normalize

from pyg_ctxdiff import ops
from pyg_ctxdiff._devices import on_host_if_limited
from pyg_ctxdiff._waits import fetch, send
from pyg_ctxdiff.models.scribbles.readout.view import View

NUM_FACTS = 33
MARKS = [0, 10]  # The facts that say where the class is marked, and where a rival is.
_FAR = 1000  # The distance that stands for no path.


class Facts:
    """Each source scores every class. A class's facts set its scores against its best rival's.

    Args:
        marks: The share of each pixel that is marked with each class `[N, K]`.
        colors: The logarithms of the palette's likelihoods `[N, K]`.
        walk, flow: The scores by contrast alone, and with the colours `[N, K]`.
    """

    def __init__(
        self, view: View, marks: Tensor, colors: Tensor, walk: Tensor, flow: Tensor
    ) -> None:
        marked, near = (marks > 0).to(marks.dtype), view.hops[1]
        costs = near.length, near.sqdist["color"] + 0.01, near.sqdist["plain"] ** 1.5 + 0.003
        paths = [distances(view, marked, [cost] * marks.size(1)) for cost in costs]
        unlike = (best_rival(colors) - colors).sigmoid() + 0.01
        paths.append(distances(view, marked, (c[near.graph.edge_index[1]] for c in unlike.T)))
        spreads = [_mahalanobis(x, marks, view.kept) for x in (view.color, view.texture)]
        scores = [
            marked,
            colors.clamp(min=-12) / 4,
            *((p + 0.01).log() / 2 + 1 for p in (walk, flow)),
            *(1 - (path + 0.1).log() / 2 for path in paths),
            *(1 - (spread + 0.3).log() / 2 for spread in spreads),
        ]
        self.own = torch.stack(scores, 2)
        self.rival = best_rival(self.own)
        self.places = _places(view, marks)
        self.of_pixels = _of_pixels(view, marks.size(1))

    def of(self, classes: slice) -> Tensor:
        """`[N, those classes, NUM_FACTS]`."""
        own, rival = self.own[:, classes], self.rival[:, classes]
        shared = self.of_pixels[:, None].expand(-1, own.size(1), -1)
        clear = (4 * (own - rival)[..., 2:]).tanh()
        return torch.cat([own, rival, clear, self.places[:, classes, None], shared], 2)


def best_rival(scores: Tensor, dim: int = 1) -> Tensor:
    """For each of the classes along an axis, the best score among the others."""
    if scores.size(dim) == 2:
        return scores.flip(dim)
    best, second = scores.topk(2, dim).values.split(1, dim)
    return torch.where(scores == best, second, best)


def distances(view: View, marked: Tensor, costs: Iterable[Tensor]) -> Tensor:
    """Of the shortest paths from each class's marks `[N, K]`, at that class's `costs` of edges."""
    (source, target), starts = fetch(view.hops[1].graph.edge_index, marked)
    found = []
    for start, cost in zip(starts.T, costs, strict=True):
        edges = csr_array((fetch(cost)[0], (source, target)), shape=(len(start),) * 2)
        found.append(dijkstra(edges, indices=np.flatnonzero(start), min_only=True))
    return send(np.stack(found, 1).clip(max=_FAR).astype(starts.dtype), marked.device)


@on_host_if_limited
def _mahalanobis(x: Tensor, marks: Tensor, kept: Tensor) -> Tensor:
    """The squared distances to each class's mean `[N, K]`, by the spread within the classes.

    Strokes show only a part of that spread, so some of the whole image's is added.
    """
    weights, even = _shares(marks), kept[:, None] / kept.sum()
    x = x - (x * even).sum(0)
    means = weights.T @ x
    within = (x * weights.mean(1, keepdim=True)).T @ x - means.T @ means / len(means)
    total = (x * even).T @ x
    ridge = 1e-3 * (total.trace() + 1e-3) * torch.eye(len(total), dtype=x.dtype, device=x.device)
    whitening = torch.linalg.cholesky(within + 0.1 * total + ridge).inverse().T
    rank = (whitening.T @ total @ whitening).trace().clamp(min=1)
    return torch.cdist(x @ whitening, means @ whitening).square() / rank.sqrt()


def _places(view: View, marks: Tensor) -> Tensor:
    """Where each pixel lies along the line from the other classes' mean colour to each class's."""
    means = _shares(marks).T @ view.color
    others = (means.sum(0) - means) / (len(means) - 1)
    lines = (means - others) / ((means - others).square().sum(1, keepdim=True) + 0.1)
    return (2 * (view.color @ lines.T) - ((means + others) * lines).sum(1)).asinh()


def _shares(marks: Tensor) -> Tensor:
    """Each pixel's share of a class's marks. Those on a tiny part of a mask may all be gone."""
    return normalize(marks, p=1, dim=0)


def _of_pixels(view: View, num_classes: int) -> Tensor:
    near = view.hops[1]
    missing = 2 * view.num_axes - ops.edge_sum(torch.ones_like(near.length), near.graph)
    slopes = (ops.edge_sum(d, near.graph) / view.num_axes for d in near.sqdist.values())
    steepness = ((slope + 0.02).log() / 2 for slope in slopes)
    return torch.stack(
        [missing.clamp(max=1), *steepness, torch.full_like(missing, 2 / num_classes)], 1
    )
