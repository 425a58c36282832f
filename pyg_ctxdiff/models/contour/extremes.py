"""Finding the pixels whose values lie far from those of the scene, so that they set no scale.

Such a value is either a measurement, like that of a very bright object, or a *blank*: the one value
that a saturated or dead sensor gives, or that stands for no data. The first is clipped, and the
second says nothing of its pixel. Where the other pixels show no scene, the far ones are the scene.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff._waits import fetch, send
from pyg_ctxdiff.models.contour.levels import clip, sample
from pyg_ctxdiff.models.contour.outline import are_distinct, has_outline
from pyg_ctxdiff.models.contour.stack import Stack
from pyg_ctxdiff.models.contour.threshold import partition
from pyg_ctxdiff.nn.numerics import bound

_GAP = 2  # In ranges of the scene. No value of the scene is farther from all its others.
_FAR = 10  # In those ranges. A flat area that is nearer may be an object, unless it is a strip.
_CAP = 100  # In those ranges. No object is so far, and float32 still has digits for the scene.
_RARE = 0.02  # Of the pixels.
_STEEP = 2.0  # How steep the outlines of a scene must be, to tell it from noise.
_SOFT = 1.2  # The same beside blanks beyond the cap, where only mere shading is no scene.
_REACH = 4  # In pixels. Blanks are filled in from no farther, since that would invent shapes.


class Screened(NamedTuple):
    """Images without extreme values.

    Attributes:
        image: The images, clipped, and with narrow blanks filled in from the nearest pixels.
        stack: Their grid, which leaves out the wide blanks.
        blank: −1 or 1 at blanks below or above the scene, and else 0. `None` if there are none.
    """

    image: Tensor
    stack: Stack
    blank: Tensor | None


def screen(image: Tensor, stack: Stack, num_regions: int = 2, *, marked: bool = False) -> Screened:
    """With `marked`, strokes can claim a flat object later, so any far flat area is a blank."""
    verdicts = {}
    for row, low, high in _suspects(image.detach(), stack):
        own = stack[torch.arange(row, row + 1, device=image.device)].to("cpu")
        judge = _Judge(fetch(image[row])[0], own, num_regions, marked)
        if verdict := judge.decide(low, high):
            verdicts[row] = verdict
    if not verdicts:
        return Screened(image, stack, None)

    shape = len(image), 1, *stack.size
    far, wide, blank = np.zeros(shape, bool), np.zeros(shape, bool), np.zeros(shape, np.int8)
    margin, source = image.new_zeros(len(image)), np.indices((len(image), far[0].size))[1]
    for row, verdict in verdicts.items():
        far[row], blank[row], margin[row] = verdict.far, verdict.blank, verdict.margin
        if verdict.blank.any():
            source[row], wide[row] = _fill(verdict.blank != 0, verdict.known)
    scene, margin = stack.within(send(~far, image.device)), margin.view(-1, *[1] * (len(shape) - 1))
    image = stack.keep(bound(image, scene.min(image) - margin, scene.max(image) + margin))
    if not blank.any():
        return Screened(image, stack, None)
    index = send(source, image.device)[:, None].expand(-1, image.size(1), -1)
    stack = stack.within(send(~wide, image.device)) if wide.any() else stack
    image = stack.keep(image.flatten(2).gather(2, index).view(image.shape))
    # Wide blanks of one value can hide those of another.
    image, stack, more = screen(image, stack, num_regions, marked=marked)
    found = send(blank, image.device)
    return Screened(image, stack, found if more is None else found.where(found != 0, more))


def nearest(known: ndarray) -> ndarray:
    """For each pixel of one image, the flat index of the nearest one that is `known`."""
    from scipy import ndimage  # It is slow to import, and few images need it.

    places = ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
    return np.ravel_multi_index(tuple(places), known.shape)


def _fill(blank: ndarray, known: ndarray) -> tuple[ndarray, ndarray]:
    """The pixel that each takes its value from, and the blanks that are too wide for that."""
    from scipy import ndimage

    source = np.where(blank, nearest(known), np.arange(blank.size).reshape(blank.shape))
    # A strip along the border is taken to go on beyond it, so that leaving it out equals cropping.
    side, inner = 2 * _REACH + 1, (slice(_REACH, -_REACH),) * blank.ndim
    deep = ndimage.minimum_filter(np.pad(blank, _REACH, "edge"), side, mode="nearest")
    wide = ndimage.maximum_filter(deep, side)[inner] | ~ndimage.maximum_filter(known, side)
    return source.ravel(), blank & wide


def _suspects(image: Tensor, stack: Stack) -> list[tuple[int, ndarray, ndarray]]:
    """The images with values far from a range `[C]` that surely belongs to the scene, and that."""
    pixels, counts = sample(image, stack)
    values, least, most = fetch(pixels, stack.min(image).flatten(1), stack.max(image).flatten(1))
    counts = counts[:, None, None]
    values = np.sort(np.where(np.arange(values.shape[2]) < counts, values, np.inf))
    rare = (_RARE * counts).astype(int)

    def ranked(rank: ndarray) -> ndarray:
        return np.take_along_axis(values, rank.clip(0, np.maximum(counts - 1, 0)), 2)

    # However wide a blank is, it has one value, and that is one of these two.
    bottom, top = ranked(rare), ranked(counts - 1 - rare)
    first = (values <= bottom).sum(2, keepdims=True) + rare
    last = (values < top).sum(2, keepdims=True) - 1 - rare
    seed = np.where(abs(bottom) <= abs(top), bottom, top)
    ends = (np.where(first <= last, ranked(rank), seed) for rank in (first, last))
    low, high = (np.where(counts > 0, end, 0)[..., 0].astype(float) for end in ends)
    reach = _GAP * (high - low).max(1, keepdims=True)
    rows = np.flatnonzero(((least < low - reach) | (most > high + reach)).any(1))
    return [(row, low[row], high[row]) for row in rows.tolist()]


@dataclass(frozen=True)
class _Verdict:
    """One image's `far` pixels, which are clipped to within a `margin` of the others' range, its
    `blank` ones among them, and the `known` pixels that those can be filled in from."""

    far: ndarray
    blank: ndarray
    known: ndarray
    margin: float = 0


class _Judge:
    """The search for the range of the scene in one image `[C, *size]`, on the host."""

    def __init__(self, image: ndarray, stack: Stack, num_regions: int, marked: bool) -> None:
        self.image, self.stack, self.num_regions, self.marked = image, stack, num_regions, marked
        mask = stack.mask
        self.counted = np.ones(stack.size, bool) if mask is None else fetch(mask)[0][0, 0]
        self.values = [np.unique(channel[self.counted]).astype(float) for channel in image]

    def decide(self, low: ndarray, high: ndarray) -> _Verdict | None:
        """Widen the range from gap to gap, until it holds a scene that the rest is no part of."""
        bulk, verdict = self._widened(low, high, _GAP * _width(low, high)), None
        while (gap := self._gap(low, high)) < np.inf:
            reach = _GAP * _width(low, high)
            if gap > reach > 0 and (verdict := self._verdict(low, high)):
                break
            low, high = self._widened(low, high, max(gap, reach))
        if _width(low, high) > _FAR * _width(*bulk) > 0:  # A few scattered values bridged the gaps.
            return self._verdict(*bulk, least=2 * _RARE) or verdict
        return verdict

    def _beyond(self, low: ndarray, high: ndarray) -> list[ndarray]:
        ends = zip(self.values, low, high, strict=True)
        return [np.maximum(lo - values, values - hi) for values, lo, hi in ends]

    def _gap(self, low: ndarray, high: ndarray) -> float:
        return min(d.min(where=d > 0, initial=np.inf) for d in self._beyond(low, high))

    def _widened(self, low: ndarray, high: ndarray, reach: float) -> tuple[ndarray, ndarray]:
        near = [v[d <= reach] for v, d in zip(self.values, self._beyond(low, high), strict=True)]
        return np.array([v[0] for v in near]), np.array([v[-1] for v in near])

    def _verdict(self, low: ndarray, high: ndarray, least: float = 0) -> _Verdict | None:
        """`None` unless the range holds a scene, with objects on more than the `least` share."""
        width = _width(low, high)
        far, blank = np.zeros_like(self.counted), np.zeros(self.stack.size, np.int8)
        rare = _RARE * self.counted.sum()
        for channel, values, lo, hi in zip(self.image, self.values, low, high, strict=True):
            outside = self.counted & ((channel < lo) | (channel > hi))
            apart = np.diff(values, prepend=-np.inf, append=np.inf) > _GAP * width
            lone = apart[:-1] & apart[1:]
            if not self.marked:
                # A wide area that is nearer to 0 than the scene is its black ground.
                lone &= (abs(values) > max(-lo, hi)) | (outside.sum() <= rare)
            found = outside & np.isin(channel, values[lone])
            if not self.marked:
                distant = (channel < lo - _FAR * width) | (channel > hi + _FAR * width)
                found &= distant | _whole_lines(found | ~self.counted)
            far, blank[found] = far | outside, np.sign(channel[found] - lo)
        measured = int((far & (blank == 0)).sum())
        if measured > rare:
            return None

        scene = replace(self.stack, mask=torch.from_numpy(self.counted & ~far)[None, None])
        image = clip(scene.keep(torch.from_numpy(self.image)[None]), scene)
        labels, noise = partition(image, scene, self.num_regions)
        count = int(scene.count(labels))
        if count - int(labels[scene.mask].bincount(minlength=1).max()) <= least * count:
            return None
        steep = _SOFT if not measured and self._gap(low, high) > _CAP * width else _STEEP
        if (measured or not self.marked) and not has_outline(image, labels, scene, steep):
            return None
        known = self.counted & (blank == 0)
        if self.num_regions > 2 and not are_distinct(image, labels, scene, noise, self.num_regions):
            # A region is left for the far pixels.
            return None if measured else _Verdict(far, np.zeros_like(blank), known, _CAP * width)
        return _Verdict(far, blank, known)


def _width(low: ndarray, high: ndarray) -> float:
    return float((high - low).max())


def _whole_lines(mask: ndarray) -> ndarray:
    """The pixels of the lines that the mask covers from border to border."""
    lines = (mask.all(axis, keepdims=True) for axis in range(mask.ndim) if mask.shape[axis] > 1)
    return reduce(np.logical_or, lines, np.zeros_like(mask))
