"""What a run of label propagation found."""

from functools import cached_property

import torch
from torch import Tensor

from pyg_ctxdiff.graph.adjacency import same_edges
from pyg_ctxdiff.models.label_propagation.inputs import Inputs
from pyg_ctxdiff.models.label_propagation.task import Outcome, Task
from pyg_ctxdiff.models.labels import best_class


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

    def __init__(self, task: Task, outcome: Outcome) -> None:
        inputs, state = task.inputs, outcome.state
        self._task, self._outcome, self.class_model = task, outcome, outcome.class_model
        self._inputs, self._state = inputs, state
        self._scores = outcome.scores.to(inputs.dtype)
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
        if self._outcome.feature_weight is None:
            return self._scores.new_zeros(self._inputs.num_graphs)
        return self._outcome.feature_weight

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


def reusable(init: object, inputs: Inputs, signature: tuple) -> PropagationResult | None:
    """`init`, if a call with these inputs can build on it."""
    if init is None:
        return None
    if not isinstance(init, PropagationResult):
        raise TypeError(f"'init' must be a result of solve (got {type(init).__name__})")
    old, graph = init._inputs, inputs.graph
    if not same_edges(old.graph, graph):
        raise ValueError("'init' is a result on other edges, or on another device")
    same = old.weight.dtype == inputs.weight.dtype and torch.equal(old.weight, inputs.weight)
    return init if same and init._task.signature == signature and graph.halo is None else None
