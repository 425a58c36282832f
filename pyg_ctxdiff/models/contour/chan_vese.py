import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from pyg_ctxdiff._checks import check_choice, check_count, check_positive, check_size
from pyg_ctxdiff._waits import fetch, send
from pyg_ctxdiff.exceptions import ConvergenceWarning, warn
from pyg_ctxdiff.graph.grid import check_spacing
from pyg_ctxdiff.models.contour.extremes import screen
from pyg_ctxdiff.models.contour.flow import Flow, many_regions, two_regions
from pyg_ctxdiff.models.contour.images import Images, check_images
from pyg_ctxdiff.models.contour.run import Contours, converge, lost_sheets
from pyg_ctxdiff.models.contour.stack import Stack, one_hot
from pyg_ctxdiff.models.contour.start import SHAPES, edge_stopping, enclosed, shape_mask, survey
from pyg_ctxdiff.nn import LevelSetStep
from pyg_ctxdiff.nn.explain import ignore_edge_masks

_EPS = 1e-4  # A sharp H, whose tails would otherwise drown a small object's mean.
_MAX_REGIONS = 64
_FLOATS = (8, 4, 13)  # Held at the peak for each pixel, and for each of its channels and regions.
_MIN_WINDOW = 4
_ACROSS_A_SHEET = 4.0  # The spacing at which its faces cost little.


