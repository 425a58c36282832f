from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import Module

from pyg_ctxdiff._checks import check_batch, check_count, check_finite, check_positive
from pyg_ctxdiff.graph.adjacency import Adjacency, Graph, edge_weights, prepare_for
from pyg_ctxdiff.kernels import difference_sum, edge_sum, inverse_degree
from pyg_ctxdiff.nn.base import FusedMessagePassing, as_matrix
from pyg_ctxdiff.nn.diffusion.resolver import evaluate, is_bounded, resolve_diffusivity
from pyg_ctxdiff.nn.diffusion.substeps import plan_substeps


class ContextDiffusion(FusedMessagePassing):
    r"""Anisotropic diffusion of node values, after Kim et al., *Context-guided diffusion for label
    propagation on graphs* (ICCV 2015). Each step is

    .. math:: f_i \leftarrow f_i - \frac{\delta}{d_i} \sum_j w_{ij} q_{ij}(f) (f_i - f_j),
        \qquad d_i = \sum_j w_{ij},

    so values even out within a region, but hardly across an edge whose ends already differ.

    Values never leave their starting range: where a step would overshoot, each graph of `batch`
    splits it into as many substeps as it needs. Edges count as in `AnisotropicLaplacian`. A step
    costs O(E C) time, plus that of the diffusivity, and O(N C + E) memory.

    Args:
        diffusivity: The function q: `"plain"`, `"smooth"`, `"local_match"`, a module that maps
            `(f, edge_index)` to a non-negative value per edge, or `None` for isotropic diffusion.
        num_steps: The number of steps, T.
        step_size: The length of a step, δ. At 1, a checkerboard would never decay.
        sigma: The `sigma` of a diffusivity given by name, in the units of `f`.
        update_every: Recompute q every so many steps. With `None` it is computed once, and the
            flow is linear.
        fuse: Use the fused kernels, not `message`.

    Shapes:
        - **input:** `f` `[N, *]`, `edge_index` `[2, E]`, `edge_weight` `[E]`, `batch` `[N]`
        - **output:** `[N, *]`

    Example:
        >>> path = torch.tensor([[0, 1, 1, 2, 2, 3], [1, 0, 2, 1, 3, 2]])
        >>> ContextDiffusion("plain", num_steps=20)(torch.tensor([0.9, 1.2, 9.0, 9.3]), path)
        tensor([1.1000, 1.1000, 9.1000, 9.1000])
    """

    def __init__(
        self,
        diffusivity: str | Module | None = None,
        *,
        num_steps: int,
        step_size: float = 0.5,
        sigma: float = 1.0,
        update_every: int | None = 1,
        fuse: bool = True,
    ) -> None:
        super().__init__(fuse)
        self.diffusivity = resolve_diffusivity(diffusivity, sigma, fuse)
        self.num_steps = check_count("num_steps", num_steps, minimum=0)
        self.step_size = check_positive("step_size", step_size)
        if update_every is not None:
            update_every = check_count("update_every", update_every)
        self.update_every = update_every

    def forward(
        self,
        f: Tensor,
        edge_index: Adjacency,
        edge_weight: Tensor | None = None,
        *,
        batch: Tensor | None = None,
        pos: Tensor | None = None,
    ) -> Tensor:
        x = check_finite("f", as_matrix("f", f))
        graph = prepare_for(x, edge_index)
        wq = w = edge_weights(graph, edge_weight, x)
        if batch is not None:
            batch = check_batch("batch", batch, x.size(0), x.device)
        rate = self.step_size * inverse_degree(w, graph._csr)
        substeps = [rate]

        for step in range(self.num_steps):
            if step % (self.update_every or self.num_steps) == 0:
                if self.diffusivity is not None:
                    wq = w * evaluate(self.diffusivity, x, graph)
                if self.step_size > 1 or not is_bounded(self.diffusivity):
                    substeps = plan_substeps(rate, edge_sum(wq, *graph._csr), batch)
            for share in substeps:
                x = torch.addcmul(x, share[:, None], self._flux(x, graph, wq), value=-1)
        return x.view(f.shape).to(f.dtype)

    def message(self, f_i: Tensor, f_j: Tensor, wq: Tensor) -> Tensor:
        return wq[:, None] * (f_i - f_j)

    def _flux(self, f: Tensor, graph: Graph, wq: Tensor) -> Tensor:
        if self._fused:
            return difference_sum(f, wq, *graph._csr)
        # propagate_type: (f: Tensor, wq: Tensor)
        return self.propagate(graph.edge_index, f=f, wq=wq)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.diffusivity}, num_steps={self.num_steps})"
