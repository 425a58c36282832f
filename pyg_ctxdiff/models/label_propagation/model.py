from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Batch, Data
from tqdm import tqdm

from pyg_ctxdiff._checks import check_choice, check_count, check_data, check_positive, check_share
from pyg_ctxdiff._foreign import split_like
from pyg_ctxdiff.exceptions import ConvergenceWarning, UnreachedWarning, warn, warn_unused
from pyg_ctxdiff.graph.adjacency import Adjacency, prepare_for
from pyg_ctxdiff.graph.halo import reduced
from pyg_ctxdiff.models.label_propagation import paper
from pyg_ctxdiff.models.label_propagation.balance import (
    ClassSizes,
    sizes_from_labels,
    sizes_from_prior,
)
from pyg_ctxdiff.models.label_propagation.features import Features
from pyg_ctxdiff.models.label_propagation.flow import Flow
from pyg_ctxdiff.models.label_propagation.inputs import Inputs, features_of, from_data, read_inputs
from pyg_ctxdiff.models.label_propagation.problem import Part, Problem, assemble, split
from pyg_ctxdiff.models.label_propagation.result import PropagationResult, reusable
from pyg_ctxdiff.models.label_propagation.run import Run, resume
from pyg_ctxdiff.models.label_propagation.settings import PropagationSettings
from pyg_ctxdiff.models.label_propagation.task import Outcome, State, Task
from pyg_ctxdiff.models.labeling.review import Review
from pyg_ctxdiff.nn import ConsistentDiffusivity, Diffusivity
from pyg_ctxdiff.nn.defaults import VersionedDefaults
from pyg_ctxdiff.nn.diffusion.resolver import (
    bind,
    check_consistent,
    is_bounded,
    resolve_diffusivity,
)
from pyg_ctxdiff.nn.messages import Flux

_DEFAULTS = {"poisson": (1.25, 3), "paper": (paper.SIGMA, 50)}  # sigma, num_steps


