"""An image's channels in units that need no tuning, and the contrast between neighbours."""

import torch
from torch import Tensor

from pyg_ctxdiff import ops
from pyg_ctxdiff._devices import on_host_if_limited
from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.models.contour.extremes import screen
from pyg_ctxdiff.models.contour.levels import clip
from pyg_ctxdiff.models.contour.stack import Stack
from pyg_ctxdiff.models.scribbles.pyramid import Grid, copies, plan
from pyg_ctxdiff.nn.diffusion.metric.linalg import eigh

_MOST_CHANNELS = 8
_RIDGE = 0.002  # Of the largest variance, for three channels. Many channels are hardly whitened.
_CONSTANT = 1e-5  # Of the largest variance. Less may be rounding.
_WIDTH = 0.5  # In typical differences.
_FLOOR = 1e-5  # No edge closes altogether, so the strokes reach every pixel.


def tidied(image: Tensor, stack: Stack) -> Tensor:
    """What `features` and `plain_features` take."""
    return centred(clip(image, stack), stack)


def features(image: Tensor, grids: list[Grid]) -> list[Tensor]:
    """The pixels on each level, in units in which neighbours differ by 1 on average.

    A photograph varies most in brightness, which says least about its objects. So the channels
    are mixed until neighbours differ as much in every direction of colour.
    """
    mixing = _whitening(copies(image, grids)[-1], grids[-1].stack)
    levels = copies((mixing @ image.flatten(2)).unflatten(2, grids[0].size), grids)
    return [
        divided(level, _mean_squared_difference(level, grid.stack).sqrt())
        for level, grid in zip(levels, grids, strict=True)
    ]


def plain_features(image: Tensor, grids: list[Grid]) -> Tensor:
    """Those of the smallest level with unmixed channels, so that brightness keeps its weight."""
    small, stack = copies(image, grids)[-1], grids[-1].stack
    small = divided(small, channel_variances(small, stack).sqrt())
    return divided(small, _mean_squared_difference(small, stack).sqrt())


def contrast(sqdist: Tensor) -> Tensor:
    """The weight of an edge, from the squared distance between the `features` at its ends."""
    return (1 + sqdist / (3 * _WIDTH**2)).reciprocal_().pow_(3).add_(_FLOOR)


@torch.no_grad()
def edge_contrast(image: Tensor, edge_index: Tensor) -> Tensor:
    """The `contrast` of edges between the pixels of one image `[C, *size]`."""
    stack = Stack(tuple(image.shape[1:]), (1.0,) * (image.dim() - 1))
    with torch.autocast(image.device.type, enabled=False):
        image, stack, _ = screen(image[None], stack, marked=True)
        rows = features(tidied(image, stack), plan(stack))[0][0].flatten(1).T.contiguous()
    weights = contrast(ops.edge_sqdist(rows, rows, prepare(edge_index, len(rows))))
    if stack.mask is None:
        return weights
    return weights.where(torch.eq(*stack.mask.flatten()[edge_index]), _FLOOR)


def centred(values: Tensor, stack: Stack) -> Tensor:
    """The values less each channel's mean, and 0 outside the mask."""
    return stack.keep(values - stack.sum(values) / stack.count(values))


def channel_variances(values: Tensor, stack: Stack) -> Tensor:
    """That of each channel `[B, C]`."""
    return (stack.sum(centred(values, stack).square_()) / stack.count(values)).flatten(1)


def divided(values: Tensor, unit: Tensor) -> Tensor:
    """Divide by a unit `[B]` or `[B, C]`. Where that is 0, the values are taken for 0."""
    inverse = unit.reciprocal().where(unit > torch.finfo(unit.dtype).tiny ** 0.5, 0)
    return values * inverse.view(*unit.shape, *(1,) * (values.dim() - unit.dim()))


def rank(variances: Tensor) -> Tensor:
    """How many of the directions `[B, C]` vary, as `[B, 1]`. A constant alpha channel does not."""
    return (variances > _CONSTANT * variances.amax(1, keepdim=True)).sum(1, keepdim=True)


@on_host_if_limited
def _whitening(image: Tensor, stack: Stack) -> Tensor:
    """The matrices `[B, at most 8, C]` that mix the channels."""
    rows = image.flatten(2)
    spread = channel_variances(image, stack).sqrt()
    standard = divided(rows, spread)
    variances, principal = eigh(standard @ standard.mT)
    mixing, channels = divided(principal[..., -_MOST_CHANNELS:], spread).mT, rank(variances)
    image = (mixing @ rows).unflatten(2, image.shape[2:])
    steps = torch.cat([step.flatten(2) for step in _steps(image, stack)], dim=2)
    variances, directions = eigh(steps @ steps.mT)
    ridge = _RIDGE / 3**2 * variances[:, -1:] * channels**2
    return divided(directions.mT, (variances + ridge).sqrt()) @ mixing


def _mean_squared_difference(image: Tensor, stack: Stack) -> Tensor:
    squares = torch.stack([step.square_().flatten(1).sum(1) for step in _steps(image, stack)])
    pairs = torch.stack([stack.pairs(axis).count(image).flatten() for axis in stack.axes()])
    return squares.sum(0) / pairs.sum(0).clamp(min=1)


def _steps(image: Tensor, stack: Stack) -> list[Tensor]:
    return [stack.pairs(axis).keep(image.diff(dim=axis)) for axis in stack.axes()]
