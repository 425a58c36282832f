"""What a segmentation from strokes found."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_ctxdiff.models.contour.images import Images
from pyg_ctxdiff.models.scribbles.descent import Draft
from pyg_ctxdiff.models.scribbles.scene import Scene


@dataclass(frozen=True)
class Work:
    """What a later call on the same images builds on. Scenes and drafts are kept by image size."""

    images: Images
    spacing: tuple[float, ...]
    scenes: dict[tuple[int, ...], Scene]
    drafts: dict[tuple[int, ...], Draft]


@dataclass(frozen=True, eq=False, repr=False)
class ScribbleResult:
    """What `ScribbleSegmentation.solve` returns. Pass it to the next call as `init`.

    Attributes:
        labels: Each pixel's marker value, `[B, *size]`, or `[pixels]` for a `Data`.
        scores: `[B, K, *size]`, or `[pixels, K]` for a `Data`. A pixel's scores sum to 1, or
            are all 0 if it has no class. They are probabilities, unless `appearance` is set.
        classes: The marker value that each of the K scores stands for, in rising order.
    """

    labels: Tensor
    scores: Tensor
    classes: Tensor
    _work: Work

    def __repr__(self) -> str:
        return f"ScribbleResult(size={list(self.labels.shape)}, classes={self.classes.tolist()})"


def reusable(
    init: object, images: Images, spacing: tuple[float, ...], classes: Tensor
) -> tuple[dict[tuple[int, ...], Scene], dict[tuple[int, ...], Draft]]:
    """The scenes of the result `init`, and its drafts if it has the same classes.

    Neither serves once other pixels are left out.
    """
    if init is None:
        return {}, {}
    if not isinstance(init, ScribbleResult):
        raise TypeError(f"'init' must be a result of solve (got {type(init).__name__})")
    old, new = init._work.images.pixels, images.pixels
    alike = (init._work.images.sizes, old.device, old.dtype) == (
        images.sizes,
        new.device,
        new.dtype,
    )
    if not (alike and init._work.spacing == spacing and _agree(init._work.images, images)):
        raise ValueError("'init' is a result for other images, or for another 'spacing'")
    if not torch.equal(_kept(init._work.images), _kept(images)):
        return {}, {}
    same = torch.equal(init.classes, classes)
    return dict(init._work.scenes), dict(init._work.drafts) if same else {}


def _kept(images: Images) -> Tensor:
    everywhere = torch.ones_like(images.pixels[0], dtype=torch.bool)
    return everywhere if images.mask is None else images.mask


def _agree(old: Images, new: Images) -> bool:
    """Whether they are equal at the pixels that both work on."""
    if old.pixels.shape != new.pixels.shape:
        return False
    return bool(((old.pixels == new.pixels) | ~(_kept(old) & _kept(new))).all())
