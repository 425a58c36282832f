"""From the smallest copy of the images, which is solved whole, to their full size."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_ctxdiff.models.contour.extremes import screen
from pyg_ctxdiff.models.contour.stack import Stack, ends
from pyg_ctxdiff.models.scribbles.blanks import Blanks
from pyg_ctxdiff.models.scribbles.features import features
from pyg_ctxdiff.models.scribbles.palette import Palette
from pyg_ctxdiff.models.scribbles.patch import Patch
from pyg_ctxdiff.models.scribbles.pyramid import Grid, copies, plan
from pyg_ctxdiff.nn import PoissonPropagation

_PULL = 0.03  # Of the target, where an edge without contrast weighs 1. Larger copies have twice it.
_SLIGHT = 1e-5  # A pull that only settles regions which edges cut off from all strokes.
_COLOR, _WALK, _SMALLER = 1.5, 0.75, 2.75  # How much each opinion on a pixel counts in its target.
_DOUBT = 0.4  # A pixel whose own class gets less of the target is solved again.
_MARGIN = 2  # So are the pixels within so many steps of it, or of a border.


@dataclass(frozen=True)
class Scene:
    """Images of one size, with all that does not depend on the strokes."""

    grids: list[Grid]
    features: list[Tensor]
    palette: Palette
    blank: Tensor | None

    @staticmethod
    def of(image: Tensor, stack: Stack) -> "Scene":
        image, stack, blank = screen(image, stack, marked=True)
        grids = plan(stack)
        levels = features(image, grids)
        return Scene(grids, levels, Palette(levels[0], stack), blank)


@dataclass(frozen=True)
class Draft:
    """The scores on the smallest copy: by contrast alone, and with the colours."""

    walk: Tensor
    scores: Tensor


@dataclass(frozen=True)
class _Level:
    """One copy of the images and their strokes. `even` shares 1 among each image's classes."""

    grid: Grid
    features: Tensor
    marks: Tensor
    evidence: Tensor
    even: Tensor

    def target(self, *opinions: tuple[Tensor, float]) -> Tensor:
        """The product of the colours' likelihood and of scores, each raised to its power."""
        logits, floor = self.evidence.clone(), 0.8 * self.even.square()
        for scores, power in opinions:
            logits.add_((scores + floor).log_(), alpha=power)
        return logits.softmax(1)

    def impose(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Give the marked pixels their classes, and say which pixels are free."""
        total, stack = self.marks.sum(1, keepdim=True), self.grid.stack
        free = total == 0
        return stack.keep(torch.where(free, scores, self.marks / total)), stack.keep(free)


@dataclass(frozen=True)
class Descent:
    """The two layers that solve for the scores, and how much the colours count."""

    whole: PoissonPropagation
    near_borders: PoissonPropagation
    appearance: float

    def run(self, scene: Scene, marks: Tensor, init: Draft | None) -> tuple[Tensor, Draft]:
        """The scores `[B, K, *size]`, for strokes of that shape: 1 where a class is marked."""
        if scene.blank is None:
            return self._descend(scene, marks, init)
        blanks = Blanks(scene.blank, marks, scene.grids[0].parts, by_value=self.appearance > 0)
        scores, draft = self._descend(scene, blanks.scene_marks, init)
        return blanks.fill(scores), draft

    def _descend(self, scene: Scene, marks: Tensor, init: Draft | None) -> tuple[Tensor, Draft]:
        present = marks.amax(tuple(range(2, marks.dim())), keepdim=True)
        even = present / present.sum(1, keepdim=True)
        weight = _COLOR * min(self.appearance, 1)
        # A mean of logarithms would let the background outvote a thin object in its block.
        likelihood = copies(scene.palette.likelihood(marks), scene.grids)
        evidence = [
            grid.stack.keep(level.log_().mul_(weight))
            for level, grid in zip(likelihood, scene.grids, strict=True)
        ]
        levels = zip(scene.grids, scene.features, copies(marks, scene.grids), evidence, strict=True)
        *larger, smallest = (_Level(*level, even) for level in levels)

        scores, pull, draft = self._start(smallest, init)
        walk = draft.walk
        for level in reversed(larger):
            walk = level.grid.enlarge(walk)
            scores = self._refine(level, level.grid.enlarge(scores), walk, 2 * pull)
        return scores, draft

    def _start(self, level: _Level, init: Draft | None) -> tuple[Tensor, Tensor, Draft]:
        even, free = level.impose(level.even)
        patch, none = Patch(level.grid, level.features, even, free), even.new_zeros(len(even))
        walk = patch.solve(self.whole, even, none + _SLIGHT, init.walk if init else None)

        target, pull = level.target((walk, _WALK)), none + _PULL * self.appearance
        scores = patch.solve(self.whole, target, pull + _SLIGHT, init.scores if init else None)
        draft = Draft(walk, scores)

        # Under uneven light the colours mislead, and their borders cross flat parts of the image.
        trust = (1.5 * (patch.cut(walk) + 0.005) / (patch.cut(scores) + 0.005)).clamp(max=1) ** 3
        if (trust < 1).any():
            start = walk.lerp(scores, trust.view(-1, *(1,) * (walk.dim() - 1)))
            scores = patch.solve(self.whole, target, trust * pull + _SLIGHT, start)
        return scores, trust * pull, draft

    def _refine(self, level: _Level, scores: Tensor, walk: Tensor, pull: Tensor) -> Tensor:
        scores, free = level.impose(scores)
        target = level.target((walk, _WALK), (scores, _SMALLER))
        labels = scores.max(1, keepdim=True).indices
        doubtful = target.gather(1, labels) < _DOUBT
        doubtful &= (pull > 0.1 * _PULL).view(-1, *(1,) * (labels.dim() - 1))
        unsure = _borders(labels, level.grid.stack) | level.grid.stack.keep(doubtful)
        patch = Patch(level.grid, level.features, scores, free & _widen(unsure))
        return patch.solve(self.near_borders, target, pull + _SLIGHT)


def _borders(labels: Tensor, stack: Stack) -> Tensor:
    out = torch.zeros_like(labels, dtype=torch.bool)
    for axis in range(2, labels.dim()):
        differs = stack.pairs(axis).keep(torch.ne(*ends(labels, axis)))
        for end in ends(out, axis):
            end |= differs
    return out


def _widen(mask: Tensor) -> Tensor:
    for _ in range(_MARGIN):
        before = mask.clone()
        for axis in range(2, mask.dim()):
            for end, other in zip(ends(mask, axis), ends(before, axis)[::-1], strict=True):
                end |= other
    return mask
