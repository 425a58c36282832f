from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Batch, Data
from tqdm import tqdm

from pyg_ctxdiff._checks import check_batch, check_choice, check_count, check_data, check_positive
from pyg_ctxdiff.graph.adjacency import Adjacency, Graph, edge_weights, prepare_for
from pyg_ctxdiff.kernels import difference_sum
from pyg_ctxdiff.models.label_propagation import balance, poisson
from pyg_ctxdiff.models.label_propagation.poisson import Outcome, PoissonFlow
from pyg_ctxdiff.models.label_propagation.problem import Problem, split
from pyg_ctxdiff.models.labels import best_class, read_labels, read_prior
from pyg_ctxdiff.nn import ConsistentDiffusivity, ContextDiffusion
from pyg_ctxdiff.nn.base import FusedMessagePassing, normalize_rows
from pyg_ctxdiff.nn.diffusion.resolver import (
    bind,
    check_consistent,
    is_bounded,
    resolve_diffusivity,
)

_DEFAULTS = {"poisson": (poisson.SIGMA, 3), "paper": (0.5, 50)}  # sigma, num_steps


@dataclass(frozen=True)
class _Run:
    """All that a call found out. Without a contested component there is no problem or outcome."""

    scores: Tensor
    graph: Graph
    labelled: Tensor
    problem: Problem | None = None
    outcome: Outcome | None = None


