"""The strokes, as the caller gives them."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pyg_ctxdiff._checks import check_size, require_range
from pyg_ctxdiff.exceptions import InputWarning, warn
from pyg_ctxdiff.models.contour.images import Images, read_images
from pyg_ctxdiff.models.scribbles.pyramid import SMALLEST

# The floats that a call holds at its peak for each pixel, and for each of its channels and classes,
# by the number of axes. They are measured on noisy images, where most pixels are solved again.
_FLOATS = {2: (4, 4, 12), 3: (4, 4, 20)}
_READ_OUT = 80  # And for each class and pixel of one image's smallest copy.


@dataclass(frozen=True)
class Strokes:
    """Checked markers.

    Attributes:
        classes: The marker values `[K]`, in rising order.
        marks: A mask of each one's pixels `[K, N]`.
        unlabelled: The label of each pixel `[N]` if it gets no class: its negative marker, or 0.
    """

    classes: Tensor
    marks: Tensor
    unlabelled: Tensor


def read_strokes(image: Any, markers: Any, mask: Any) -> tuple[Images, Strokes]:
    """The images, without the pixels that a mask or a negative marker leaves out, and strokes."""
    images = read_images(image)
    markers = images.check("markers", markers).flatten()
    kept = None if mask is None else images.read("mask", mask) != 0
    values = markers.long()
    if markers.is_floating_point():
        whole = markers == values
        if not (whole if kept is None else whole | ~kept).all():
            raise ValueError("'markers' must hold whole numbers: 0, or the number of a class")
        values = values.where(whole, 0)
    unlabelled = values.clamp(max=0)
    kept = values >= 0 if kept is None else kept & (values >= 0)
    where = "at a pixel that neither 'mask' nor a negative marker leaves out"
    images = images.within(None if kept.all() else kept, where)
    values = values * kept

    pixels = values.nonzero()[:, 0]
    classes, index = values[pixels].unique(return_inverse=True)
    cause = f"'markers' has {len(classes)} classes for {len(values):,} pixels"
    num_axes, largest = images.shapes.size(1), max(map(math.prod, images.sizes), default=0)
    smallest = _READ_OUT * len(classes) * min(largest, SMALLEST[num_axes]) * images.pixels.itemsize
    check_size(cause, images.peak_bytes(*_FLOATS[num_axes], len(classes)) + smallest)
    stops = pixels.new_tensor([math.prod(size) for size in images.sizes]).cumsum(0)
    present = pixels.new_zeros(len(stops), len(classes))
    present[torch.searchsorted(stops, pixels, right=True), index] = 1
    counts = require_range(present.sum(1), 1, "'markers' marks no pixel of image {}")
    if (counts == 1).any():
        warn(
            f"'markers' has one class in image {int(counts.argmin())}, so every pixel gets it; "
            "0 means unmarked, so mark the background with a number too",
            InputWarning,
        )
    return images, Strokes(classes, values == classes[:, None], unlabelled)
