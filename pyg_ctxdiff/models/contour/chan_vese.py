import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from pyg_ctxdiff._checks import check_choice, check_count, check_positive
from pyg_ctxdiff.exceptions import ConvergenceWarning, warn
from pyg_ctxdiff.models.contour.images import Images, check_images
from pyg_ctxdiff.models.contour.start import SHAPES, edge_stopping, opposes, shape_mask, survey
from pyg_ctxdiff.nn import LevelSetStep
from pyg_ctxdiff.nn.explain import ignore_edge_masks
from pyg_ctxdiff.nn.level_set.domain import grid_domain
from pyg_ctxdiff.nn.level_set.regions import Regions
from pyg_ctxdiff.nn.numerics import bound
from pyg_ctxdiff.ops.steps import Scheme, clamped_steps

_EPS = 1e-4  # A sharp H, whose tails would otherwise drown a small object's mean.
_STEPS_PER_CHECK = 5


class _Problem(NamedTuple):
    """One image `[C, *size]`, its μ `[*size]` and its φ `[*size]`.

    A shape says nothing of which region is inside, so a start from one keeps a `guess` of that.
    """

    image: Tensor
    mu: Tensor
    phi: Tensor
    guess: Tensor | None


class ChanVese(Module):
    r"""Split images or volumes into two regions, with no training, after Chan and Vese, *Active
    contours without edges* (2001).

    It runs `LevelSetStep` and keeps φ within [−1, 1], as in the convex form of Chan, Esedoglu and
    Nikolova (2006), so that the steps converge. Each image is measured in units of the contrast
    between its regions, so the result does not depend on its dtype, offset or scale. A step costs
    O(N C) time and memory. The result is differentiable in the image, which keeps every step.

    Inside is where φ > 0. With a mask as the start, it is the side that the mask marks. Otherwise
    it is the region that covers less of the image's border, or the brighter one in a tie. An image
    with no two regions, such as a constant one, is all outside.

    Args:
        num_steps: The most steps to take. It warns if they run out.
        tol: Stop once the contour moves less than this many pixels a step, on average. With 0 it
            takes exactly `num_steps`.
        mu: The weight of the contour's length, for a clean image. It grows with the noise.
        lambda1: The weight of the inside's misfit.
        lambda2: The weight of the outside's misfit.
        geodesic: Make the contour cheaper along the image's edges.
        fuse: Use the fused kernels, not `message`.

    Shapes:
        - **input:** `image` `[B, C, *size]`, or a `Data` with `x` and `grid_shape`; `init` a mask
          shaped like the output whose positive values are inside, or `"ball"`, `"box"` or
          `"checkerboard"`, or by default the best threshold of the smoothed image
        - **output:** φ `[B, *size]`, or `[pixels]` for a `Data`

    Example:
        >>> image = torch.zeros(1, 1, 16, 16)
        >>> image[..., 4:10, 4:10] = 1
        >>> int((ChanVese()(image) > 0).sum())
        36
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
        fuse: bool = True,
    ) -> None:
        super().__init__()
        self.num_steps = check_count("num_steps", num_steps, minimum=0)
        self.tol = check_positive("tol", tol, or_zero=True)
        self.mu = check_positive("mu", mu, or_zero=True)
        self.lambda1 = check_positive("lambda1", lambda1)
        self.lambda2 = check_positive("lambda2", lambda2)
        self.geodesic = geodesic
        self.step = LevelSetStep(step_size=3 * math.pi / _EPS, eps=_EPS, eta=0.2, fuse=fuse)
        ignore_edge_masks(self.step)

    def reset_parameters(self) -> None:
        """There are none."""

    @torch.compiler.disable
    def forward(self, image: Tensor | Data, init: Tensor | str | None = None) -> Tensor:
        images = check_images(image)
        starts = _check_starts(init, images)
        problems = list(map(self._pose, images.split(images.pixels), starts))
        moving, steps_left = list(range(len(problems))), self.num_steps
        while moving and steps_left:
            taken, phis, settled = self._run([problems[k] for k in moving], steps_left)
            steps_left -= taken
            for k, phi, done in zip(moving.copy(), phis, settled, strict=True):
                problems[k] = problems[k]._replace(phi=phi)
                if done or not steps_left:
                    problems[k], done = self._finish(problems[k], done)
                if done:
                    moving.remove(k)
        if moving and self.tol and self.num_steps:
            message = f"The contours of the images {moving} still move; raise 'num_steps' or 'tol'"
            warn(message, ConvergenceWarning)
        return images.write(torch.cat([images.pixels[0, :0], *(p.phi.flatten() for p in problems)]))

    def _pose(self, image: Tensor, start: Tensor | str | None) -> _Problem:
        image, noise, inside = survey(image)
        guess = inside if isinstance(start, str) else None
        if start is not None and (guess is None or guess.any()):
            inside = shape_mask(start, inside) if isinstance(start, str) else start
        mu = self.mu * (1 + 3 * noise * (1 + noise))
        mu = mu * edge_stopping(image, noise) if self.geodesic else mu.expand(inside.shape)
        return _Problem(image, mu, 2 * inside.to(image.dtype) - 1, guess)

    def _finish(self, problem: _Problem, settled: bool) -> tuple[_Problem, bool]:
        """Put right what a start from a shape got wrong. Return whether it is still settled."""
        phi, guess = problem.phi, problem.guess
        if guess is None or not guess.any():
            return problem, settled
        if settled and (phi > 0).all() == (phi > 0).any():
            return problem._replace(phi=2 * guess.to(phi.dtype) - 1, guess=None), False
        if opposes(phi > 0, guess):
            return problem._replace(phi=-phi), settled and self.lambda1 == self.lambda2
        return problem, settled

    def _run(self, problems: list[_Problem], limit: int) -> tuple[int, list[Tensor], list[bool]]:
        """Step together until one settles. Return the steps taken, each φ, and which settled."""
        advance, phis = self._stepper(problems), [problem.phi for problem in problems]
        taken, settled = 0, [False]
        while taken < limit and not any(settled):
            count = min(_STEPS_PER_CHECK, limit - taken)
            before, phis, taken = phis, advance(phis, count), taken + count
            checks = map(partial(_settled, tol=self.tol * count), before, phis)
            settled = torch.stack(list(checks)).tolist()
        return taken, phis, settled

    def _stepper(self, problems: list[_Problem]) -> Callable[[list[Tensor], int], list[Tensor]]:
        """A function that takes so many steps from each image's φ."""
        first, step = problems[0].image, self.step
        lambdas = first.new_tensor([self.lambda1, self.lambda2])
        if step.uses_kernels and (kernel := clamped_steps(first)):
            scheme = Scheme(step.step_size, step.eps, step.eta, step.length == "gradient")
            fixed = [(p.mu.contiguous(), p.image, lambdas, scheme) for p in problems]
            return lambda phis, count: [
                kernel(phi, *rest, count) for phi, rest in zip(phis, fixed, strict=True)
            ]

        sizes = [problem.phi.shape for problem in problems]
        mu = torch.cat([problem.mu.flatten() for problem in problems])
        domain = grid_domain(torch.tensor(sizes, device="cpu"), mu, step.uses_kernels)
        regions = Regions(domain, torch.cat([p.image.flatten(1) for p in problems], 1), *lambdas)

        def advance(phis: list[Tensor], count: int) -> list[Tensor]:
            phi = torch.cat([phi.flatten() for phi in phis])
            for _ in range(count):
                phi = bound(step._advance(phi, mu, regions), -1, 1)
            return list(map(Tensor.view, phi.split([size.numel() for size in sizes]), sizes))

        return advance

    def __repr__(self) -> str:
        return f"{type(self).__name__}(mu={self.mu:g}, geodesic={self.geodesic})"


@torch.no_grad()
def _settled(before: Tensor, phi: Tensor, tol: float) -> Tensor:
    """Whether a contour has vanished, or moved at most `tol` pixels on average."""
    length = sum(phi.diff(dim=axis).abs_().sum() for axis in range(phi.dim()))
    low, high = phi.aminmax()
    return (((phi - before).abs_().sum() <= tol * length) | (low > 0) | (high <= 0)) & (tol > 0)


def _check_starts(init: Tensor | str | None, images: Images) -> list:
    if init is None or isinstance(init, str):
        return [init if init is None else check_choice("init", init, SHAPES)] * len(images.sizes)
    masks = images.split(images.read("init", init) > 0)
    for number, mask in enumerate(masks):
        if mask.all() or not mask.any():
            raise ValueError(f"'init' has no contour in image {number}: it is all on one side of 0")
    return masks
