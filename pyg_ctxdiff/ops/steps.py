"""Kernels that do a whole step of one of our layers, on input that the layer has checked.

Each only speeds up what the layer also does with the primitives. Those that not every back end
has, or that take only some inputs, come as a function, or as `None` where they cannot serve.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.graph.derived import with_corners
from pyg_ctxdiff.kernels import level_set_step
from pyg_ctxdiff.kernels.counting import add_counts_
from pyg_ctxdiff.kernels.dispatch import backend, on_cpu
from pyg_ctxdiff.kernels.portable.stencil import inner
from pyg_ctxdiff.kernels.protocol import CAP, ConjugateGradients, ContourStencil, Width
from pyg_ctxdiff.kernels.scheme import Scheme
from pyg_ctxdiff.kernels.stencil import stacks
from pyg_ctxdiff.kernels.step import WholeStep

__all__ = [
    "CAP",
    "ConjugateGradients",
    "ContourStencil",
    "Scheme",
    "Width",
    "add_counts_",
    "conjugate_gradients",
    "contour_stencil",
    "diffusion_step",
    "level_set_step",
    "region_force",
    "squared_slope",
    "steps_per_check",
    "unsorted_step",
]


def steps_per_check(like: Tensor) -> int:
    """How often a loop should test its convergence."""
    return backend(like).EXTRAS.steps_per_check


def diffusion_step(
    x: Tensor,
    w: Tensor,
    rate: Tensor,
    width: Width | None,
    graph: Graph,
    in_parts: Callable[[Tensor], Tensor],
) -> Callable[[Tensor], Tensor] | None:
    """x_i − rate_i Σ_j w_e q_e (x_i − x_j) as a function of x, which `in_parts` is too.

    q is 1 without a `width`.
    """
    tracked, smooth = _is_tracked(w, rate, width and width.scale), width and width.smooth
    if torch.compiler.is_compiling() or graph.halo is not None or tracked:
        return None
    make = backend(x).EXTRAS.diffusion_step
    if make is None or not make.suits(x, width, graph._csr.rows()):
        return None
    csr = with_corners(graph) if smooth and graph.is_simple else graph._csr
    if smooth and csr.corners is None:
        return None
    step = make(w.detach(), rate.detach(), width, csr.rows(), csr.t().rows())
    return lambda x: WholeStep.apply(x, w.detach(), step, in_parts)


def unsorted_step(
    x: Tensor, w: Tensor | None, step_size: float | Tensor, width: Width
) -> Callable[[Tensor, Tensor, float, Width, Tensor], Tensor] | None:
    """The same on an `edge_index` as it is, with a rate of `step_size` over the degree."""
    if torch.compiler.is_compiling() or width.smooth or _is_tracked(x, w, step_size, width.scale):
        return None
    return backend(x).EXTRAS.unsorted_step if x.numel() else None


def conjugate_gradients(
    f: Tensor, residual: Tensor, w: Tensor, leak: Tensor, inverse: Tensor, graph: Graph
) -> ConjugateGradients | None:
    """The steps of the Poisson solver on a graph that is one group, and has no halo."""
    make, csr = backend(f).EXTRAS.conjugate_gradients, graph._csr
    if make is None or graph.halo is not None or not (on_cpu(f) or csr.runs is None):
        return None
    return make(f, residual, w, leak, inverse, csr.rows())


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


def _is_tracked(*values: float | Tensor | None) -> bool:
    tensors = (value for value in values if isinstance(value, Tensor))
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
