from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import normalize
from torch_geometric.data import Batch, Data
from tqdm import tqdm

from pyg_ctxdiff._checks import check_choice, check_count, check_data, check_positive, check_share
from pyg_ctxdiff._foreign import split_like
from pyg_ctxdiff.exceptions import (
    ConvergenceWarning,
    InputWarning,
    UnreachedWarning,
    warn,
    warn_unused,
)
from pyg_ctxdiff.graph.adjacency import Adjacency, prepare_for
from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.graph.halo import reduced
from pyg_ctxdiff.models.label_propagation import paper, run, tags
from pyg_ctxdiff.models.label_propagation.flow import Flow
from pyg_ctxdiff.models.label_propagation.inputs import Inputs, features_of, from_data, read_inputs
from pyg_ctxdiff.models.label_propagation.method import Beliefs, label_each
from pyg_ctxdiff.models.label_propagation.prepared import Prepared, prepare_graphs
from pyg_ctxdiff.models.label_propagation.problem import Part, Problem, assemble, split
from pyg_ctxdiff.models.label_propagation.readout.network import trained
from pyg_ctxdiff.models.label_propagation.run import Flowed, FlowState
from pyg_ctxdiff.models.label_propagation.settings import PropagationSettings
from pyg_ctxdiff.models.labeling.quality import believed
from pyg_ctxdiff.models.labeling.result import Outcome, PropagationResult
from pyg_ctxdiff.models.labeling.tags import TagResult, earlier_outcome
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
    classes. A small trained network, the read-out, then weighs the flow against other simple
    sources of evidence, and gives probabilities. Its weights come with the package, and are no
    part of the `state_dict`. The manual's page on the method has every step. Nothing needs tuning.

    Features `x` add regressions, trees and class means as sources. That takes O(N r (F + M)) time
    and O(N (F + r)) memory, for r ≤ 256 principal directions and M ≤ 1,024 of the labels.

    The graph is read as undirected: weights become :math:`(W + W^\top) / 2`, repeated edges add
    up, and self-loops and edges of weight 0 are dropped. Each connected component is solved on its
    own. A call costs O(E C) time per solver iteration and O(N C + E) memory, and has no gradient.

    Papers: https://arxiv.org/abs/2006.11184 and https://arxiv.org/abs/1602.06439. Their combination
    is ours, as is the read-out.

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
        feature_weight: With 0, only the graph counts. By default, as with 1, the read-out judges
            how far to trust `x`. A number between mixes the two results.
        distrust: Set aside the labels that the others speak against, and give their nodes a class
            like any other. If there are any, the call takes twice as long.
        multilabel: Read `y` as tags `[N, T]`: 1, 0, or NaN for unknown. A node may have any number
            of them, and the result is the chance of each. The flow is solved for all tags at once,
            and the read-out runs once for each.
        settings: The other constants of the flow.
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
        multilabel: bool = False,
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
        self.settings, self.multilabel = settings or PropagationSettings(), multilabel
        if multilabel and method == "paper":
            raise ValueError("multilabel=True needs the default method, not 'paper'")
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
        y: Tensor | Data | None,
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
        y_soft: Tensor | None = None,
    ) -> Tensor:
        """Give the probability of each class at each node.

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
            class_prior: Known class sizes or proportions, `[C]` or `[graphs, C]`. The
                probabilities then add up to them. For tags, the share of nodes with each `[T]`.
            x: Features `[N, F]`, dense or sparse, to use as evidence. They also label the
                nodes that no label reaches, unless those lie far out, and a class can then win in
                a component that has no label of it.
            label_weight: What each node's label counts for `[N]`, against the other labels of its
                class. An ordinary one counts 1.
            y_soft: Another model's probabilities `[N, C]`, or its classes `[N]`. A row of zeros or
                NaN, or -1, is no guess. Labels outweigh the guesses, and show how far to trust
                them. With guesses, `y` may hold no label, or be `None`. For tags, it has the
                shape of `y`.

        Returns:
            Probabilities `[N, C]`, or the scores of `"paper"`. A row sums to 1, or is zero where no
            label reaches; one warning counts such nodes. Labelled nodes keep their labels, unless
            `distrust` is set. For tags, the chance of each `[N, T]`.
        """
        return self.solve(
            y,
            edge_index,
            mask,
            edge_weight,
            batch=batch,
            num_classes=num_classes,
            pos=pos,
            class_prior=class_prior,
            x=x,
            label_weight=label_weight,
            y_soft=y_soft,
            _keep=False,
        ).scores

    def predict(self, *args: Any, **kwargs: Any) -> Tensor:
        """Return each node's class `[N]` or tags `[N, T]`, or -1 where no label reaches.

        It is called like `forward`.
        """
        return self.solve(*args, **kwargs, _keep=False).labels

    @torch.no_grad()
    @torch.compiler.disable
    def solve(
        self,
        y: Tensor | Data | None,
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
        y_soft: Tensor | None = None,
        init: PropagationResult | TagResult | None = None,
        quiet: bool = False,
        _keep: bool = True,
    ) -> Any:
        """Like `forward`, but return all that it found: a `PropagationResult`, or a `TagResult`.

        Args:
            init: An earlier result on the same edges, to go on from after labels were added,
                changed or withdrawn. That is faster, and gives nearly the labels of a fresh start.
                Leave out `edge_index`, and the call takes the graph, its weights, `batch` and `x`
                from `init`, as far as that used them, with all that was prepared from them.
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
        if y_soft is not None and (self.method == "paper" or not self.settings.read_out):
            raise ValueError("'y_soft' needs the read-out, so not method='paper' or read_out=False")
        if self.method == "paper" or self.feature_weight == 0:
            x = None
        elif x is None and isinstance(y, Data) and self._defaults > 1:
            x = features_of(y)
        earlier = earlier_outcome(init)
        graphs = None
        if earlier is not None and given["edge_index"] is None:
            if x is not None or edge_weight is not None or batch is not None:
                raise ValueError(
                    "without 'edge_index', 'init' gives 'x', 'edge_weight' and 'batch'"
                )
            old, graphs = earlier.inputs, earlier.graphs
            given |= {"edge_index": old.graph, "edge_weight": old.weight, "batch": old.batch}
        given |= {"x": x, "num_classes": num_classes, "class_prior": class_prior}
        given |= {"label_weight": label_weight, "y_soft": y_soft}
        inputs, each = tags.read_tags(**given) if self.multilabel else (read_inputs(**given), None)
        inputs = inputs.on_one_process() if self.distrust else inputs
        state = None if earlier is None else earlier.state_for(inputs)
        if earlier is not None and graphs is not None:
            inputs = inputs.like(earlier.inputs)
        if self.consistent is not None and inputs.graph.num_nodes:
            pos = self.consistent._check(pos, inputs.weight, inputs.graph).clone()
        with torch.autocast(inputs.weight.device.type, enabled=False):
            graphs, inputs = graphs or prepare_graphs(inputs), inputs.without_x()
            if self.method == "paper" or self.feature_weight == 0:
                graphs = [prepared._replace(features=None) for prepared in graphs]
            result: PropagationResult | TagResult
            if each is None:
                result = self._result(inputs, graphs, pos, [self._flow(inputs, pos, state, _keep)])
            else:
                each, make_flow = (
                    [own.like(inputs) for own in each],
                    partial(self._flow_on, pos=pos),
                )
                flows = tags.flow_together(inputs, each, make_flow, self._updates())
                found = [self._result(own, graphs, pos, [next(flows)]) for own in each]
                result = TagResult(inputs, found)
        if not quiet:
            self._warn(result, inputs)
            tags.warn_of_tags_without_a_no(each or [])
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

    def _result(
        self, inputs: Inputs, graphs: list[Prepared], pos: Tensor | None, flowed: list[Flowed]
    ) -> PropagationResult:
        first = last = self._outcome(inputs, graphs, flowed)
        if self.distrust and not (kept := believed(inputs, first.posterior)).all():
            inputs = inputs.keeping(kept)
            last = self._outcome(inputs, graphs, [self._flow(inputs, pos, None)])
        return PropagationResult(first, last)

    def _outcome(self, inputs: Inputs, graphs: list[Prepared], flowed: list[Flowed]) -> Outcome:
        """The read-out of a flow. Where only the flow is asked for, it waits."""
        labels = inputs.labels
        state, weight = flowed[0].state, self.feature_weight or 1
        guessed = inputs.guesses is not None
        network = trained(labels.rows.device, labels.rows.dtype, self.uses_kernels, guessed)
        scores = None
        as_stored = self._defaults == 1 and all(prepared.features is None for prepared in graphs)
        if self.method == "paper" or not self.settings.read_out or (as_stored and not guessed):
            everyone = Groups(inputs.batch, inputs.num_graphs, inputs.graph.halo)
            scores = paper.scores_(flowed[0].votes.clone(), inputs.prior, everyone)
            scores[labels.nodes] = labels.rows

        def read() -> Beliefs:
            own = flowed if scores is None else list(flowed)  # A later call may be interrupted.
            return label_each(inputs, graphs, own, network, weight)

        return Outcome(inputs, graphs, state, self.settings, read, scores)

    def _flow(
        self, inputs: Inputs, pos: Tensor | None, old: FlowState | None, keep: bool = False
    ) -> Flowed:
        labels = inputs.labels
        settled, problem = split(*inputs.simple, labels, None if old is None else old.problem.part)
        if problem is None:
            votes = assemble(labels, settled, None, None)
            return Flowed(votes, votes, None)
        found = None
        if self.method == "paper":
            found = self._paper(problem, self._positions(problem.part, pos))
        else:
            prior = problem.of_components(inputs.prior, inputs.batch)
            flow, diffusivity = self._flow_on(problem, pos, prior)
            if old is not None and self.consistent is None:
                found = run.resume(flow, diffusivity, old)
            if found is None:
                found = run.start(flow, diffusivity, self._updates(), keep)
        directions, votes = (assemble(labels, settled, problem, values) for values in found[:2])
        return Flowed(directions, votes, found.state)

    def _flow_on(
        self, problem: Problem, pos: Tensor | None, prior: Tensor | None = None
    ) -> tuple[Flow, Callable[[Tensor], Tensor]]:
        diffusivity = self._bind(problem.part, self._positions(problem.part, pos))
        resting = diffusivity(problem.labels.new_zeros(len(problem.hops), len(problem.classes)))
        flow = Flow(problem, prior, self.settings, self, self.tol, self.max_iter, resting)
        return flow, diffusivity

    def _positions(self, part: Part, pos: Tensor | None) -> Tensor | None:
        return None if pos is None or self.consistent is None else pos[part.nodes]

    def _updates(self) -> Iterator[int]:
        count = 0 if self.diffusivity is None else self.num_steps
        yield from self._progress(range(count), count + 1, 1)

    def _paper(self, problem: Problem, pos: Tensor | None) -> Flowed:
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
        votes = paper.scores_(f, None, part.components)
        directions = normalize(votes - votes.mean(1, keepdim=True))
        reached = bool(votes.any(1).all())
        return Flowed(directions, votes, FlowState(problem, wq / w, self.num_steps, reached))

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

    def _progress(self, steps: Any, total: int, initial: int = 0) -> Any:
        return tqdm(steps, "Propagating labels", total, initial=initial, disable=not self.progress)

    def _warn(self, result: PropagationResult | TagResult, inputs: Inputs) -> None:
        halo = inputs.graph.halo
        own = result.labels[: None if halo is None else halo.num_own]
        own = own.amin(1) if own.dim() == 2 else own
        rows = inputs.labels.rows
        if (
            len(rows) == len(own) > 1
            and not self.multilabel
            and (rows.amax(1) < 1).sum() > len(rows) / 2
        ):
            message = "'y' gives every node class weights, so none is left to label"
            warn(f"{message}; pass a model's probabilities as 'y_soft'", InputWarning)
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
