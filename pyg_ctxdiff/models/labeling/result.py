"""What a run of label propagation found."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from pyg_ctxdiff._checks import check_count
from pyg_ctxdiff._features import check_evidence
from pyg_ctxdiff.exceptions import CalibrationWarning, warn
from pyg_ctxdiff.graph.adjacency import same_edges
from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.models.label_propagation.class_model import ClassModel
from pyg_ctxdiff.models.label_propagation.features import Features
from pyg_ctxdiff.models.label_propagation.inputs import Inputs
from pyg_ctxdiff.models.label_propagation.method import Beliefs
from pyg_ctxdiff.models.label_propagation.prepared import Prepared
from pyg_ctxdiff.models.label_propagation.run import FlowState
from pyg_ctxdiff.models.label_propagation.settings import PropagationSettings
from pyg_ctxdiff.models.labeling import novelty
from pyg_ctxdiff.models.labeling.choose import choose, need
from pyg_ctxdiff.models.labeling.influence import influence
from pyg_ctxdiff.models.labels import best_class

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _as_in_solve(method: _Method) -> _Method:
    """Without gradients or autocast, on a graph that has nodes and is not sharded."""

    @wraps(method)
    def wrapper(self: "PropagationResult", *args: Any, **kwargs: Any) -> Any:
        if len(self._inputs.on_one_process().batch) == 0:
            raise ValueError("the graph has no nodes")
        with torch.no_grad(), torch.autocast(self.labels.device.type, enabled=False):
            return method(self, *args, **kwargs)

    return cast(_Method, wrapper)


class Outcome:
    """One run on one set of labels.

    Args:
        read: Runs the read-out.
        scores: Those to report, if they are not the read-out's. It then runs only when needed.
    """

    def __init__(
        self,
        inputs: Inputs,
        graphs: list[Prepared],
        state: FlowState | None,
        settings: PropagationSettings,
        read: Callable[[], Beliefs],
        scores: Tensor | None,
    ) -> None:
        self.inputs, self.graphs, self.state, self.settings = inputs, graphs, state, settings
        self.is_read, self._beliefs = scores is None, read if scores is not None else read()
        self.scores = self.beliefs.scores if scores is None else scores

    @property
    def beliefs(self) -> Beliefs:
        if not isinstance(self._beliefs, Beliefs):
            self._beliefs = self._beliefs()
        return self._beliefs

    @property
    def posterior(self) -> Tensor:
        return self.beliefs.posterior

    @property
    def features(self) -> Features | None:
        """Those of a lone graph. The features of several have no common directions."""
        return self.graphs[0].features if len(self.graphs) == 1 else None

    def state_for(self, inputs: Inputs) -> FlowState | None:
        """What the flow of a call with these inputs can go on from."""
        old = self.inputs
        if not same_edges(old.graph, inputs.graph):
            raise ValueError("'init' is a result on other edges, or on another device")
        same = old.weight.dtype == inputs.weight.dtype and torch.equal(old.weight, inputs.weight)
        return self.state if same and inputs.graph.halo is None else None


class PropagationResult:
    """What `ContextLabelPropagation.solve` returns. Pass it to the next call as `init`.

    Attributes:
        labels: Each node's class `[N]`, or -1 where no label reaches.
        scores: The probabilities `[N, C]`. A row sums to 1, or is zero where no label reaches.
        diffusivity: The last factor on each edge's weight `[E]`, which is near 0 between classes.
            It is 1 in components with labels of under two classes.
        mask: Which nodes had a label `[N]`, less those that `distrust` set aside.
        feature_weight: How much `x` could count in each graph `[graphs]`: 0 without it, and 1 where
            the read-out was free to judge.
        class_model: The `ClassModel` for new rows, if the read-out ran on one graph, else None.
        converged: False if the solver ran out of iterations, or the paper's steps left nodes out.
        num_iterations: The solver's iterations over all its solves, or the paper's steps.
    """

    def __init__(self, on_all: Outcome, outcome: Outcome) -> None:
        self._on_all, self._outcome, self._inputs = on_all, outcome, outcome.inputs
        self._scores = outcome.scores.to(self._inputs.dtype)
        labels, state = self._inputs.labels, outcome.state
        best = best_class(self._scores)
        self.labels = torch.nn.functional.pad(labels.classes, (0, 1), value=-1)[best]
        self.mask = torch.zeros_like(best, dtype=torch.bool).index_fill_(0, labels.nodes, True)
        self.converged = state is None or state.converged
        self.num_iterations = 0 if state is None else state.num_iterations

    @cached_property
    def scores(self) -> Tensor:
        return self._inputs.labels.widen(self._scores)

    @property
    def feature_weight(self) -> Tensor:
        if not self._outcome.is_read:
            return self._scores.new_zeros(self._inputs.num_graphs)
        return self._outcome.beliefs.feature_weight

    @cached_property
    def class_model(self) -> ClassModel | None:
        state = self._outcome.beliefs.for_new_rows if self._outcome.is_read else None
        return None if state is None else ClassModel(state)

    @cached_property
    def diffusivity(self) -> Tensor:
        graph, state = self._inputs.graph, self._outcome.state
        out = self._scores.new_ones(graph.num_edges)
        if state is not None:
            out[:] = state.problem.part.on_edges_of(graph, state.diffusivity, 1)
        return out

    @property
    def probabilities(self) -> Tensor:
        """The chance of each class `[N, C]`, or zeros where no label reaches.

        They are the `scores`, except that a given label may be wrong, and that they come from the
        read-out under any method.
        """
        return self._probabilities

    @property
    @_as_in_solve
    def confidence(self) -> Tensor:
        """The chance that `labels` is right `[N]`: the largest probability, or 1 if given.

        It warns if a graph has labels of one class only.
        """
        labels = self._inputs.labels
        graphs = Groups.by(self._inputs.batch).among(labels.nodes)
        if self._inputs.guesses is None and ((graphs.sum(labels.rows) > 0).sum(1) == 1).any():
            message = "With labels of one class only, a confidence of 1 says nothing"
            warn(f"{message}; label another class", CalibrationWarning)
        best = self._outcome.scores.argmax(1, keepdim=True)
        return self._outcome.beliefs.scores.gather(1, best)[:, 0].to(self._scores.dtype)

    @property
    @_as_in_solve
    def label_quality(self) -> Tensor:
        """The chance that a node's given label is right `[N]`, or NaN if it has none."""
        given = self._on_all.inputs.labels
        quality = (self._on_all.posterior * given.rows).sum(1).to(self._scores.dtype)
        return quality.new_full(self.labels.shape, torch.nan).index_copy_(0, given.nodes, quality)

    @_as_in_solve
    def suggest(self, n: int) -> Tensor:
        """The `n` unlabelled nodes to label next, or all that are left.

        Components that no label reaches come first. The other nodes are varied, and stand for the
        parts of the graph that are far from the labels, in doubt, or probably guessed wrongly.
        """
        inputs, scores = self._on_all.inputs, self._outcome.scores
        return choose(inputs, self._outcome.features, n, need(inputs, scores), scores.any(1))

    @_as_in_solve
    def explain(self, node: int) -> tuple[Tensor, Tensor]:
        """The labelled nodes that gave a node its class, and their shares, the largest first.

        The shares sum to 1. Both are empty for a node without a class, or if its class has only
        guesses. It costs one solve.
        """
        node = node.item() if isinstance(node, Tensor) and node.numel() == 1 else node  # type: ignore[assignment]
        if check_count("node", node, minimum=0) >= len(self.labels):
            raise ValueError(f"'node' is {node}, out of range for {len(self.labels)} nodes")
        found = self._outcome
        return influence(
            found.inputs, found.graphs, found.state, found.settings, found.scores, int(node)
        )

    @_as_in_solve
    def novelty(self, x: Tensor | None = None, new: Tensor | None = None) -> Tensor:
        """Higher means less like any known class: about 0 if typical, and at most 100.

        Args:
            x: The points that the graph was built on `[N, F]`, dense or sparse. With them, lying
                far from all others counts too, at the cost of a search by `graph.knn`. If `solve`
                had an `x`, give the same. Without them, only the graph counts.
            new: Rows `[M, F]` to rate instead of the nodes.
        """
        if x is None:
            if new is not None:
                raise ValueError("'new' needs 'x', the nodes' rows to compare it with")
            return self._remoteness.clone()
        x = check_evidence("x", x, self._outcome.scores)
        new = x if new is None else check_evidence("new", new, self._outcome.scores)
        features = self._outcome.features
        shape = len(self.labels), features.width if features else x.size(1)
        if x.shape != shape or new.size(1) != shape[1]:
            raise ValueError(
                f"'x' must have shape {list(shape)}, and 'new' as many columns "
                f"(got {list(x.shape)} and {list(new.shape)})"
            )
        return novelty.of_rows(features, self._outcome.scores, self._remoteness, x, new)

    @cached_property
    @_as_in_solve
    def _probabilities(self) -> Tensor:
        given = self._on_all.inputs.labels
        p = self._outcome.beliefs.scores.index_copy(0, given.nodes, self._on_all.posterior)
        return given.widen(p.to(self._scores.dtype))

    @cached_property
    def _remoteness(self) -> Tensor:
        return novelty.of_nodes(self._inputs, self._outcome.scores)

    def __repr__(self) -> str:
        return (
            f"PropagationResult(num_nodes={len(self.labels)}, converged={self.converged}, "
            f"num_iterations={self.num_iterations})"
        )