class ChanVese(Module):
    r"""Split images or volumes into regions, with no training, after Chan and Vese, *Active
    contours without edges* (2001).

    It runs `LevelSetStep` and keeps φ within [−1, 1], as in the convex form of Chan, Esedoglu and
    Nikolova (2006), so that the steps converge. Each image is measured in units of the contrast
    between its regions, so the result does not depend on its dtype, offset or scale. Saturated,
    dead and no-data pixels, whose values lie far from the scene's, do not set that contrast. A step
    costs O(N C K) time and memory. The result is differentiable in the image, which keeps every
    step.

    Of two regions, the inside is where φ > 0. With a start of your own, it is the side that the
    start marks. Otherwise it is the region that covers less of the image's border, or the brighter
    one in a tie. An image with no two regions, such as a constant one, is all outside.

    More regions have a φ each, and a pixel belongs to the one whose φ is largest. They keep the
    numbers that a start gives them, and are otherwise numbered from dark to bright.

    Paper: https://doi.org/10.1109/83.902291. The automatic scale and start are ours, as is the
    treatment of uneven light and of more regions.

    Args:
        num_steps: The most steps to take. It warns if they run out.
        tol: Stop once the contour moves less than this many pixels a step, on average. With 0 it
            takes exactly `num_steps`.
        mu: The weight of the contour's length, for a clean image. It grows with the noise.
        lambda1: The weight of the inside pixels' squared differences from their mean.
        lambda2: The same for the outside. With more regions it must equal `lambda1`.
        geodesic: Make the contour cheaper along the image's edges.
        window: For uneven light, take the regions' means within about this many pixels. Try twice
            the width of the objects. By default the means are those of the whole image.
        num_regions: The number of regions K, from 2 to 64.
        fuse: Use compiled kernels that store no messages. With `False`, `message` is called.

    Shapes:
        - **input:** `image` `[B, C, *size]`, or a `Data` with `x` and `grid_shape`; `init` and
          `mask` `[B, *size]`, or `[pixels]` for a `Data`; `spacing` a number for each axis
        - **output:** φ `[B, *size]`, or `[pixels]` for a `Data`; with more than two regions,
          `[B, K, *size]` or `[pixels, K]`

    Example:
        >>> image = torch.zeros(1, 1, 16, 16)
        >>> image[..., 4:10, 4:10] = 1
        >>> int((ChanVese()(image) > 0).sum())
        36
        >>> image[..., 12:, :] = 3
        >>> ChanVese(num_regions=3).predict(image).flatten().bincount()
        tensor([156,  36,  64])
    """

    def __init__(
        self,
        *,
        num_steps: int = 1000,
        tol: float = 2e-3,
        mu: float = 0.3,
        lambda1: float = 1.0,
        lambda2: float = 1.0,
        geodesic: bool = False,
        window: float | None = None,
        num_regions: int = 2,
        fuse: bool = True,
    ) -> None:
        super().__init__()
        self.num_steps = check_count("num_steps", num_steps, minimum=0)
        self.tol = check_positive("tol", tol, or_zero=True)
        self.mu = check_positive("mu", mu, or_zero=True)
        self.lambda1 = check_positive("lambda1", lambda1)
        self.lambda2 = check_positive("lambda2", lambda2)
        self.geodesic = geodesic
        self.window = None if window is None else check_positive("window", window)
        self.num_regions = check_count("num_regions", num_regions, minimum=2)
        if self.window is not None and self.window < _MIN_WINDOW:
            raise ValueError(f"'window' must be at least {_MIN_WINDOW} pixels (got {window})")
        if num_regions > _MAX_REGIONS:
            raise ValueError(f"'num_regions' must be at most {_MAX_REGIONS} (got {num_regions})")
        if num_regions > 2 and lambda1 != lambda2:
            raise ValueError("'lambda1' and 'lambda2' must be equal with more than two regions")
        self.step = LevelSetStep(step_size=3 * math.pi / _EPS, eps=_EPS, eta=0.2, fuse=fuse)
        ignore_edge_masks(self.step)

    def reset_parameters(self) -> None:
        """There are none."""

    @torch.compiler.disable
    def forward(
        self,
        image: Tensor | Data,
        init: Tensor | str | None = None,
        mask: Tensor | None = None,
        spacing: Sequence[float] | None = None,
    ) -> Tensor:
        """Return φ.

        Args:
            image: The images.
            init: The start, by default from thresholds of the smoothed image. For two regions it
                is a mask whose positive values are inside, or `"ball"`, `"box"` or
                `"checkerboard"`. For more it gives each pixel's region.
            mask: `True` at the pixels to work on. The others may hold NaN. They affect nothing,
                and their φ is −1.
            spacing: The distance between neighbours along each axis. Only the ratios matter, and
                `window` counts pixels along the finest axis.
        """
        images = check_images(image, mask)
        phi = self._solve(images, init, spacing)
        if self.num_regions == 2:
            return images.write(phi[0])
        return phi.unflatten(1, images.layout).movedim(0, 1).to(images.dtype)

    @torch.compiler.disable
    @torch.no_grad()
    def predict(
        self,
        image: Tensor | Data,
        init: Tensor | str | None = None,
        mask: Tensor | None = None,
        spacing: Sequence[float] | None = None,
    ) -> Tensor:
        """Each pixel's region, from 0 to K − 1, as `[B, *size]` or `[pixels]`.

        The arguments are those of `forward`. Of two regions, 1 is the inside. Pixels outside the
        `mask` get 0.
        """
        images = check_images(image, mask)
        phi = self._solve(images, init, spacing)
        labels = (phi[0] > 0).long() if self.num_regions == 2 else phi.max(0).indices
        return labels.view(images.layout)

    def _solve(self, images: Images, init: Any, spacing: Any) -> Tensor:
        """Each φ, as `[1, N]` or `[K, N]`. The images of each size run together."""
        steps = check_spacing(spacing, images.shapes.size(1))
        if self.num_regions > 2:
            cause = f"'num_regions' is {self.num_regions} for {images.pixels.size(1):,} pixels"
            check_size(cause, images.peak_bytes(*_FLOATS, self.num_regions))
        start = _check_start(init, images, self.num_regions)
        moving: list[int] = []

        def solve(pixels: Tensor, numbers: list[int]) -> Tensor:
            mask = None if images.mask is None else images.stack(images.mask[None], numbers)
            stack = Stack(pixels.shape[2:], steps, mask)
            own = start
            if isinstance(start, Tensor):
                own = _check_contours(images.stack(start[None], numbers), stack, numbers)
            pixels, stack, _ = screen(pixels, stack, self.num_regions)
            phi, unsettled = self._evolve(pixels, stack, own, spacing is None)
            moving.extend(compress(numbers, unsettled.tolist()))
            return phi

        phi = images.map(solve, images.pixels, 1 if self.num_regions == 2 else self.num_regions)
        if moving and self.tol and self.num_steps:
            message = "The contours of the images {} still move; raise 'num_steps' or 'tol'"
            warn(message.format(sorted(moving)), ConvergenceWarning)
        return phi

    def _evolve(
        self, image: Tensor, stack: Stack, start: Tensor | str | None, may_be_thick: bool = False
    ) -> tuple[Tensor, ndarray]:
        """A stack's φ, and which images still move."""
        contours, symmetric = self._pose(image, stack, start), self.lambda1 == self.lambda2
        phi, unsettled = converge(contours, self._flow, self.num_steps, self.tol, symmetric)
        if self.num_regions > 2 and start is None:
            order = _brightness(phi, contours.image, stack).argsort(dim=1, stable=True)
            phi = phi.take_along_dim(order, dim=1)
        elif may_be_thick and self.tol:
            across = fetch(lost_sheets(phi, contours.guess, stack))[0]
            for axis in np.unique(across[across >= 0]):
                rows = send((across == axis).nonzero()[0], phi.device)
                spacing = (_ACROSS_A_SHEET if a == axis else 1.0 for a in range(len(stack.size)))
                thick = replace(stack[rows], spacing=tuple(spacing))
                found, unsettled[across == axis] = self._evolve(image[rows], thick, start)
                phi = phi.index_copy(0, rows, found)
        return phi, unsettled

    def _pose(self, image: Tensor, stack: Stack, start: Tensor | str | None) -> Contours:
        image, noise, labels = survey(image, stack, self.num_regions, self.window)
        mu = self.mu * (1 + 3 * noise * (1 + noise))
        mu = mu * edge_stopping(image, noise, stack) if self.geodesic else mu

        guess = torch.zeros_like(labels, dtype=torch.bool)
        if self.num_regions > 2:
            own = start if isinstance(start, Tensor) else labels
            inside = stack.keep(one_hot(own, self.num_regions))
        elif isinstance(start, Tensor):
            inside = stack.keep(start > 0)
        else:
            inside = guess = enclosed(labels > 0, stack)
        guessed = guess.flatten(1).any(1).view_as(stack.count(guess))
        if isinstance(start, str):
            inside = shape_mask(start, guess, stack) & guessed

        phi = 2 * inside.to(image.dtype) - 1
        from_shape = guessed & isinstance(start, str)
        return Contours(stack, image, mu.expand_as(phi), phi, guess, from_shape)

    def _flow(self, contours: Contours) -> Flow:
        terms = self.step, contours.image, contours.mu, contours.stack
        if self.num_regions == 2:
            return two_regions(*terms, (self.lambda1, self.lambda2))
        return many_regions(*terms, self.lambda1)

    def __repr__(self) -> str:
        options = f"mu={self.mu:g}, geodesic={self.geodesic}"
        options += f", window={self.window:g}" if self.window else ""
        options += f", num_regions={self.num_regions}" if self.num_regions > 2 else ""
        return f"{type(self).__name__}({options})"


