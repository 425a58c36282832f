"""An image's channels in units that need no tuning, and the contrast between neighbours."""

import torch
from torch import Tensor

from pyg_ctxdiff import ops
from pyg_ctxdiff._devices import on_host_if_limited
from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.models.contour.levels import clip
from pyg_ctxdiff.models.contour.stack import Stack
from pyg_ctxdiff.models.scribbles.pyramid import Grid, copies, plan

_MOST_CHANNELS = 8
_RIDGE = 0.002  # Of the largest variance, for three channels. Many channels are hardly whitened.
_CONSTANT = 1e-5  # Of the largest variance. Less may be rounding.
_WIDTH = 0.5  # In typical differences.
_FLOOR = 1e-5  # No edge closes altogether, so the strokes reach every pixel.


def features(image: Tensor, grids: list[Grid]) -> list[Tensor]:
    """The pixels on each level, in units in which neighbours differ by 1 on average.

    A photograph varies most in brightness, which says least about its objects. So the channels
    are mixed until neighbours differ as much in every direction of colour.
    """
    image = clip(image, Stack(grids[0].size, grids[0].spacing))
    image -= image.flatten(2).mean(2).view(*image.shape[:2], *(1 for _ in grids[0].size))
    mixing = _whitening(copies(image, grids)[-1])
    levels = copies((mixing @ image.flatten(2)).unflatten(2, grids[0].size), grids)
    return [divided(level, _mean_squared_difference(level).sqrt()) for level in levels]


def contrast(sqdist: Tensor) -> Tensor:
    """The weight of an edge, from the squared distance between the `features` at its ends."""
    return (1 + sqdist / (3 * _WIDTH**2)).reciprocal_().pow_(3).add_(_FLOOR)


@torch.no_grad()
def edge_contrast(image: Tensor, edge_index: Tensor) -> Tensor:
    """The `contrast` of edges between the pixels of one image `[C, *size]`."""
    grids = plan(tuple(image.shape[1:]), (1.0,) * (image.dim() - 1))
    with torch.autocast(image.device.type, enabled=False):
        rows = features(image[None], grids)[0][0].flatten(1).T.contiguous()
    return contrast(ops.edge_sqdist(rows, rows, prepare(edge_index, len(rows))))


def divided(values: Tensor, unit: Tensor) -> Tensor:
    """Divide by a unit `[B]` or `[B, C]`. Where that is 0, the values are taken for 0."""
    inverse = unit.reciprocal().where(unit > torch.finfo(unit.dtype).tiny ** 0.5, 0)
    return values * inverse.view(*unit.shape, *(1,) * (values.dim() - unit.dim()))


def rank(variances: Tensor) -> Tensor:
    """How many of the directions `[B, C]` vary, as `[B, 1]`. A constant alpha channel does not."""
    return (variances > _CONSTANT * variances.amax(1, keepdim=True)).sum(1, keepdim=True)


@on_host_if_limited
def _whitening(image: Tensor) -> Tensor:
    """The matrices `[B, at most 8, C]` that mix the channels."""
    rows = image.flatten(2)
    spread = rows.std(2, correction=0)
    standard = divided(rows, spread)
    variances, principal = torch.linalg.eigh(standard @ standard.mT)
    mixing, channels = divided(principal[..., -_MOST_CHANNELS:], spread).mT, rank(variances)
    image = (mixing @ rows).unflatten(2, image.shape[2:])
    steps = torch.cat([image.diff(dim=axis).flatten(2) for axis in range(2, image.dim())], dim=2)
    variances, directions = torch.linalg.eigh(steps @ steps.mT)
    ridge = _RIDGE / 3**2 * variances[:, -1:] * channels**2
    return divided(directions.mT, (variances + ridge).sqrt()) @ mixing


def _mean_squared_difference(image: Tensor) -> Tensor:
    steps = [image.diff(dim=axis).flatten(1) for axis in range(2, image.dim())]
    pairs = sum(step.size(1) for step in steps) // image.size(1)
    return torch.stack([step.square_().sum(1) for step in steps]).sum(0) / max(pairs, 1)
