"""The flow: from the smallest copy of the images, which is solved whole, to their full size."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_ctxdiff.models.contour.stack import Stack, ends
from pyg_ctxdiff.models.scribbles.patch import Patch
from pyg_ctxdiff.models.scribbles.pyramid import Grid, copies
from pyg_ctxdiff.models.scribbles.scene import Scene
from pyg_ctxdiff.nn import PoissonPropagation

_PULL = 0.03  # Of the target, where an edge without contrast weighs 1. Larger copies have twice it.
_FIRM = 0.1  # The pull of the read-out's result, which only lets a border move a few pixels.
_SLIGHT = 1e-5  # A pull that only settles regions which edges cut off from all strokes.
_COLOR, _WALK, _SMALLER = 1.5, 0.75, 2.75  # How much each opinion on a pixel counts in its target.
_DOUBT = 0.4  # A pixel whose own class gets less of the target is solved again.
_MARGIN = 2  # So are the pixels within so many steps of it, or of a border.


@dataclass(frozen=True)
class Draft:
    """The scores on the smallest copy: by contrast alone, and with the colours."""

    walk: Tensor
    scores: Tensor


@dataclass(frozen=True)
class Level:
    """One copy of the images and their strokes.

    `colors` are the logarithms of the palette's likelihoods. `even` shares 1 among each image's
    classes.
    """

    grid: Grid
    features: Tensor
    marks: Tensor
    colors: Tensor
    even: Tensor

    def target(self, appearance: float, *opinions: tuple[Tensor, float]) -> Tensor:
        """The product of the colours' likelihood and of scores, each raised to its power."""
        logits, floor = self.colors * (_COLOR * min(appearance, 1)), 0.8 * self.even.square()
        for scores, power in opinions:
            logits.add_((scores + floor).log_(), alpha=power)
        return logits.softmax(1)

    def impose(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Give the marked pixels their classes, and say which pixels are free."""
        total, stack = self.marks.sum(1, keepdim=True), self.grid.stack
        free = total == 0
        return stack.keep(torch.where(free, scores, self.marks / total)), stack.keep(free)


def levels_of(scene: Scene, marks: Tensor) -> list[Level]:
    """From the full size down, for strokes `[B, K, *size]`: 1 where a class is marked."""
    present = marks.amax(tuple(range(2, marks.dim())), keepdim=True)
    even = present / present.sum(1, keepdim=True)
    # A mean of logarithms would let the background outvote a thin object in its block.
    likelihoods = copies(scene.palette.likelihood(marks), scene.grids)
    return [
        Level(grid, x, marked, grid.stack.keep(likelihood.log_()), even)
        for grid, x, marked, likelihood in zip(
            scene.grids, scene.features, copies(marks, scene.grids), likelihoods, strict=True
        )
    ]


@dataclass(frozen=True)
class Descent:
    """The two layers that solve for the scores, and how much the colours count in them."""

    whole: PoissonPropagation
    near_borders: PoissonPropagation
    appearance: float

    def draft(self, level: Level, init: Draft | None = None) -> Draft:
        """On the smallest copy."""
        even, free = level.impose(level.even)
        patch, none = Patch(level.grid, level.features, even, free), even.new_zeros(len(even))
        walk = patch.solve(self.whole, even, none + _SLIGHT, init.walk if init else None)
        target, pull = level.target(self.appearance, (walk, _WALK)), none + _PULL * self.appearance
        start = init.scores if init else None
        return Draft(walk, patch.solve(self.whole, target, pull + _SLIGHT, start))

    def finish(self, levels: list[Level], draft: Draft) -> Tensor:
        """The scores at the full size."""
        *larger, smallest = levels
        (scores, pull), walk = self._distrust(smallest, draft), draft.walk
        for level in reversed(larger):
            walk = level.grid.enlarge(walk)
            scores = self._refine(level, level.grid.enlarge(scores), walk, 2 * pull)
        return scores

    def snap(self, level: Level, p: Tensor) -> Tensor:
        """Draw the borders of probabilities that were enlarged to the image's own outlines."""
        near = _widen(_borders(p.max(1, keepdim=True).indices, level.grid.stack))
        patch = Patch(level.grid, level.features, p, near & level.impose(p)[1])
        return patch.solve(self.near_borders, p, p.new_full((len(p),), _FIRM))

    def _distrust(self, level: Level, draft: Draft) -> tuple[Tensor, Tensor]:
        """Under uneven light the colours mislead, and their borders cross flat parts."""
        patch = Patch(level.grid, level.features, *level.impose(level.even))
        walk, scores = draft.walk, draft.scores
        trust = (1.5 * (patch.cut(walk) + 0.005) / (patch.cut(scores) + 0.005)).clamp(max=1) ** 3
        pull = trust * _PULL * self.appearance
        if (trust < 1).any():
            start = walk.lerp(scores, trust.view(-1, *(1,) * (walk.dim() - 1)))
            target = level.target(self.appearance, (walk, _WALK))
            scores = patch.solve(self.whole, target, pull + _SLIGHT, start)
        return scores, pull

    def _refine(self, level: Level, scores: Tensor, walk: Tensor, pull: Tensor) -> Tensor:
        scores, free = level.impose(scores)
        target = level.target(self.appearance, (walk, _WALK), (scores, _SMALLER))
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
