"""What a back end provides. Each is a module, which mypy checks against `Backend`.

`primitives`, `two_hop` and `stencil` give the equations.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from pyg_ctxdiff.kernels.rows import Rows
from pyg_ctxdiff.kernels.scheme import Scheme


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
    """What differs between back ends. The shortcuts do a layer's whole step, with no gradient."""

    steps_per_check: int = 8  # A check of convergence makes the host wait for a device.
    plain_step: Callable[[Tensor, Tensor, Tensor, Tensor, Rows], Tensor] | None = None
    region_force: Callable[[Tensor, Tensor, Tensor, Tensor, float], Tensor] | None = None
    contour_stencil: type[ContourStencil] | None = None


class Backend(Protocol):
    EXTRAS: Extras

    def sort_edges(self, edge_index: Tensor, num_nodes: int) -> tuple[Tensor, Tensor, Tensor]: ...

    def neighbor_sum(self, x: Tensor, w: Tensor, rows: Rows) -> Tensor: ...

    def difference_sum(self, x: Tensor, w: Tensor, rows: Rows) -> Tensor: ...

    def edge_dot(self, a: Tensor, b: Tensor, rows: Rows) -> Tensor: ...

    def edge_sqdist(self, a: Tensor, b: Tensor, rows: Rows) -> Tensor: ...

    def edge_sum(self, w: Tensor, rows: Rows) -> Tensor: ...

    def edge_max(self, w: Tensor, rows: Rows) -> Tensor: ...

    def common_neighbor_sum(self, a: Tensor, b: Tensor, rows: Rows, reverse: Tensor) -> Tensor: ...

    def best_match_sum(self, x: Tensor, rows: Rows) -> Tensor: ...

    def best_match_sum_backward(self, x: Tensor, grad: Tensor, rows: Rows) -> Tensor: ...

    def level_set_step(self, phi: Tensor, mu: Tensor, force: Tensor, scheme: Scheme) -> Tensor: ...

    def level_set_step_backward(
        self, grad: Tensor, phi: Tensor, mu: Tensor, force: Tensor, scheme: Scheme
    ) -> tuple[Tensor, Tensor, Tensor]: ...

    def exact_sqdist(self, x: Tensor, y: Tensor, query: Tensor, index: Tensor) -> Tensor:
        """out[r, c] = ‖y[query[r]] − x[index[r, c]]‖², from float64 differences."""

    def farthest_points(self, x: Tensor, ptr: Tensor, start: Tensor, out_ptr: Tensor) -> Tensor:
        """Graph g has the rows from `ptr[g]`, starts at `start[g]`, and fills `out_ptr[g]` on."""
