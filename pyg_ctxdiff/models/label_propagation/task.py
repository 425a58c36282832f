"""A call that can be repeated with other labels, and where one ended."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_ctxdiff.models.label_propagation.class_model import ClassModel
from pyg_ctxdiff.models.label_propagation.features import Features
from pyg_ctxdiff.models.label_propagation.inputs import Inputs
from pyg_ctxdiff.models.label_propagation.problem import Problem
from pyg_ctxdiff.models.label_propagation.settings import PropagationSettings


@dataclass(frozen=True)
class State:
    """Where a method stopped on a problem. The default method keeps what a warm start needs.

    Attributes:
        diffusivity: That of the last solve or step `[E]`.
        potential: The solution f `[n, C]`.
        resting: The diffusivity of a constant f `[E]`.
        winners: Each node's best class `[n]`, in the run that computed `diffusivity`. It is None
            if the features needed only the first solve.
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


class Outcome(NamedTuple):
    """Scores `[N, C]` of the classes that have a label, and how they came about.

    `state` is None if no classes competed, and `feature_weight` if features played no part.
    """

    scores: Tensor
    state: State | None
    feature_weight: Tensor | None = None
    class_model: ClassModel | None = None

    def trust(self, inputs: Inputs) -> Tensor:
        """How much the features counted at each node `[N]`."""
        if self.feature_weight is None:
            return self.scores.new_zeros(len(self.scores))
        return self.feature_weight[inputs.batch]


@dataclass(frozen=True)
class Task:
    """The inputs of a call, with the model that it was made on.

    Attributes:
        signature: Equal for models that compute the same diffusivity.
        method: The model, as `run` calls it.
    """

    inputs: Inputs
    features: Features | None
    settings: PropagationSettings
    signature: tuple
    method: Callable[["Task", State | None, bool], Outcome]

    def run(self, old: State | None, warm: bool = False) -> Outcome:
        """Reuse what an `old` state on the same graph has that does not depend on the labels.

        If `warm`, also go on from its solution.
        """
        return self.method(self, old, warm)

    def keeping(self, kept: Tensor) -> "Task":
        """With only the labels that a mask `[L]` marks. Every class must keep one."""
        labels = self.inputs.labels
        nodes, rows, weight = labels.nodes[kept], labels.rows[kept], labels.weight[kept]
        labels = labels._replace(nodes=nodes, rows=rows, weight=weight)
        return replace(self, inputs=self.inputs.with_labels(labels))
