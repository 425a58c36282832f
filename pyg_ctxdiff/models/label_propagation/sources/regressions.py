"""Regressions of the labels on the features, and the distance to each class's nearest labels."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_ctxdiff.models.label_propagation.sources.base import Rows, Sample, Scores, Source
from pyg_ctxdiff.models.label_propagation.sources.ridge import Ridge

_ANCHORS = 1024


class Linear(NamedTuple):
    """Linear regression on the even view."""

    ridge: Ridge

    @staticmethod
    def names() -> tuple[str, ...]:
        return ("linear",)

    @staticmethod
    def fit(sample: Sample, earlier: Mapping[str, Source]) -> "Linear":
        probes = _with_intercept(sample.probes.even)
        return Linear(Ridge.fit(_with_intercept(sample.views.even), probes, sample, penalty=0.3))

    def scores(self, rows: Rows, earlier: Scores) -> Scores:
        return {"linear": self.ridge(_with_intercept(rows.views.even), rows)}


class SmoothKernel(NamedTuple):
    """Regression with a Gaussian kernel on the smooth view, which knows of the graph."""

    anchors: Tensor
    ridge: Ridge

    @staticmethod
    def names() -> tuple[str, ...]:
        return ("smooth",)

    @staticmethod
    def fit(sample: Sample, earlier: Mapping[str, Source]) -> "SmoothKernel":
        places = _choose_anchors(sample)
        anchors = sample.views.smooth[places]
        inputs, probes = (likeness(v.smooth, anchors) for v in (sample.views, sample.probes))
        return SmoothKernel(anchors, Ridge.fit(inputs, probes, sample, 0.15, inputs[places]))

    def scores(self, rows: Rows, earlier: Scores) -> Scores:
        return {"smooth": self.ridge(likeness(rows.views.smooth, self.anchors), rows)}


class Kernels(NamedTuple):
    """What the plain distances to the anchors give: a wide kernel, a peaked one, and the nearest.

    Attributes:
        places: Those of the anchors in the sample `[M]`. Equal rows share one.
        votes: Their labels, times their weights `[M, C]`.
    """

    anchors: Tensor
    places: Tensor
    votes: Tensor
    wide: Ridge
    peaked: Ridge

    @staticmethod
    def names() -> tuple[str, ...]:
        return "wide", "peaked", "nearest", "nearness"

    @staticmethod
    def fit(sample: Sample, earlier: Mapping[str, Source]) -> "Kernels":
        places = _choose_anchors(sample)
        anchors = sample.views.plain[places]
        own, probes = (_sqdist(views.plain, anchors) for views in (sample.views, sample.probes))
        wide, peaked = (
            Ridge.fit(inputs := kernel(own), kernel(probes), sample, 0.1, inputs[places])
            for kernel in (_wide, _peaked)
        )
        votes = sample.labels[places] * sample.weight[places, None]
        places = sample.rows(sample.views.of(places), sample.labels[places]).place
        return Kernels(anchors, places, votes, wide, peaked)

    def scores(self, rows: Rows, earlier: Scores) -> Scores:
        sqdist = _sqdist(rows.views.plain, self.anchors)
        out = {"wide": self.wide(_wide(sqdist), rows), "peaked": self.peaked(_peaked(sqdist), rows)}
        # A sum of high inverse powers is a minimum that weights and soft labels can enter.
        closeness = sqdist.clamp_(max=1e3).add_(1e-3).pow_(3).square_().reciprocal_()
        closeness.masked_fill_(rows.place[:, None] == self.places, 0)
        nearness = (closeness @ self.votes).add_(1e-6).log_().div_(6)
        lag = (nearness - nearness.amax(1, keepdim=True)).clamp_(min=-2)
        return out | {"nearest": lag.mul_(2).add_(1), "nearness": nearness.div_(2)}


def likeness(a: Tensor, b: Tensor) -> Tensor:
    """The kernel between rows of the smooth view."""
    return _sqdist(a, b).mul_(-1.25).exp_()


def _wide(sqdist: Tensor) -> Tensor:
    return (-0.7 * sqdist).clamp_(min=-30).exp_()


def _peaked(sqdist: Tensor) -> Tensor:
    return (8 * sqdist).add_(1).reciprocal_()


def _sqdist(a: Tensor, b: Tensor) -> Tensor:
    a_square, b_square = (torch.linalg.vector_norm(rows, dim=1).square_() for rows in (a, b))
    return torch.addmm(b_square, a, b.T, alpha=-2).add_(a_square[:, None]).clamp_(min=0)


def _with_intercept(rows: Tensor) -> Tensor:
    return torch.nn.functional.pad(rows, (0, 1), value=0.3)


def _choose_anchors(sample: Sample) -> Tensor:
    """The classes take turns, so that a rare one keeps all its labels."""
    classes, order = sample.labels.argmax(1).sort(stable=True)
    turn = torch.empty_like(order)
    turn[order] = torch.arange(len(order), device=order.device) - torch.searchsorted(
        classes, classes
    )
    return turn.argsort(stable=True)[:_ANCHORS]
