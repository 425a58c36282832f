from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn.inits import reset

from pyg_ctxdiff import ops
from pyg_ctxdiff._checks import check_batch, check_count, check_finite, check_positive, check_share
from pyg_ctxdiff._features import as_matrix, widen
from pyg_ctxdiff._foreign import has_forward_hooks
from pyg_ctxdiff._waits import one_wait
from pyg_ctxdiff.exceptions import warn_unused
from pyg_ctxdiff.graph.adjacency import Adjacency, edge_weights, unsorted_graph
from pyg_ctxdiff.nn.defaults import Default, VersionedDefaults
from pyg_ctxdiff.nn.diffusion.checkpoint import State, checkpointed_loop
from pyg_ctxdiff.nn.diffusion.consistent import ConsistentDiffusivity
from pyg_ctxdiff.nn.diffusion.diffusivity import Diffusivity
from pyg_ctxdiff.nn.diffusion.plain import PlainDiffusivity
from pyg_ctxdiff.nn.diffusion.resolver import (
    bind,
    check_consistent,
    is_bounded,
    resolve_diffusivity,
    warn_if_closed_by,
)
from pyg_ctxdiff.nn.diffusion.smooth import SmoothDiffusivity
from pyg_ctxdiff.nn.diffusion.substeps import plan_substeps
from pyg_ctxdiff.nn.messages import Flux
from pyg_ctxdiff.ops.steps import Width, diffusion_step, unsorted_step

_PLAIN, _ROBUST = Default("plain"), Default("robust")


