"""Running the read-out on one image, from its smallest copy to its full size."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_ctxdiff._waits import fetch, send
from pyg_ctxdiff.models.scribbles.descent import Draft, Level
from pyg_ctxdiff.models.scribbles.pyramid import Grid
from pyg_ctxdiff.models.scribbles.readout.details import Details
from pyg_ctxdiff.models.scribbles.readout.facts import Facts
from pyg_ctxdiff.models.scribbles.readout.network import ReadOut
from pyg_ctxdiff.models.scribbles.readout.view import View, rows
from pyg_ctxdiff.models.scribbles.scene import Scene

_AT_A_TIME = 1 << 15  # Pixels times classes.


def read_out(network: ReadOut, scene: Scene, levels: list[Level], draft: Draft) -> Tensor:
    """The probabilities `[B, K, *size]`. An image gets only the classes that are marked in it."""
    p = levels[0].even.expand_as(levels[0].marks).clone()
    for row, present in enumerate(fetch(levels[0].even.flatten(1) > 0)[0]):
        if len(classes := send(present.nonzero()[0], p.device)) > 1:
            reading = Reading.of(scene, levels, draft, row, classes)
            p[row].index_copy_(0, classes, reading.probabilities(network)[0])
    return levels[0].impose(p)[0]


@dataclass(frozen=True)
class Reading:
    """One image and its strokes, of K ≥ 2 classes. The lists run from the full size down.

    Attributes:
        features: `[1, C, *size]`.
        colors: The logarithms of the palette's likelihoods `[1, K, *size]`.
    """

    grids: list[Grid]
    features: list[Tensor]
    colors: list[Tensor]
    view: View
    facts: Facts

    @staticmethod
    def of(scene: Scene, levels: list[Level], draft: Draft, row: int, classes: Tensor) -> "Reading":
        def own(values: Tensor) -> Tensor:
            values = values[row, None]
            return values if len(classes) == values.size(1) else values[:, classes]

        (grids, features, view), last = scene.of_image(row), levels[-1]
        scores = (rows(own(t)) for t in (last.marks, last.colors, draft.walk, draft.scores))
        colors = [own(level.colors) for level in levels]
        return Reading(grids, features, colors, view, Facts(view, *scores))

    def probabilities(self, network: ReadOut) -> Tensor:
        """`[1, K, *size]`."""
        logits, context = self.start(network)
        p = self.as_image(logits)
        for level in reversed(range(len(self.grids) - 1)):
            p = refined(network, self.details(level, p), context)
        return p

    def start(self, network: ReadOut) -> tuple[Tensor, Tensor]:
        """The logits `[K, N]` on the smallest copy, and the context `[K, N, WIDTH]`."""
        step = max(_AT_A_TIME // len(self.view.kept), 1)
        blocks = (slice(k, k + step) for k in range(0, self.colors[0].size(1), step))
        parts = zip(*(network(self.view, self.facts.of(block)) for block in blocks), strict=True)
        logits, context = (torch.cat([t.transpose(0, 1) for t in part]) for part in parts)
        return logits, context

    def as_image(self, logits: Tensor) -> Tensor:
        return self.grids[-1].stack.keep(logits.softmax(0).view_as(self.colors[-1]))

    def details(self, level: int, smaller: Tensor) -> Details:
        return Details(self.grids[level:], self.features[level], self.colors[level], smaller)


def logits_at(network: ReadOut, details: Details, context: Tensor, pixels: Tensor) -> Tensor:
    """`[K, pixels]`."""
    ancestors = details.ancestors.index_select(0, pixels)
    return torch.stack(
        [
            network.refine(facts, own.index_select(0, ancestors))
            for facts, own in zip(details.at(pixels), context, strict=True)
        ]
    )


def refined(network: ReadOut, details: Details, context: Tensor) -> Tensor:
    """The probabilities on a level. They take the place of `details.p`."""
    flat = details.p.view(len(context), -1)
    for pixels in details.unsure.split(_AT_A_TIME // 2):
        flat.index_copy_(1, pixels, logits_at(network, details, context, pixels).softmax(0))
    return details.p