@torch.no_grad()
def _brightness(phi: Tensor, image: Tensor, stack: Stack) -> Tensor:
    """Each region's mean over its pixels and channels `[B, K, ...]`, or infinity if it is empty."""
    greys, present = stack.means(image.mean(1, keepdim=True), phi == phi.amax(1, keepdim=True))
    return torch.cat(list(greys.where(present, math.inf)), dim=1)


def _check_start(init: Any, images: Images, num_regions: int) -> Tensor | str | None:
    """The name of a shape, or each pixel's region."""
    if init is None:
        return None
    if isinstance(init, str):
        if num_regions > 2:
            raise ValueError(
                f"'init' must give each pixel's region, of {num_regions} (got {init!r})"
            )
        return check_choice("init", init, SHAPES)
    labels = images.read("init", init)
    if num_regions == 2:
        return (labels > 0).to(labels.dtype)
    if ((labels < 0) | (labels >= num_regions) | (labels != labels.round())).any():
        raise ValueError(f"'init' must hold whole numbers from 0 to {num_regions - 1}")
    return labels


def _check_contours(labels: Tensor, stack: Stack, numbers: list[int]) -> Tensor:
    if len(rows := (stack.min(labels) == stack.max(labels)).flatten().nonzero()):
        raise ValueError(f"'init' has no contour in image {numbers[rows[0]]}: it is all one region")
    return labels
