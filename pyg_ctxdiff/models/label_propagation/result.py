"""What a run of label propagation found."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from pyg_ctxdiff.graph.adjacency import same_edges
from pyg_ctxdiff.models.label_propagation.class_model import ClassModel
from pyg_ctxdiff.models.label_propagation.inputs import Inputs
from pyg_ctxdiff.models.label_propagation.problem import Problem
from pyg_ctxdiff.models.labels import best_class


@dataclass(frozen=True)
class State:
    """Where a method stopped on a problem. The default method keeps what a warm start needs.

    Attributes:
        diffusivity: That of the last solve or step `[E]`.
        potential: The solution f `[n, C]`.
        resting: The diffusivity of a constant f `[E]`.
        winners: Each node's best class `[n]`, in the run that computed `diffusivity`.
    """

    problem: Problem
    diffusivity: Tensor
    num_iterations: int
    converged: bool
    potential: Tensor | None = None
    resting: Tensor | None = None
    winners: Tensor | None = None

    def fits(self, problem: Problem) -> bool:
        """Whether the same classes compete in the same components."""
        return (
            problem.part is self.problem.part
            and torch.equal(problem.classes, self.problem.classes)
            and torch.equal(problem.counts > 0, self.problem.counts > 0)
        )


class PropagationResult:
    """What `ContextLabelPropagation.solve` returns. Pass it to the next call as `init`.

    Attributes:
        labels: Each node's class `[N]`, or -1 where no label reaches.
        scores: `[N, C]`. A row sums to 1, or is zero where no label reaches.
        diffusivity: The last diffusivity of each edge `[E]`, which is 1 where no classes competed.
        mask: Which nodes had a label `[N]`.
        feature_weight: How much `x` counted in each graph `[graphs]`, from 0 to 1.
        class_model: If it counted in a call on one graph, the `ClassModel` for new rows, else None.
        converged: False if the solver ran out of iterations, or the paper's steps left nodes out.
        num_iterations: The solver's iterations over all its solves, or the paper's steps.
    """

    def __init__(
        self,
        inputs: Inputs,
        scores: Tensor,
        state: State | None,
        model: tuple,
        feature_weight: Tensor | None = None,
        class_model: ClassModel | None = None,
    ) -> None:
        self._inputs, self._state, self._model = replace(inputs, x=None), state, model
        self._feature_weight, self.class_model = feature_weight, class_model
        self._scores = scores.to(inputs.dtype)  # Only of the classes that have a label.
        best = best_class(self._scores)
        self.labels = torch.nn.functional.pad(inputs.labels.classes, (0, 1), value=-1)[best]
        self.mask = torch.zeros_like(best, dtype=torch.bool).index_fill_(
            0, inputs.labels.nodes, True
        )
        self.converged = state is None or state.converged
        self.num_iterations = 0 if state is None else state.num_iterations

    @cached_property
    def scores(self) -> Tensor:
        return self._inputs.labels.widen(self._scores)

    @property
    def feature_weight(self) -> Tensor:
        if self._feature_weight is None:
            return self._scores.new_zeros(self._inputs.num_graphs)
        return self._feature_weight

    @cached_property
    def diffusivity(self) -> Tensor:
        graph = self._inputs.graph
        out = self._scores.new_ones(graph.num_edges)
        if self._state is not None:
            out[:] = self._state.problem.part.on_edges_of(graph, self._state.diffusivity, 1)
        return out

    def __repr__(self) -> str:
        return (
            f"PropagationResult(num_nodes={len(self.labels)}, converged={self.converged}, "
            f"num_iterations={self.num_iterations})"
        )


def earlier_state(init: object, inputs: Inputs, model: tuple) -> State | None:
    """The state that a warm start can go on from, if there is one."""
    if init is None:
        return None
    if not isinstance(init, PropagationResult):
        raise TypeError(f"'init' must be a result of solve (got {type(init).__name__})")
    old, graph = init._inputs, inputs.graph
    if not same_edges(old.graph, graph):
        raise ValueError("'init' is a result on other edges, or on another device")
    same = old.weight.dtype == inputs.weight.dtype and torch.equal(old.weight, inputs.weight)
    return init._state if same and init._model == model and graph.halo is None else None
