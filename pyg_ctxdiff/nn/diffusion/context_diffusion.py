from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn.inits import reset

from pyg_ctxdiff._checks import check_batch, check_count, check_finite, check_positive
from pyg_ctxdiff.graph.adjacency import Adjacency, Graph, edge_weights, prepare_for
from pyg_ctxdiff.kernels import difference_sum, edge_sum, inverse_degree
from pyg_ctxdiff.kernels.dispatch import on_triton
from pyg_ctxdiff.kernels.step import MAX_CHANNELS, plain_step
from pyg_ctxdiff.nn.base import FusedMessagePassing, as_matrix, widen
from pyg_ctxdiff.nn.diffusion.checkpoint import State, checkpointed_loop
from pyg_ctxdiff.nn.diffusion.consistent import ConsistentDiffusivity
from pyg_ctxdiff.nn.diffusion.plain import PlainDiffusivity
from pyg_ctxdiff.nn.diffusion.resolver import (
    bind,
    check_consistent,
    is_bounded,
    resolve_diffusivity,
)
from pyg_ctxdiff.nn.diffusion.substeps import plan_substeps


class ContextDiffusion(FusedMessagePassing):
    r"""Anisotropic diffusion of node values, after Kim et al., *Context-guided diffusion for label
    propagation on graphs* (ICCV 2015). Each step is

    .. math:: f_i \leftarrow f_i - \frac{\delta}{d_i} \sum_j w_{ij} q_{ij}(f) (f_i - f_j),
        \qquad d_i = \sum_j w_{ij},

    so values even out within a region, but hardly across an edge whose ends already differ.

    Values never leave their starting range: where a step would overshoot, each graph of `batch`
    splits it into as many substeps as it needs. Edges count as in `AnisotropicLaplacian`. A step
    costs O(E C) time, plus that of the diffusivity, and O(N C + E) memory. Gradients pass
    through all steps, to `f`, `edge_weight` and any parameters, and keep that memory for each step
    unless `checkpoint` is set.

    Args:
        diffusivity: The function q: `"plain"`, `"smooth"`, `"local_match"`, a module that maps
            `(f, edge_index)` to a non-negative value per edge, or `None` for isotropic diffusion.
        num_steps: The number of steps, T.
        step_size: The length of a step, δ. At 1, a checkerboard would never decay.
        sigma: The `sigma` of a diffusivity given by name, in the units of `f`.
        update_every: Recompute q every so many steps. With `None` it is computed once, and the
            flow is linear.
        consistent: A `ConsistentDiffusivity` that refines q. It needs `pos` and `edge_weight`.
        learn_sigma: Make `sigma` the start of a trained parameter.
        learn_step_size: Make `step_size` the start of a trained parameter, which stays below 1.
        checkpoint: Keep at most 8 states for the backward pass, and recompute the others. Up to 45
            steps are each repeated at most twice, and up to 1,287 at most five times.
        fuse: Use the fused kernels, not `message`.

    Shapes:
        - **input:** `f` `[N, *]`, `edge_index` `[2, E]`, `edge_weight` `[E]`, `batch` `[N]`,
          `pos` `[N, F]`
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
        consistent: ConsistentDiffusivity | None = None,
        learn_sigma: bool = False,
        learn_step_size: bool = False,
        checkpoint: bool = False,
        fuse: bool = True,
    ) -> None:
        super().__init__(fuse)
        self.diffusivity = resolve_diffusivity(
            diffusivity, sigma, learn_sigma=learn_sigma, fuse=fuse
        )
        self.consistent = check_consistent(consistent, self.diffusivity)
        self.num_steps = check_count("num_steps", num_steps, minimum=0)
        if update_every is not None:
            update_every = check_count("update_every", update_every)
        self.update_every = update_every
        self.checkpoint = checkpoint
        self._step_size = check_positive("step_size", step_size)
        if learn_step_size and step_size >= 1:
            raise ValueError(f"a learned 'step_size' must start below 1 (got {step_size})")
        self.step_logit = torch.nn.Parameter(torch.empty(())) if learn_step_size else None
        self._reset_step_size()  # A user's diffusivity may come trained.

    def reset_parameters(self) -> None:
        super().reset_parameters()
        reset(self.diffusivity)
        self._reset_step_size()

    @property
    def step_size(self) -> float | Tensor:
        """The current δ, as a tensor if it is learned."""
        return self._step_size if self.step_logit is None else widen(self.step_logit).sigmoid()

    def forward(
        self,
        f: Tensor,
        edge_index: Adjacency,
        edge_weight: Tensor | None = None,
        *,
        batch: Tensor | None = None,
        pos: Tensor | None = None,
    ) -> Tensor:
        step, x, wq = self._start(f, edge_index, edge_weight, batch, pos)
        if self.checkpoint and self.num_steps and torch.is_grad_enabled():
            x, wq = checkpointed_loop(step, self.num_steps, x, wq)
        else:
            for index in range(self.num_steps):
                x, wq = step(index, x, wq)
        return x.view(f.shape).to(f.dtype)

    def trajectory(
        self,
        f: Tensor,
        edge_index: Adjacency,
        edge_weight: Tensor | None = None,
        *,
        batch: Tensor | None = None,
        pos: Tensor | None = None,
    ) -> Tensor:
        """Return the values at the start and after each step `[T + 1, N, *]`.

        It holds every state anyway, and so ignores `checkpoint`.
        """
        step, x, wq = self._start(f, edge_index, edge_weight, batch, pos)
        states = [f]
        for index in range(self.num_steps):
            x, wq = step(index, x, wq)
            states.append(x.view(f.shape).to(f.dtype))
        return torch.stack(states)

    def message(self, f_i: Tensor, f_j: Tensor, wq: Tensor) -> Tensor:
        return wq[:, None] * (f_i - f_j)

    def _start(
        self,
        f: Tensor,
        edge_index: Adjacency,
        edge_weight: Tensor | None,
        batch: Tensor | None,
        pos: Tensor | None,
        keep_weights: bool = False,
    ) -> tuple[Callable[[int, Tensor, Tensor], State], Tensor, Tensor]:
        """Check the input. Return the step, and the values and weights w q that it starts from."""
        x = check_finite("f", as_matrix("f", f))
        graph = prepare_for(x, edge_index)
        w = edge_weights(graph, edge_weight, x)
        if batch is not None:
            batch = check_batch("batch", batch, x.size(0), x.device)
        q = bind(self.diffusivity, self.consistent, graph, w, pos)
        rate = self.step_size * inverse_degree(w, graph._csr)
        safe = self._step_size <= 1 and is_bounded(self.diffusivity) and self.consistent is None

        if safe and not keep_weights and self._suits_one_kernel(x, w):
            assert isinstance(self.diffusivity, PlainDiffusivity)
            scale = (x.new_full((), -1) / self.diffusivity.sigma**2).to(x.dtype)
            return lambda index, x, wq: (plain_step(x, w, rate, scale, *graph._csr), wq), x, w

        def step(index: int, x: Tensor, wq: Tensor) -> State:
            if self.diffusivity is not None and index % (self.update_every or self.num_steps) == 0:
                wq = w * q(x)
            shares = [rate] if safe else plan_substeps(rate, edge_sum(wq, *graph._csr), batch)
            for share in shares:
                x = torch.addcmul(x, share[:, None], self._flux(x, graph, wq), value=-1)
            return x, wq

        return step, x, w

    def _suits_one_kernel(self, x: Tensor, w: Tensor) -> bool:
        tracked = (value.requires_grad for value in (x, w, *self.parameters()))
        return (
            on_triton(x)
            and isinstance(self.diffusivity, PlainDiffusivity)
            and self._fused
            and self.diffusivity._fused
            and not (self.diffusivity._forward_hooks or self.diffusivity._forward_pre_hooks)
            and self.update_every == 1
            and x.size(1) <= MAX_CHANNELS
            and not (torch.is_grad_enabled() and any(tracked))
        )

    def _flux(self, f: Tensor, graph: Graph, wq: Tensor) -> Tensor:
        if self._fused:
            return difference_sum(f, wq, *graph._csr)
        # propagate_type: (f: Tensor, wq: Tensor)
        return self.propagate(graph.edge_index, f=f, wq=wq)

    def _reset_step_size(self) -> None:
        if self.step_logit is not None:
            odds = self._step_size / (1 - self._step_size)
            torch.nn.init.constant_(self.step_logit, math.log(odds))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.diffusivity}, num_steps={self.num_steps})"
