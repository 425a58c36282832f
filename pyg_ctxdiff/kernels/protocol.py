"""What a back end provides. Each is a module, which mypy checks against `Backend`.

`primitives`, `nonlinear`, `two_hop` and `stencil` give the equations.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff.kernels.rows import Rows
from pyg_ctxdiff.kernels.scheme import Scheme

LOWEST_LOGIT = -40.0  # Products of numbers below e to this power are subnormal, which slows a CPU.
CAP = 200  # Under a robust width, no squared difference counts for more usual ones than this.


class Width(NamedTuple):
    """q = exp(scale ‖x_i − x_j‖²) or, if `smooth`, what `SmoothDiffusivity` makes of that.

    If `relative`, the square counts in units of its mean over the edges, as in `nn.scale`.
    """

    scale: Tensor
    smooth: bool
    relative: bool
    robust: bool


class DiffusionStep(Protocol):
    """out_i = x_i − rate_i Σ_j w_e q_e (x_i − x_j), with its gradient in x alone.

    Without a `width`, q is 1. `rows` are the incoming lists, and `turned` the outgoing.
    """

    def __init__(
        self, w: Tensor, rate: Tensor, width: Width | None, rows: Rows, turned: Rows
    ) -> None: ...

    @staticmethod
    def suits(x: Tensor, width: Width | None, rows: Rows) -> bool: ...

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """The result, and then what `backward` needs beside x."""

    def backward(self, grad: Tensor, x: Tensor, *saved: Tensor) -> Tensor: ...


class ConjugateGradients(Protocol):
    """Steps on Σ_j w_e (f_i − f_j) + leak_i f_i = b_i, which update `f` in place.

    `inverse` `[N]` is the preconditioner. They use up the `residual` of the first `f`.
    """

    def __init__(
        self, f: Tensor, residual: Tensor, w: Tensor, leak: Tensor, inverse: Tensor, rows: Rows
    ) -> None: ...

    def advance(self, goals: Tensor) -> Tensor:
        """Take a step for each goal `[K]`, of length 0 if ‖residual‖² is within it or cannot fall.

        Return that square after each step, and the step's length, as `[K, 2]`.
        """


class ContourStencil(Protocol):
    """Level-set steps with G = δ(φ) on φ and μ `[B, K, *size]`, and a `mask` `[B, 1, *size]`.

    An edge weighs 1 / spacing², or 0 unless both of its ends are in the mask.
    """

    def __init__(
        self, mu: Tensor, mask: Tensor | None, spacing: tuple[float, ...], scheme: Scheme
    ) -> None: ...

    def step(self, phi: Tensor, force: Tensor) -> Tensor:
        """One step under a given force."""

    def descend(self, phi: Tensor, image: Tensor, lambdas: Tensor, count: int) -> Tensor:
        """So many steps for K = 1, within [−1, 1]. The `image` `[C, N]` is 0 outside the mask."""


@dataclass(frozen=True)
class Extras:
    """What differs between back ends. The shortcuts do in a few kernels what the primitives can."""

    steps_per_check: int = 8  # A check of convergence makes the host wait for a device.
    edge_softmax: Callable[[Tensor, Tensor | None, Tensor | None, Rows], Tensor] | None = None
    diffusion_step: type[DiffusionStep] | None = None
    unsorted_step: Callable[[Tensor, Tensor, float, Width, Tensor], Tensor] | None = None
    conjugate_gradients: type[ConjugateGradients] | None = None
    region_force: Callable[[Tensor, Tensor, Tensor, Tensor, float], Tensor] | None = None
    contour_stencil: type[ContourStencil] | None = None


class Backend(Protocol):
    EXTRAS: Extras

    def sort_edges(self, ends: Tensor, num_nodes: int) -> tuple[Tensor, Tensor, Tensor]: ...

    def neighbor_sum(self, x: Tensor, w: Tensor, rows: Rows) -> Tensor: ...

    def difference_sum(self, x: Tensor, w: Tensor, rows: Rows) -> Tensor: ...

    def edge_dot(self, a: Tensor, b: Tensor, rows: Rows) -> Tensor: ...

    def edge_sqdist(self, a: Tensor, b: Tensor, rows: Rows) -> Tensor: ...

    def edge_sum(self, w: Tensor, rows: Rows) -> Tensor: ...

    def edge_max(self, w: Tensor, rows: Rows) -> Tensor: ...

    def neighbor_max(self, x: Tensor, rows: Rows) -> Tensor: ...

    def matching_sum(self, a: Tensor, b: Tensor, values: Tensor, rows: Rows) -> Tensor: ...

    def edge_score(self, a: Tensor, b: Tensor, v: Tensor, slope: float, rows: Rows) -> Tensor: ...

    def slope_sum(self, a: Tensor, b: Tensor, w: Tensor, slope: float, rows: Rows) -> Tensor: ...

    def layer_max(
        self, a: Tensor, b: Tensor, weight: Tensor, slope: float, rows: Rows
    ) -> Tensor: ...

    def layer_max_backward(
        self,
        grad: Tensor,
        found: Tensor,
        a: Tensor,
        b: Tensor,
        weight: Tensor,
        slope: float,
        rows: Rows,
    ) -> tuple[Tensor, Tensor, Tensor]: ...

    def common_neighbor_sum(self, a: Tensor, b: Tensor, rows: Rows, reverse: Tensor) -> Tensor: ...

    def best_match_sum(self, x: Tensor, rows: Rows) -> Tensor: ...

    def best_match_sum_backward(self, x: Tensor, grad: Tensor, rows: Rows) -> Tensor: ...

    def level_set_step(self, phi: Tensor, mu: Tensor, force: Tensor, scheme: Scheme) -> Tensor: ...

    def level_set_step_backward(
        self, grad: Tensor, phi: Tensor, mu: Tensor, force: Tensor, scheme: Scheme
    ) -> tuple[Tensor, Tensor, Tensor]: ...

    def exact_sqdist(self, x: Tensor, y: Tensor, query: Tensor, index: Tensor) -> Tensor:
        """out[r, c] = ‖y[query[r]] − x[index[r, c]]‖², from float64 differences."""

    def farthest_points(self, x: Tensor, ptr: ndarray, start: Tensor, out_ptr: ndarray) -> Tensor:
        """Graph g has the rows from `ptr[g]`, starts at `start[g]`, and fills `out_ptr[g]` on."""
