"""The classes of blank pixels, whose values say nothing: see `contour.extremes`.

A stroke can claim blanks for its class. The other blanks follow the nearest pixel of the scene.
"""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff._waits import fetch, send
from pyg_ctxdiff.models.contour.extremes import nearest
from pyg_ctxdiff.models.scribbles.pyramid import reached


class Blanks:
    """The blanks of some images, and the strokes on them.

    Args:
        blank: −1 or 1 at blanks below or above the scene, and else 0 `[B, 1, *size]`.
        marks: The strokes `[B, K, *size]`.
        parts: Those of the images' `Grid`.
        by_value: Whether a class also goes where no path leads from its strokes.

    Attributes:
        scene_marks: The strokes that tell of the scene.
    """

    def __init__(self, blank: Tensor, marks: Tensor, parts: Tensor | None, by_value: bool) -> None:
        marked, classes = marks.max(1)
        parts = torch.ones_like(blank) if parts is None else parts
        self._blank, self._markers, solved = fetch(
            blank[:, 0], torch.where(marked > 0, classes + 1, 0), parts[:, 0] > 0
        )
        self._claims = np.stack(list(map(_claims, self._blank, self._markers, solved)))
        self._marks, self._by_value = marks, by_value
        self.scene_marks = self._scene_marks(solved)
        # Blanks may cut a part off from all strokes. Then it is filled in as they are.
        self._solved = solved if by_value else fetch(reached(parts, self.scene_marks)[:, 0])[0]
        self._adrift = solved & ~self._solved

    def fill(self, scores: Tensor) -> Tensor:
        """The scores, with those of the blanks."""
        for row, blank in enumerate(self._blank):
            if blank.any():
                source, by_stroke = (send(a.ravel(), scores.device) for a in self._sources(row))
                own, marks = (values[row].flatten(1)[:, source] for values in (scores, self._marks))
                scores[row] = marks.where(by_stroke, own).view_as(scores[row])
        return scores

    def _scene_marks(self, solved: ndarray) -> Tensor:
        telling = ~self._claims & (self._markers > 0)
        marks = self._marks * send(telling, self._marks.device)[:, None]
        for row in np.flatnonzero(~telling.reshape(len(marks), -1).any(1)):
            # With every stroke on a blank, the pixels nearest to them stand in.
            marked = self._markers[row] > 0
            places = self._markers[row][marked] - 1, nearest(solved[row])[marked]
            marks[row].view(marks.size(1), -1)[tuple(send(p, marks.device) for p in places)] = 1
        return marks

    def _sources(self, row: int) -> tuple[ndarray, ndarray]:
        """The pixel that each takes after, and whether it takes its stroke or else its scores."""
        from scipy import ndimage

        blank, claims, by_stroke = self._blank[row], self._claims[row], self._markers[row] > 0
        source = np.arange(blank.size).reshape(blank.shape)
        free = ((blank != 0) | self._adrift[row]) & ~by_stroke
        source[free] = nearest(self._solved[row])[free]
        groups = blank if self._by_value else ndimage.label(blank)[0]
        for group in np.unique(groups[claims]):
            members = groups == group
            source[members & free] = nearest(members & claims)[members & free]
            by_stroke |= members
        return source, by_stroke


def _claims(blank: ndarray, markers: ndarray, solved: ndarray) -> ndarray:
    """The marks on blanks, but for those of a stroke that merely crosses a narrow one."""
    from scipy import ndimage

    claims, is_blank = ~solved & (markers > 0), blank != 0
    for marker in np.unique(markers[is_blank & (markers > 0)]):
        strokes, count = ndimage.label(markers == marker, np.ones((3,) * blank.ndim))
        shares = ndimage.mean(is_blank, strokes, np.arange(1, count + 1))
        claims |= is_blank & np.append(False, shares > 0.5)[strokes]
    return claims
