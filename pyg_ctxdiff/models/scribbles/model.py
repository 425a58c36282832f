from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_ctxdiff._checks import check_positive
from pyg_ctxdiff.graph.grid import check_spacing
from pyg_ctxdiff.models.contour.stack import Stack
from pyg_ctxdiff.models.scribbles.blanks import Blanks
from pyg_ctxdiff.models.scribbles.descent import Descent, Draft, levels_of
from pyg_ctxdiff.models.scribbles.markers import read_strokes
from pyg_ctxdiff.models.scribbles.pyramid import LONGEST, connected_parts, reached
from pyg_ctxdiff.models.scribbles.readout.network import trained
from pyg_ctxdiff.models.scribbles.readout.reading import read_out
from pyg_ctxdiff.models.scribbles.result import ScribbleResult, Work, reusable
from pyg_ctxdiff.models.scribbles.scene import Scene
from pyg_ctxdiff.nn import PoissonPropagation
from pyg_ctxdiff.nn.defaults import VersionedDefaults


class ScribbleSegmentation(VersionedDefaults):
    r"""Segment images or volumes from a few strokes, by label propagation between their pixels.

    A marked pixel keeps its class. First the scores f of every other pixel solve

    .. math:: \sum_j w_{ij} (f_i - f_j) + a (f_i - t_i) = 0.

    The weights w fall with the contrast between neighbours, as in the random walker (Grady, TPAMI
    2006), which is the case a = 0. The target t says which strokes a pixel's colour resembles.
    Then a small trained network, the read-out, weighs this flow against nearness, colour and
    texture, by how well each agrees with the strokes. Its results are probabilities.

    A small copy of the image is decided first, and each larger copy only where that leaves doubt.
    It costs O(N K) time and memory for N pixels and K classes. It has no parameters to train, and
    gives no gradients.

    Paper: https://doi.org/10.1109/TPAMI.2006.233. All but the equation is ours.

    Args:
        appearance: How much the colours count. By default the read-out decides. With a number,
            the flow alone gives the scores: at 0 a class only spreads from its strokes, and at 1
            it also takes the objects of its colour.
        fuse: Use compiled kernels that store no messages. With `False`, `message` is called.

    Shapes:
        - **input:** `image` `[B, C, *size]` with 2 or 3 sizes, and `markers` `[B, *size]`; or a
          `Data` from `transforms.from_image`, and `markers` `[pixels]`. A marker is 0 where a
          pixel is unmarked, and else the number of its class. `spacing` is the distance between
          neighbours along each axis. A pixel is left out where its marker is negative, or where
          `mask`, shaped like the markers, is `False`. It then affects nothing, and may hold NaN.
        - **output:** each pixel's marker value, `[B, *size]` or `[pixels]`. A pixel that is left
          out keeps its negative marker, or else gets 0.

    Example:
        >>> image = torch.tensor([[[[0.1, 0.0, 0.2, 0.9, 1.0, 0.8]]]])
        >>> ScribbleSegmentation()(image, torch.tensor([[[1, 0, 0, 0, 0, 2]]]))
        tensor([[[1, 1, 1, 2, 2, 2]]])
    """

    def __init__(self, *, appearance: float | None = None, fuse: bool = True) -> None:
        super().__init__()
        self._has_open_options = appearance is None
        self.appearance = (
            None if appearance is None else check_positive("appearance", appearance, or_zero=True)
        )
        self.whole = PoissonPropagation(leak=1e-9, tol=1e-3, fuse=fuse)
        self.near_borders = PoissonPropagation(leak=1e-9, tol=1e-2, fuse=fuse)

    def reset_parameters(self) -> None:
        """There are none."""

    def forward(
        self,
        image: Tensor | Data,
        markers: Tensor | np.ndarray,
        *,
        spacing: Sequence[float] | None = None,
        mask: Tensor | np.ndarray | None = None,
    ) -> Tensor:
        return self.solve(image, markers, spacing=spacing, mask=mask).labels

    def predict(self, image: Tensor | Data, markers: Tensor | np.ndarray, **options: Any) -> Tensor:
        """Each pixel's marker value, as a call gives it. The options are those of `solve`."""
        return self.solve(image, markers, **options).labels

    def predict_proba(
        self, image: Tensor | Data, markers: Tensor | np.ndarray, **options: Any
    ) -> Tensor:
        """The `scores` of `solve`: each class's probability, in the order of the marker values."""
        return self.solve(image, markers, **options).scores

    @torch.compiler.disable
    @torch.no_grad()
    def solve(
        self,
        image: Tensor | Data,
        markers: Tensor | np.ndarray,
        *,
        spacing: Sequence[float] | None = None,
        init: ScribbleResult | None = None,
        mask: Tensor | np.ndarray | None = None,
    ) -> ScribbleResult:
        """Like a call, but the result has the scores too.

        `init` is an earlier result for the same images. It saves time after the strokes change.
        """
        images, strokes = read_strokes(image, markers, mask)
        steps = check_spacing(spacing, images.shapes.size(1))
        classes, marks = strokes.classes, strokes.marks
        longest = LONGEST if self.appearance is None else math.inf
        scenes, drafts = reusable(init, images, steps, classes)

        def segment(masks: Tensor, numbers: list[int]) -> Tensor:
            size = images.sizes[numbers[0]]
            kept = None if images.mask is None else images.stack(images.mask[None], numbers)
            if size not in scenes:
                pixels = images.stack(images.pixels, numbers)
                scenes[size] = Scene.of(pixels, Stack(size, steps, kept), longest=longest)
            scores, drafts[size] = self._scores(scenes[size], masks, drafts.get(size))
            if kept is None or self.appearance != 0:
                return scores
            return scores * reached(connected_parts(kept), masks)

        with torch.autocast(marks.device.type, enabled=False):
            scores = images.map(segment, marks.to(images.pixels.dtype), len(classes))
        labels = classes
        if len(classes):
            best, index = scores.max(0)
            labels = classes[index].where(best > 0, strokes.unlabelled)
        scores = scores.unflatten(1, images.layout).transpose(0, 1).to(images.dtype)
        # The copy tells a later call whether the caller has changed the pixels in place.
        work = Work(replace(images, pixels=images.pixels.clone()), steps, scenes, drafts)
        return ScribbleResult(labels.view(images.layout), scores, classes, work)

    def _scores(self, scene: Scene, marks: Tensor, init: Draft | None) -> tuple[Tensor, Draft]:
        """`[B, K, *size]`, for strokes of that shape: 1 where a class is marked."""
        weight, blanks = 1.0 if self.appearance is None else self.appearance, None
        if scene.blank is not None:
            blanks = Blanks(scene.blank, marks, scene.grids[0].parts, by_value=weight > 0)
        levels = levels_of(scene, blanks.scene_marks if blanks else marks)
        descent = Descent(self.whole, self.near_borders, weight)
        draft = descent.draft(levels[-1], init)
        if self.appearance is None:
            network = trained(marks.device, marks.dtype, self.whole.uses_kernels)
            scores = read_out(network, scene, levels, draft)
            scores = descent.snap(levels[0], scores) if len(levels) > 1 else scores
        else:
            scores = descent.finish(levels, draft)
        return blanks.fill(scores) if blanks else scores, draft

    def _apply_defaults(self) -> None:
        if self._has_open_options:
            self.appearance = None if self._defaults > 1 else 1.0

    def __repr__(self) -> str:
        return f"{type(self).__name__}(appearance={self.appearance})"