class ContextLabelPropagation(FusedMessagePassing):
    r"""Label the nodes of a graph from a few labelled ones, by context-guided diffusion.

    By default the labels are sources b of a steady flow, as in Poisson learning (Calder et al.,
    ICML 2020), through the anisotropic operator of Kim et al. (ICCV 2015):

    .. math:: \sum_j w_{ij} q_{ij} (f_i - f_j) + \tau d_i f_i = b_i.

    The diffusivity q is recomputed from the solution a few times, which closes the edges between
    classes. The label propagation guide gives every step. The defaults need no tuning.

    The graph is read as undirected: weights become :math:`(W + W^\top) / 2`, repeated edges add
    up, and self-loops and edges of weight 0 are dropped. Each connected component is solved on its
    own. A call costs O(E C) time per solver iteration and O(N C + E) memory, and has no gradient.

    Args:
        diffusivity: `"smooth"`, `"plain"`, `"local_match"`, a module that maps `(f, edge_index)`
            to a symmetric, non-negative value per edge, or `None` for isotropic diffusion.
        method: `"poisson"`, or `"paper"` for the iteration of Kim et al.: one-hot labels diffuse
            for `num_steps` steps. That needs `sigma` and `num_steps` tuned to the data.
        num_steps: How often q is recomputed: by default 3 times, or 50 for `"paper"`.
        sigma: The `sigma` of a diffusivity given by name: by default 1.25 typical differences
            across an edge, or a difference in scores of 0.5 for `"paper"`.
        consistent: A `ConsistentDiffusivity` that refines q. It needs `pos` and `edge_weight`.
        step_size: The length of a step of `"paper"`.
        tol: The solver's residual, relative to the sources.
        max_iter: The most iterations of one solve.
        progress: Show a progress bar.
        fuse: Use the fused kernels, not `message`.

    Example:
        >>> path = torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> ContextLabelPropagation().predict(torch.tensor([0, -1, -1, 1]), path)
        tensor([0, 0, 1, 1])
    """

    def __init__(
        self,
        diffusivity: str | Module | None = "smooth",
        *,
        method: str = "poisson",
        num_steps: int | None = None,
        sigma: float | None = None,
        consistent: ConsistentDiffusivity | None = None,
        step_size: float = 0.5,
        tol: float = 1e-2,
        max_iter: int = 10_000,
        progress: bool = False,
        fuse: bool = True,
    ) -> None:
        super().__init__(fuse)
        self.method = check_choice("method", method, _DEFAULTS)
        default_sigma, default_steps = _DEFAULTS[method]
        sigma = default_sigma if sigma is None else sigma
        num_steps = default_steps if num_steps is None else num_steps
        self.diffusivity = resolve_diffusivity(diffusivity, sigma, fuse=fuse)
        self.consistent = check_consistent(consistent, self.diffusivity)
        self.num_steps = check_count("num_steps", num_steps, minimum=0)
        self.step_size = check_positive("step_size", step_size)
        self.tol = check_positive("tol", tol)
        self.max_iter = check_count("max_iter", max_iter)
        self.progress = progress
        self.explain = False  # It runs on a graph of its own, which an edge mask would not fit.

    def forward(
        self,
        y: Tensor | Data,
        edge_index: Adjacency | None = None,
        mask: Tensor | None = None,
        edge_weight: Tensor | None = None,
        *,
        batch: Tensor | None = None,
        num_classes: int | None = None,
        pos: Tensor | None = None,
        class_prior: Tensor | Sequence[float] | None = None,
    ) -> Tensor:
        """Score each class at each node.

        Args:
            y: Classes `[N]`, or non-negative class weights `[N, C]`. Or a `Data` or `Batch`, whose
                `y`, `edge_index` or `adj_t`, `train_mask`, `edge_weight`, `batch` and `pos` (or
                else `x`) stand in for the arguments that are not given.
            edge_index: The edges `[2, E]`, or a sparse `adj_t`.
            mask: The labelled nodes, as booleans or indices; `y` is not read elsewhere. Without
                it, a negative class or a row of zeros marks an unlabelled node.
            edge_weight: Non-negative weights `[E]`. The scores get their dtype.
            batch: Each node's graph `[N]`.
            num_classes: The number of classes C. By default, the largest label plus one.
            pos: The points that the graph was built on `[N, F]`, for `consistent`.
            class_prior: Known class sizes or proportions, `[C]` or `[graphs, C]`. Without them,
                the label counts serve as a hint.

        Returns:
            Scores `[N, C]`. A row sums to 1, or is zero where no label reaches; one warning counts
            such nodes. Labelled nodes keep their labels.
        """
        return self._run(
            y, edge_index, mask, edge_weight, batch, num_classes, pos, class_prior
        ).scores

    def predict(self, *args: Any, **kwargs: Any) -> Tensor:
        """Return each node's class `[N]`, or -1 where no label reaches. Called like `forward`."""
        return best_class(self(*args, **kwargs))

    def annotate(self, data: Data, **options: Any) -> Data:
        """Return a shallow copy of `data` with the results on it, for `pyg_ctxdiff.inspection`.

        They are `scores`, `pred`, the labelled nodes as `train_mask`, and the last `diffusivity`
        of each edge, which is 1 where no classes competed. `options` are those of `forward`.
        """
        check_data(data)
        run, out = self._run(data, **options), copy.copy(data)
        if options.get("edge_index") is not None:
            del out.adj_t, out.edge_weight
            out.edge_index, out.edge_weight = run.graph.edge_index, run.graph.edge_weight
        if options.get("edge_weight") is not None:
            out.edge_weight = options["edge_weight"]
        out.scores, out.pred, out.train_mask = run.scores, best_class(run.scores), run.labelled
        out.diffusivity = run.scores.new_ones(run.graph.num_edges)
        if run.problem is not None and run.outcome is not None:
            out.diffusivity[:] = run.problem.on_edges_of(run.graph, run.outcome.diffusivity, 1)
        if isinstance(out, Batch) and out.edge_index is data.edge_index is not None:
            edges = out._slice_dict["edge_index"]  # So that the batch can be split again.
            slices = dict.fromkeys(("scores", "pred", "train_mask"), out.ptr.cpu())
            slices |= {key: edges for key in ("diffusivity", "edge_weight") if key in out}
            out._slice_dict = out._slice_dict | slices
            out._inc_dict = out._inc_dict | dict.fromkeys(slices)
        return out

    def message(self, f_i: Tensor, f_j: Tensor, wq: Tensor) -> Tensor:
        return wq[:, None] * (f_i - f_j)

    @torch.no_grad()
    @torch.compiler.disable
    def _run(
        self,
        y: Tensor | Data,
        edge_index: Adjacency | None = None,
        mask: Tensor | None = None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        num_classes: int | None = None,
        pos: Tensor | None = None,
        class_prior: Tensor | Sequence[float] | None = None,
    ) -> _Run:
        if isinstance(y, Data):
            data, y = y, y.y
            if isinstance(y, Tensor) and y.shape[:1] != (data.get("x", y).size(0),):
                raise ValueError(f"'y' must have a row per node (got shape {list(y.shape)})")
            if edge_index is None:
                edge_index = data.edge_index if "edge_index" in data else data.get("adj_t")
                if edge_weight is None and "edge_index" in data:
                    edge_weight = data.edge_weight
            mask = data.get("train_mask") if mask is None else mask
            batch = data.batch if batch is None else batch
            pos = data.get("pos", data.x) if pos is None else pos

        labels = read_labels(y, mask, num_classes)
        graph = prepare_for(labels, edge_index)
        dtype = _score_dtype(y, graph.edge_weight if edge_weight is None else edge_weight)
        labels = normalize_rows(labels.to(torch.promote_types(dtype, torch.float32)))
        weight = edge_weights(graph, edge_weight, labels)
        batch = _check_graphs(batch, graph)
        if len(labels) == 0:
            return _Run(labels.to(dtype), graph, labels.any(1))
        prior = None if class_prior is None else read_prior(class_prior, labels, batch)

        pos = None if self.consistent is None else self.consistent._check(pos, weight, graph)

        scores, problem = split(graph, weight, labels, batch)
        outcome = None
        if problem is not None:
            if prior is None:
                sizes = balance.sizes_from_labels(problem)
            else:
                sizes = balance.sizes_from_prior(problem, prior, scores, batch)
            outcome = self._solve(scores, problem, sizes, pos)
        self._warn(scores, outcome)
        return _Run(scores.to(dtype), graph, labels.any(1), problem, outcome)

    def _solve(
        self, scores: Tensor, problem: Problem, sizes: balance.ClassSizes, pos: Tensor | None
    ) -> Outcome:
        """Fill in the rows of `scores` that the problem covers."""
        with torch.autocast(scores.device.type, enabled=False):
            solve = self._poisson if self.method == "poisson" else self._paper
            outcome = solve(problem, sizes, None if pos is None else pos[problem.nodes])
        given = problem.labels.any(1, keepdim=True)
        scores[problem.nodes] = torch.where(given, problem.labels, outcome.scores)
        return outcome

    def _poisson(self, problem: Problem, sizes: balance.ClassSizes, pos: Tensor | None) -> Outcome:
        flux, diffusivity = partial(self._flux, problem.graph), self._bind(problem, pos)
        flow = PoissonFlow(problem, sizes, flux, diffusivity, self.tol, self.max_iter)
        num_updates = 0 if self.diffusivity is None else self.num_steps
        with self._bar(num_updates + 1) as bar:
            return flow.run(num_updates, bar.update)

    def _paper(self, problem: Problem, sizes: balance.ClassSizes, pos: Tensor | None) -> Outcome:
        layer = ContextDiffusion(
            self.diffusivity,
            num_steps=self.num_steps,
            step_size=self.step_size,
            consistent=self.consistent,
            fuse=self._fused,
        )
        w = problem.weight if self.consistent is None else problem.affinity
        inputs = problem.labels, problem.graph, w, problem.components.index, pos
        step, f, wq = layer._start(*inputs, keep_weights=True)
        with self._bar(self.num_steps) as bar:
            for index in range(self.num_steps):
                f, wq = step(index, f, wq)
                bar.update()
        scores = sizes.enforce(f) * (f > 0).any(1, keepdim=True)
        return Outcome(scores, wq / w, self.num_steps, bool(scores.any(1).all()))

    def _flux(self, graph: Graph, f: Tensor, wq: Tensor) -> Tensor:
        if self._fused:
            return graph._share(difference_sum(f, wq, *graph._csr))
        # propagate_type: (f: Tensor, wq: Tensor)
        return graph._share(self.propagate(graph.edge_index, f=f, wq=wq))

    def _bind(self, problem: Problem, pos: Tensor | None) -> Callable[[Tensor], Tensor]:
        evaluate = bind(self.diffusivity, self.consistent, problem.graph, problem.affinity, pos)
        if is_bounded(self.diffusivity):
            return evaluate
        reverse = problem.graph._csr.reverse()
        return lambda f: ((q := evaluate(f)) + q[reverse]) / 2  # The solver needs symmetry.

    def _bar(self, total: int) -> tqdm:
        return tqdm(total=total, desc="Propagating labels", disable=not self.progress)

    def _warn(self, scores: Tensor, outcome: Outcome | None) -> None:
        unreached = int((scores.sum(1) == 0).sum())
        stopped = outcome is not None and not outcome.converged
        if stopped and self.method == "poisson":
            warnings.warn(
                f"The solver did not converge in {self.max_iter} iterations; "
                "raise 'max_iter' or 'tol'",
                stacklevel=2,
            )
        if unreached:
            remedy = "label a node in each component, or add edges"
            if stopped and self.method == "paper":
                remedy = "raise 'num_steps' or 'sigma'"
            warnings.warn(
                f"No label reaches {unreached} of the {len(scores)} nodes, which get zero scores "
                f"and no class; {remedy}",
                stacklevel=2,
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.diffusivity}, method={self.method!r})"


def _score_dtype(y: Tensor, weight: Any) -> torch.dtype:
    floats = [t.dtype for t in (weight, y) if isinstance(t, Tensor) and t.is_floating_point()]
    return floats[0] if floats else torch.get_default_dtype()


def _check_graphs(batch: Tensor | None, graph: Graph) -> Tensor:
    checked = check_batch("batch", batch, graph.num_nodes, graph.edge_index.device)
    if batch is not None and not torch.equal(*checked[graph.edge_index]):
        raise ValueError("'edge_index' joins nodes that 'batch' puts in different graphs")
    return checked
