"""Kernels that do a whole step of one of our layers, on input that the layer has checked.

Each only speeds up what the layer also does with the primitives. Those that not every back end
has, or that take only some inputs, come as a function, or as `None` where they cannot serve.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.kernels import level_set_step, step
from pyg_ctxdiff.kernels.dispatch import backend
from pyg_ctxdiff.kernels.portable.stencil import inner
from pyg_ctxdiff.kernels.protocol import ContourStencil
from pyg_ctxdiff.kernels.scheme import Scheme
from pyg_ctxdiff.kernels.stencil import stacks

__all__ = [
    "ContourStencil",
    "Scheme",
    "contour_stencil",
    "level_set_step",
    "plain_step",
    "region_force",
    "squared_slope",
    "steps_per_check",
]


def steps_per_check(like: Tensor) -> int:
    """How often a loop should test its convergence."""
    return backend(like).EXTRAS.steps_per_check


def plain_step(
    x: Tensor, w: Tensor, rate: Tensor, sigma: float | Tensor, graph: Graph
) -> Callable[[Tensor], Tensor] | None:
    """x_i − rate_i Σ_j w_e exp(−‖x_i − x_j‖² / σ²) (x_i − x_j), as a function of x."""
    fits = x.size(1) <= step.MAX_CHANNELS and graph.halo is None
    if not (fits and step.is_offered(x)) or _is_tracked(x, w, rate, sigma):
        return None
    scale = (x.new_full((), -1) / sigma**2).to(x.dtype)
    return lambda x: step.plain_step(x, w, rate, scale, *graph._csr)


def region_force(phi: Tensor, *inputs: Tensor) -> Callable[..., Tensor] | None:
    """The contour's region force on a grid, for weights that are the same at all pixels."""
    return backend(phi).EXTRAS.region_force if _suits_contour_kernels(phi, *inputs) else None


def contour_stencil(image: Tensor) -> type[ContourStencil] | None:
    """The level-set steps of `ChanVese` on images of one size, with a mask and a spacing."""
    return backend(image).EXTRAS.contour_stencil if _suits_contour_kernels(image) else None


def squared_slope(values: Tensor, shapes: Tensor) -> Tensor:
    """½ Σ_j (v_j − v_i)² on the pixel grids of `shapes`."""
    return torch.cat([values[:0], *(inner(v, v).flatten() for (v,) in stacks(shapes, values))])


def _suits_contour_kernels(first: Tensor, *others: Tensor) -> bool:
    eager = not torch.compiler.is_compiling()
    return eager and first.dtype == torch.float32 and not _is_tracked(first, *others)


def _is_tracked(*values: float | Tensor) -> bool:
    tensors = (value for value in values if isinstance(value, Tensor))
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