class ContextDiffusion(VersionedDefaults, Flux):
    r"""Anisotropic diffusion of node values, after Kim et al., *Context-guided diffusion for label
    propagation on graphs* (ICCV 2015). Each step is

    .. math:: f_i \leftarrow f_i - \frac{\delta}{d_i} \sum_j w_{ij} q_{ij}(f) (f_i - f_j),
        \qquad d_i = \sum_j w_{ij},

    so values even out within a region, but hardly across an edge whose ends already differ. With
    a `teleport` α, the step ends with :math:`f \leftarrow (1 - \alpha) f + \alpha f^0`, the restart
    of APPNP (Gasteiger et al., ICLR 2019). As in PyG's normalisation layers, `batch` tells the
    graphs of a mini-batch apart.

    Values never leave their starting range: where a step would overshoot, each graph of `batch`
    splits it into as many substeps as it needs. Edges count as in `AnisotropicLaplacian`. A step
    costs O(E C) time, plus that of the diffusivity, and O(N C + E) memory. Gradients pass
    through all steps, to `f`, `edge_weight` and any parameters, and keep that memory for each step
    unless `checkpoint` is set.

    Paper: https://arxiv.org/abs/1602.06439. The substeps and the measured σ are ours.

    Args:
        diffusivity: The function q: `"plain"`, `"smooth"`, `"local_match"`, a module that maps
            `(f, edge_index)` to a non-negative value per edge, or `None` for q = 1.
        num_steps: The number of steps, T.
        step_size: The length of a step, δ. At 1, neighbours could swap their values for ever.
        sigma: The `sigma` of a diffusivity given by name. `"auto"` follows the differences in each
            graph of `batch`, and `"robust"` does so without the few largest. A number is in the
            units of `f`, and warns if it closes the edges.
        teleport: The share α of the start that each step mixes back in, so that any number of
            steps keeps some of a node's own values.
        update_every: Recompute q every so many steps. With `None` it is computed once, and the
            flow is linear.
        consistent: A `ConsistentDiffusivity` that refines q. It needs `pos` and `edge_weight`.
        learn_sigma: Make `sigma` the start of a trained parameter.
        learn_step_size: Make `step_size` the start of a trained parameter, which stays below 1.
        checkpoint: Keep at most 8 states for the backward pass, and recompute the others. Up to 45
            steps are each repeated at most twice, and up to 1,287 at most five times.
        fuse: Use compiled kernels that store no messages. With `False`, `message` is called.

    Shapes:
        - **input:** `f` `[N, *]`, `edge_index` `[2, E]`, `edge_weight` `[E]`, `batch` `[N]`,
          `pos` `[N, F]`
        - **output:** `[N, *]`

    Example:
        >>> from pyg_ctxdiff.graph import grid_graph
        >>> noisy_step = torch.tensor([0.9, 1.1] * 10 + [8.9, 9.1] * 10)
        >>> ContextDiffusion()(noisy_step, grid_graph((1, 40)))[18:22].round(decimals=1)
        tensor([1., 1., 9., 9.])
    """

    def __init__(
        self,
        diffusivity: str | Module | None = _PLAIN,
        *,
        num_steps: int = 10,
        step_size: float = 0.5,
        sigma: float | str = _ROBUST,
        teleport: float = 0.0,
        update_every: int | None = 1,
        consistent: ConsistentDiffusivity | None = None,
        learn_sigma: bool = False,
        learn_step_size: bool = False,
        checkpoint: bool = False,
        fuse: bool = True,
    ) -> None:
        super().__init__(fuse)
        self.diffusivity = resolve_diffusivity(
            diffusivity, sigma, chosen=sigma is not _ROBUST, learn_sigma=learn_sigma, fuse=fuse
        )
        self._open_sigma = isinstance(diffusivity, str) and sigma is _ROBUST
        # Version 1 had no diffusivity by default, and refused these two options without one.
        is_open = diffusivity is _PLAIN and not learn_sigma and consistent is None
        self._open_diffusivity = (self.diffusivity,) if is_open else ()
        self._has_open_options = is_open or self._open_sigma
        warn_unused("without a diffusivity", update_every=diffusivity is None and update_every != 1)
        self.consistent = check_consistent(consistent, self.diffusivity)
        self.num_steps = check_count("num_steps", num_steps, minimum=0)
        if update_every is not None:
            update_every = check_count("update_every", update_every)
        self.update_every = update_every
        self.checkpoint = checkpoint
        self.teleport = check_share("teleport", teleport, or_zero=True)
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
        if pos is None and (out := self._unsorted(f, edge_index, edge_weight, batch)) is not None:
            return out.view(f.shape).to(f.dtype)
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
        steps = self.steps(f, edge_index, edge_weight, batch=batch, pos=pos)
        return torch.stack([f, *(values for values, _ in steps)])

    def steps(
        self,
        f: Tensor,
        edge_index: Adjacency,
        edge_weight: Tensor | None = None,
        *,
        batch: Tensor | None = None,
        pos: Tensor | None = None,
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the values after each step, and the weights w q `[E]` that it used.

        Use it to watch the flow, or to stop it by a rule of your own. It ignores `checkpoint`.
        """
        step, x, wq = self._start(f, edge_index, edge_weight, batch, pos, keep_weights=True)
        for index in range(self.num_steps):
            x, wq = step(index, x, wq)
            yield x.view(f.shape).to(f.dtype), wq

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
        with one_wait():
            x, graph, w = self.read(f, edge_index, edge_weight, name="f")
            if batch is not None:
                batch = check_batch("batch", batch, x.size(0), x.device)
            warn_if_closed_by(self.diffusivity, x, graph)
        warn_unused("without 'consistent'", pos=pos is not None and self.consistent is None)
        q = bind(self.diffusivity, self.consistent, graph, w, pos, batch)
        rate = self.step_size * ops.inverse_degree(w, graph)
        safe, start = self._is_safe(), x

        def restart(x: Tensor) -> Tensor:
            return x.lerp(start, self.teleport) if self.teleport else x

        def move(x: Tensor, wq: Tensor) -> Tensor:
            shares = [rate] if safe else plan_substeps(rate, ops.edge_sum(wq, graph), batch)
            for share in shares:
                flux = self.propagate(graph, f=x, weight=wq)
                x = torch.addcmul(x, share[:, None], flux, value=-1)
            return x

        if not keep_weights and self._has_whole_step(batch):
            whole = diffusion_step(x, w, rate, self._width(x), graph, lambda x: move(x, w * q(x)))
            if whole is not None:
                return lambda index, x, wq: (restart(whole(x)), wq), x, w

        def step(index: int, x: Tensor, wq: Tensor) -> State:
            if self.diffusivity is not None and index % (self.update_every or self.num_steps) == 0:
                wq = w * q(x)
            return restart(move(x, wq)), wq

        return step, x, w

    def _unsorted(
        self, f: Tensor, edge_index: Any, edge_weight: Tensor | None, batch: Tensor | None
    ) -> Tensor | None:
        """A single step on plain edges, if a kernel can take it without sorting them."""
        is_plain = type(edge_index) is Tensor and edge_index.layout == torch.strided
        if not (self.num_steps == 1 and is_plain and batch is None and self._has_whole_step(None)):
            return None
        width = self._width(x := as_matrix("f", f))
        if width is None or not (step := unsorted_step(x, edge_weight, self.step_size, width)):
            return None
        with one_wait():
            graph = unsorted_graph(check_finite("f", x), edge_index)
            w = edge_weights(graph, edge_weight, x)
        warn_if_closed_by(self.diffusivity, x, graph)
        out = step(x, w, float(self.step_size), width, graph.edge_index)
        return out.lerp_(x, self.teleport) if self.teleport else out

    def _is_safe(self) -> bool:
        """Whether no step can overshoot."""
        return self._step_size <= 1 and is_bounded(self.diffusivity) and self.consistent is None

    def _has_whole_step(self, batch: Tensor | None) -> bool:
        """Whether kernels know the step, and nothing must see its parts."""
        q, unseen = self.diffusivity, self._is_safe() and self.uses_kernels
        if not isinstance(q, (PlainDiffusivity, SmoothDiffusivity)):
            return unseen and q is None
        unseen = unseen and q.uses_kernels and not has_forward_hooks(q)
        return unseen and self.update_every == 1 and (batch is None or not q.relative)

    def _width(self, x: Tensor) -> Width | None:
        if not isinstance(q := self.diffusivity, Diffusivity):
            return None
        scale = -1 / q.sigma**2
        scale = scale.to(x.dtype) if isinstance(scale, Tensor) else x.new_full((), scale)
        return Width(scale, isinstance(q, SmoothDiffusivity), q.relative, q._robust)

    def _apply_defaults(self) -> None:
        for diffusivity in self._open_diffusivity:
            self.diffusivity = None if self._defaults == 1 else diffusivity
        if self._open_sigma and isinstance(self.diffusivity, Diffusivity):
            self.diffusivity._set_sigma(1.0 if self._defaults == 1 else _ROBUST)

    def _reset_step_size(self) -> None:
        if self.step_logit is not None:
            odds = self._step_size / (1 - self._step_size)
            torch.nn.init.constant_(self.step_logit, math.log(odds))

    def __repr__(self) -> str:
        teleport = f", teleport={self.teleport:g}" if self.teleport else ""
        return f"{type(self).__name__}({self.diffusivity}, num_steps={self.num_steps}{teleport})"
