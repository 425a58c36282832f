"""Tangent frames by local PCA, on dense blocks of nodes with about as many neighbours."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_ctxdiff._devices import on_host_if_limited
from pyg_ctxdiff._waits import fetch, send
from pyg_ctxdiff.nn.diffusion.metric.linalg import eigh, orthonormal
from pyg_ctxdiff.ops.steps import steps_per_check

_BLOCK = 1 << 22  # The most numbers in a temporary, unless a single node needs more.
_MOST_NODES = 1 << 14  # It bounds the batch of each linear solve in the fit.


class Patches(NamedTuple):
    """The neighbourhoods of n nodes, each padded to K entries.

    Attributes:
        nodes: The nodes `[n]`.
        edges: Each entry's edge `[n, K]`. Padding has the number E.
        frames: Orthonormal columns U `[n, F, dim]`, by falling variance.
        directions: Uᵀr / ‖r‖ for each entry's offset r, and zeros where r = 0: `[n, dim, K]`.
        distinct: Whether r ≠ 0 `[n, K]`.
    """

    nodes: Tensor
    edges: Tensor
    frames: Tensor
    directions: Tensor
    distinct: Tensor


@on_host_if_limited
def tangent_patches(pos: Tensor, lists: tuple[Tensor, Tensor, Tensor], dim: int) -> list[Patches]:
    ptr, col, edge = (part.long() for part in lists)
    col, edge = (torch.nn.functional.pad(part, (0, 1), value=len(part)) for part in (col, edge))
    degree, blocks = ptr.diff(), []
    for nodes, width in _blocks(degree, dim, max(pos.size(1), dim**2)):
        slot = torch.arange(width, device=pos.device)
        real = slot < degree[nodes, None]
        entry = torch.where(real, ptr[nodes, None] + slot, -1)
        offset = pos[torch.where(real, col[entry], nodes[:, None])] - pos[nodes, None]
        largest = offset.flatten(1).abs().amax(1)[:, None, None]
        offset /= torch.where(largest > 0, largest, 1)  # So that no square leaves the float range.

        # The first padding entry, whose offset is 0, stands for the node itself.
        mean = offset.sum(1, keepdim=True) / (degree[nodes, None, None] + 1)
        frames = _principal_axes((offset - mean) * (slot <= degree[nodes, None])[..., None], dim)
        length = torch.linalg.vector_norm(offset, dim=2)
        directions = frames.mT @ offset.mT / torch.where(length > 0, length, 1)[:, None]
        blocks.append(Patches(nodes, edge[entry], frames, directions, length > 0))
    return blocks


def _blocks(degree: Tensor, dim: int, channels: int) -> Iterator[tuple[Tensor, int]]:
    """Yield nodes, and a width above their degrees. Widths grow by a third, to bound padding."""
    (counts,), width, below = fetch(degree), max(dim, 4), 0
    most, spare = counts.max(initial=-1), 0 if steps_per_check(degree) == 1 else _BLOCK // channels
    while below <= most:
        # On a device, a block's launches cost more than a good deal of padding.
        while width <= most and np.maximum(width - counts[counts >= below], 0).sum() < spare:
            width += width // 3
        nodes = send(np.flatnonzero((counts >= below) & (counts < width)), degree.device)
        size = min(max(_BLOCK // (width * channels + dim**4), 1), _MOST_NODES)
        yield from ((part, width) for part in nodes.split(size) if len(part))
        below, width = width, width + width // 3


def _principal_axes(centred: Tensor, dim: int) -> Tensor:
    """The leading eigenvectors of XᵀX, found through X Xᵀ where that is the smaller matrix."""
    if centred.size(2) <= centred.size(1):
        return eigh(centred.mT @ centred)[1][..., -dim:].flip(2)
    mixtures = eigh(centred @ centred.mT)[1][..., -dim:].flip(2)
    return orthonormal(centred.mT @ mixtures)