class ContextLabelPropagation(VersionedDefaults, Flux):
    r"""Label the nodes of a graph from a few labelled ones, by context-guided diffusion.

    By default the labels are sources b of a steady flow, as in Poisson learning (Calder et al.,
    ICML 2020), through the anisotropic operator of Kim et al. (ICCV 2015):

    .. math:: \sum_j w_{ij} q_{ij} (f_i - f_j) + \tau d_i f_i = b_i.

    The diffusivity q is recomputed from the solution a few times, which closes the edges between
    classes. The manual's page on label propagation gives every step. The defaults need no tuning.

    Given features `x`, it joins a model of the classes' features to the flow, as far as that suits
    the data. That adds O(N r (F + r + L)) time and O(N (F + r)) memory, for r ≤ 256 principal
    directions and L ≤ 4,096 labels.

    The graph is read as undirected: weights become :math:`(W + W^\top) / 2`, repeated edges add
    up, and self-loops and edges of weight 0 are dropped. Each connected component is solved on its
    own. A call costs O(E C) time per solver iteration and O(N C + E) memory, and has no gradient.

    Papers: https://arxiv.org/abs/2006.11184 and https://arxiv.org/abs/1602.06439. Their combination
    is ours, as is the use of `x`.

    Args:
        diffusivity: `"smooth"`, `"plain"`, `"local_match"`, a module that maps `(f, edge_index)`
            to a symmetric, non-negative value per edge, or `None` for isotropic diffusion.
        method: `"poisson"`, or `"paper"` for the iteration of Kim et al.: one-hot labels diffuse
            for `num_steps` steps. That needs `num_steps` tuned to the data.
        num_steps: How many times q is recomputed: by default 3 times, or 50 for `"paper"`.
        sigma: The `sigma` of a diffusivity given by name: by default 1.25 typical differences
            across an edge, or 0.6 for `"paper"`. For that method, a number is a fixed difference
            in scores.
        consistent: A `ConsistentDiffusivity` that refines q. It needs `pos` and `edge_weight`.
        step_size: The length of a step of `"paper"`.
        tol: The solver stops once the equation's error is this small, relative to b.
        max_iter: The limit on the solver's iterations, for each q.
        feature_weight: How much `x` counts, from 0 to 1. By default the data decides.
        distrust: Set aside the labels that the others speak against, and give their nodes a class
            like any other. Checking them takes as long as 5 to 12 more calls.
        settings: The other constants of the default method.
        progress: Show a progress bar.
        fuse: Use compiled kernels that store no messages. With `False`, `message` is called.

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
        sigma: float | str | None = None,
        consistent: ConsistentDiffusivity | None = None,
        step_size: float = 0.5,
        tol: float = 1e-2,
        max_iter: int = 10_000,
        feature_weight: float | None = None,
        distrust: bool = False,
        settings: PropagationSettings | None = None,
        progress: bool = False,
        fuse: bool = True,
    ) -> None:
        super().__init__(fuse)
        self.method = check_choice("method", method, _DEFAULTS)
        if method == "paper":
            warn_unused("with method='paper'", tol=tol != 1e-2, max_iter=max_iter != 10_000)
        else:
            warn_unused("without method='paper'", step_size=step_size != 0.5)
            warn_unused("without a diffusivity", num_steps=diffusivity is None and bool(num_steps))
        if not isinstance(settings, PropagationSettings | None):
            raise TypeError(f"'settings' must be a PropagationSettings (got {settings!r})")
        if feature_weight is not None:
            feature_weight = check_share("feature_weight", feature_weight, or_zero=True)
        self.feature_weight, self.distrust = feature_weight, distrust
        self.settings = settings or PropagationSettings()
        default_sigma, default_steps = _DEFAULTS[method]
        num_steps = default_steps if num_steps is None else num_steps
        chosen = sigma not in (None, "auto")
        self.diffusivity = resolve_diffusivity(
            diffusivity,
            sigma if chosen else default_sigma,  # type: ignore[arg-type]
            chosen=chosen,
            fuse=fuse,
            relative=method == "paper" and not chosen,  # The default method scales f itself.
        )
        self._open_sigma = method == "paper" and sigma is None and isinstance(diffusivity, str)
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
        x: Tensor | None = None,
        label_weight: Tensor | None = None,
    ) -> Tensor:
        """Score each class at each node.

        Args:
            y: Classes `[N]`, or non-negative class weights `[N, C]`. Or a `Data` or `Batch`, whose
                `y`, `edge_index` or `adj_t`, `train_mask`, `edge_weight`, `batch`, `x` and `pos`
                (or else `x`) stand in for the arguments that are not given.
            edge_index: The edges `[2, E]`, or a sparse `adj_t`.
            mask: The labelled nodes, as booleans or indices; `y` is not read elsewhere. Without
                it, a negative class or a row of zeros marks an unlabelled node.
            edge_weight: Non-negative weights `[E]`. The scores get their dtype.
            batch: Each node's graph `[N]`.
            num_classes: The number of classes C. By default, the largest label plus one.
            pos: The points that the graph was built on `[N, F]`, for `consistent`.
            class_prior: Known class sizes or proportions, `[C]` or `[graphs, C]`. Without them,
                the label counts serve as a hint.
            x: Features `[N, F]`, dense or sparse, to use as evidence. If they prove useful,
                they also label the nodes that no label reaches, and a class can win in a component
                that has no label of it.
            label_weight: What each node's label counts for `[N]`, against the other labels of its
                class. An ordinary one counts 1.

        Returns:
            Scores `[N, C]`. A row sums to 1, or is zero where no label reaches; one warning counts
            such nodes. Labelled nodes keep their labels, unless `distrust` is set.
        """
        options: dict[str, Any] = {
            "num_classes": num_classes,
            "pos": pos,
            "class_prior": class_prior,
        }
        options |= {"x": x, "label_weight": label_weight}
        return self.solve(y, edge_index, mask, edge_weight, batch=batch, **options).scores

    def predict(self, *args: Any, **kwargs: Any) -> Tensor:
        """Return each node's class `[N]`, or -1 where no label reaches. Called like `forward`."""
        return self.solve(*args, **kwargs).labels

    @torch.no_grad()
    @torch.compiler.disable
    def solve(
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
        x: Tensor | None = None,
        label_weight: Tensor | None = None,
        init: PropagationResult | None = None,
        quiet: bool = False,
    ) -> PropagationResult:
        """Like `forward`, but return all that the call found out.

        Args:
            init: An earlier result on the same edges, to go on from after labels were added,
                changed or withdrawn. That is faster, and gives nearly the labels of a fresh start.
                The manual's page on label propagation says what is reused, and when.
            quiet: Do not warn of unreached nodes or of an early stop. The result shows both.
        """
        warn_unused("without 'consistent'", pos=pos is not None and self.consistent is None)
        given: dict[str, Any] = {
            "y": y,
            "edge_index": edge_index,
            "mask": mask,
            "edge_weight": edge_weight,
        }
        given |= {"batch": batch, "pos": pos}
        given = from_data(y, given) if isinstance(y, Data) else given
        pos = given.pop("pos")
        if self.method == "paper":
            unused = {"x": x is not None, "label_weight": label_weight is not None}
            warn_unused("with method='paper'", **unused)
        if self.method == "paper" or self.feature_weight == 0:
            x = None
        elif x is None and isinstance(y, Data) and self._defaults > 1:
            x = features_of(y)
        given |= {"x": x, "num_classes": num_classes, "class_prior": class_prior}
        inputs = read_inputs(**given, label_weight=label_weight)
        inputs = inputs.on_one_process() if self.distrust else inputs
        if self.consistent is not None and inputs.graph.num_nodes:
            pos = self.consistent._check(pos, inputs.weight, inputs.graph).clone()
        with torch.autocast(inputs.weight.device.type, enabled=False):
            result = self._run(inputs, pos, init)
        if not quiet:
            self._warn(result, inputs)
        return result

    def annotate(self, data: Data, **options: Any) -> Data:
        """Return a shallow copy of `data` with the results on it, for `pyg_ctxdiff.inspection`.

        They are `scores`, `pred`, the labelled nodes as `train_mask`, and the last `diffusivity`
        of each edge, which is near 0 between classes. `options` are those of `solve`.
        """
        check_data(data)
        result, out = self.solve(data, **options), copy.copy(data)
        if options.get("edge_index") is not None:
            del out.adj_t, out.edge_weight
            graph = prepare_for(result.labels, options["edge_index"])
            out.edge_index, out.edge_weight = graph.edge_index, graph.edge_weight
        if options.get("edge_weight") is not None:
            out.edge_weight = options["edge_weight"]
        if "pred" in out:
            del out.given_label  # From `label_nodes`, whose results these replace.
        out.scores, out.pred, out.train_mask = result.scores, result.labels, result.mask
        out.diffusivity = result.diffusivity
        if isinstance(out, Batch) and out.edge_index is data.edge_index is not None:
            models = dict.fromkeys(("scores", "pred", "train_mask"), "ptr")
            models |= {key: "edge_index" for key in ("diffusivity", "edge_weight") if key in out}
            split_like(out, models)
        return out

    def _run(self, inputs: Inputs, pos: Tensor | None, init: Any) -> PropagationResult:
        signature = self._signature()
        earlier = reusable(init, inputs, signature) if self.consistent is None else None
        before, features = earlier.task.features if earlier else None, None
        if inputs.x is not None:
            features = before if before and before.fits(inputs) else Features(inputs, self.settings)
        method = partial(copy.copy(self)._label, pos)  # The result outlives changes to the model.
        task = Task(inputs.without_x(), features, self.settings, signature, method)
        old = earlier.outcome.state if earlier else None
        warm = features is before and not self.distrust
        if earlier and old and old.winners is not None:  # A blend of flow and features starts anew.
            warm &= not earlier.outcome.trust(inputs).any()
        outcome = task.run(old, warm)
        return PropagationResult(Review(task, outcome, self.distrust))

    def _label(self, pos: Tensor | None, task: Task, old: State | None, warm: bool) -> Outcome:
        inputs, labels = task.inputs, task.inputs.labels
        settled, problem = split(*inputs.simple, labels, None if old is None else old.problem.part)

        def complete(scores: Tensor | None) -> Tensor:
            if problem is not None and scores is not None:
                scores[problem.labelled] = problem.labels
            return assemble(labels, settled, problem, scores)

        run = None
        if problem is not None:
            sizes = self._sizes(inputs, problem, settled)
            pos = None if pos is None or self.consistent is None else pos[problem.part.nodes]
            if self.method == "paper":
                scores, state = self._paper(problem, sizes, pos)
                return Outcome(complete(scores), state)
            flow = partial(Flow, problem, sizes, self.settings, self, self.tol, self.max_iter)
            limit = 1 if self.diffusivity is None else self.settings.warm_limit
            if warm and old and (resumed := resume(problem, flow, old, limit)):
                return Outcome(complete(resumed[0]), resumed[1])
            run = Run(problem, flow, self._bind(problem.part, pos), old, warm)

        finish = cache(lambda: complete(self._finish(run) if run else None))
        if task.features is None:
            return Outcome(finish(), run.state if run else None)
        first = assemble(labels, settled, problem, run.directions.clone() if run else None)
        scores, weight, model = task.features.join(inputs, first, finish, self.feature_weight)
        return Outcome(scores, run.state if run else None, weight, model)

    def _sizes(self, inputs: Inputs, problem: Problem, settled: Tensor) -> ClassSizes:
        if inputs.prior is None:
            return sizes_from_labels(problem, self.settings)
        return sizes_from_prior(problem, self.settings, inputs, settled)

    def _finish(self, run: Run) -> Tensor:
        num_updates = 0 if self.diffusivity is None else self.num_steps
        for _ in self._progress(range(num_updates), num_updates + 1, initial=1):
            run.update()
        return run.finish()

    def _paper(
        self, problem: Problem, sizes: ClassSizes, pos: Tensor | None
    ) -> tuple[Tensor, State]:
        part = problem.part
        w = part.weight if self.consistent is None else part.affinity
        f, wq = problem.labels.new_zeros(len(part.nodes), len(problem.classes)), w
        f[problem.labelled] = problem.labels
        steps = paper.steps(
            self.diffusivity,
            self.consistent,
            self.num_steps,
            f,
            part.graph,
            w,
            part.components.index,
            pos,
            step_size=self.step_size,
            fuse=self.uses_kernels,
        )
        for state in self._progress(steps, self.num_steps):
            f, wq = state
        reached = (f > 0).any(1, keepdim=True)
        return sizes.enforce_(f) * reached, State(
            problem, wq / w, self.num_steps, bool(reached.all())
        )

    def _bind(self, part: Part, pos: Tensor | None) -> Callable[[Tensor], Tensor]:
        evaluate = bind(
            self.diffusivity, self.consistent, part.graph, part.affinity, pos, part.components.index
        )
        if is_bounded(self.diffusivity):
            return evaluate
        return lambda f: (
            ((q := evaluate(f)) + q[part.graph.reverse()]) / 2
        )  # The solver needs symmetry.

    def _apply_defaults(self) -> None:
        if self._open_sigma and isinstance(self.diffusivity, Diffusivity):
            current = self._defaults > 1
            self.diffusivity._set_sigma(paper.SIGMA if current else 0.5, relative=current)

    def _signature(self) -> tuple:
        """What the diffusivity of a warm start depends on, beside the graph."""
        values = [tensor.flatten().tolist() for tensor in (*self.parameters(), *self.buffers())]
        return repr(self), repr(self.consistent), self.num_steps, self.settings, values

    def _progress(self, steps: Any, total: int, initial: int = 0) -> Any:
        return tqdm(steps, "Propagating labels", total, initial=initial, disable=not self.progress)

    def _warn(self, result: PropagationResult, inputs: Inputs) -> None:
        halo = inputs.graph.halo
        own = result.labels[: None if halo is None else halo.num_own]
        counts = torch.stack([(own < 0).sum(), own.new_full((), len(own))])
        unreached, count = reduced(counts, halo).tolist()
        if not result.converged and self.method == "poisson":
            message = f"The solver did not converge in {self.max_iter} iterations"
            warn(f"{message}; raise 'max_iter' or 'tol'", ConvergenceWarning)
        if unreached:
            remedy = "label a node in each component, or add edges"
            if not result.converged and self.method == "paper":
                remedy = "raise 'num_steps' or 'sigma'"
            warn(
                f"No label reaches {unreached} of the {count} nodes, which get zero scores "
                f"and no class; {remedy}",
                UnreachedWarning,
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.diffusivity}, method={self.method!r})"
