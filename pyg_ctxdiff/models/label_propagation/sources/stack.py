"""Stacking (Wolpert, 1992): the mix of the other sources that best predicts left-out labels."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_ctxdiff.models.label_propagation.sources.base import (
    Rows,
    Sample,
    Scores,
    Source,
    log_score,
    score,
    solve,
)

_MOST_LABELS, _STEPS = 2048, 8
_USUAL, _BELIEF = 0.25, 6.0  # The mean and the precision of each weight, before any label.


class Stack(NamedTuple):
    """A softmax of the earlier scores and of the classes' `log_sizes`, with these `weights`.

    None is negative (Breiman, 1996), or the fit would find the traces that leaving out leaves.
    """

    weights: Tensor
    log_sizes: Tensor

    @staticmethod
    def names() -> tuple[str, ...]:
        return "stack", "log stack"

    @staticmethod
    def fit(sample: Sample, earlier: Mapping[str, Source]) -> "Stack":
        first, counts = slice(_MOST_LABELS), sample.task.counts[0]
        labels, log_sizes = (
            sample.labels[first],
            (counts.where(counts > 0, 0.5) / counts.mean()).log(),
        )
        scores = score(earlier, sample.rows(sample.views.of(first), labels))
        inputs = torch.stack([*scores.values(), log_sizes.expand_as(labels)])
        # Nothing is left of a class whose only label is left out.
        weight = sample.weight[first] * (labels @ counts - 1).clamp(0, 1)
        weights, curvature = inputs.new_full((len(inputs),), _USUAL), None
        for _ in range(_STEPS):  # Newton's steps. The mean of their curvatures keeps them short.
            p = torch.tensordot(weights, inputs, 1).softmax(1)
            centred = (inputs - (inputs * p).sum(2, keepdim=True)).flatten(1)
            slope = centred @ (labels * weight[:, None]).flatten() - _BELIEF * (weights - _USUAL)
            now = (centred * (p * weight[:, None]).flatten()) @ centred.T
            now.diagonal().add_(_BELIEF)
            curvature = 2 * now if curvature is None else curvature.lerp(now, 0.5)
            free = ((weights > 0) | (slope > 0))[:, None]
            step = solve(
                (curvature * free * free.T).diagonal_scatter(curvature.diag()), slope[:, None]
            )
            weights = (weights + step[:, 0].clamp(-1, 1)).clamp_(min=0)
        return Stack(weights, log_sizes)

    def scores(self, rows: Rows, earlier: Scores) -> Scores:
        logits = (self.weights[-1] * self.log_sizes).repeat(len(rows.place), 1)
        for weight, values in zip(self.weights, earlier.values(), strict=False):
            logits.addcmul_(values, weight)
        p = logits.softmax(1)
        return {"stack": 2 * p, "log stack": log_score(p)}
