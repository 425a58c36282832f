"""Images of one size, with all that does not depend on the strokes."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pyg_ctxdiff.models.contour.extremes import screen
from pyg_ctxdiff.models.contour.stack import Stack
from pyg_ctxdiff.models.scribbles.features import features, plain_features, tidied
from pyg_ctxdiff.models.scribbles.palette import Palette
from pyg_ctxdiff.models.scribbles.pyramid import Grid, plan
from pyg_ctxdiff.models.scribbles.readout.view import View


@dataclass(frozen=True)
class Scene:
    """The lists run from the full size down. `blank` is that of `screen`."""

    grids: list[Grid]
    features: list[Tensor]
    plain: Tensor
    palette: Palette
    blank: Tensor | None

    @staticmethod
    def of(image: Tensor, stack: Stack, **limits: Any) -> "Scene":
        """The `limits` are those of `plan`."""
        image, stack, blank = screen(image, stack, marked=True)
        image, grids = tidied(image, stack), plan(stack, **limits)
        levels = features(image, grids)
        return Scene(grids, levels, plain_features(image, grids), Palette(levels[0], stack), blank)

    def of_image(self, row: int) -> tuple[list[Grid], list[Tensor], View]:
        grids, levels = [g.of_image(row) for g in self.grids], [x[row, None] for x in self.features]
        shades = self.palette.index[row].view(1, 1, *grids[0].size)
        return grids, levels, View.of(grids, levels, self.plain[row, None], shades)
