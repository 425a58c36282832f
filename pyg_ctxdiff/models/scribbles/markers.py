"""The strokes, as the caller gives them."""

import math
from typing import Any

import torch
from torch import Tensor

from pyg_ctxdiff._checks import require_range
from pyg_ctxdiff.exceptions import InputWarning, warn
from pyg_ctxdiff.models.contour.images import Images

_MOST_SCORES = 1 << 30


def read_markers(markers: Any, images: Images) -> tuple[Tensor, Tensor]:
    """The marker values `[K]` in rising order, and a mask of each one's pixels `[K, N]`."""
    markers = images.check("markers", markers).flatten()
    values = markers.long()
    if markers.is_floating_point() and (markers != values).any():
        raise ValueError("'markers' must hold whole numbers: 0, or the number of a class")
    require_range(values, 0, "'markers' has a negative value; an unmarked pixel is 0")

    pixels = values.nonzero()[:, 0]
    classes, index = values[pixels].unique(return_inverse=True)
    if len(classes) * len(values) > _MOST_SCORES:
        raise ValueError(
            f"'markers' has {len(classes)} classes for {len(values)} pixels, which makes more "
            f"than {_MOST_SCORES} scores; use fewer classes, or fewer pixels a call"
        )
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
    return classes, values == classes[:, None]
