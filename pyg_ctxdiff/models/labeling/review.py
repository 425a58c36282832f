"""What cross-validation says about a result. Each part is computed when it is first needed."""

from functools import cached_property

import torch
from torch import Tensor

from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.models.label_propagation.task import Outcome, Task
from pyg_ctxdiff.models.labeling.audit import Audit, audit, repeat
from pyg_ctxdiff.models.labeling.opinion import form_opinion, present

FEWEST, FEWEST_A_CLASS = 30, 3  # Labels that a calibration needs.


class Review:
    """A run on all labels, and with `distrust` one on those that stand the check.

    Attributes:
        given: All labels.
        task: The task with the labels that count.
        outcome: Its outcome.
    """

    def __init__(self, task: Task, outcome: Outcome, distrust: bool) -> None:
        self._all, self._plain, self._distrust = task, outcome, distrust
        self.given, self.task, self.outcome = task.inputs.labels, task, outcome
        if distrust and len(self.given.nodes) and not (trusted := self._last.believed()).all():
            self.task = task.keeping(trusted)
            self.outcome = self.task.run(outcome.state)

    @cached_property
    def posterior(self) -> Tensor:
        """The probabilities of each labelled node's classes `[L, C]`."""
        return self._last.posterior()

    def probabilities(self) -> Tensor:
        """Those of all nodes `[N, C]`."""
        inputs, found = self._all.inputs, self._last if self._distrust else self._first
        opinion = form_opinion(self.task, self.outcome, slice(None))
        churn = found.churn[Groups.by(inputs.batch).index]
        opinion = opinion.given_churn(churn, self.outcome.trust(inputs))
        out = torch.zeros_like(opinion.rivals)
        for nodes, calibration in found.calibrations(noisy=self._distrust):
            out[nodes] = calibration.probabilities(opinion.of(nodes))
        return out.index_copy_(0, inputs.labels.nodes, self.posterior)

    def has_enough_labels(self) -> bool:
        """For a calibration, in every graph that has any."""
        inputs, classes = self._all.inputs, present(self._all).sum(1)
        graphs = Groups.by(inputs.batch).among(inputs.labels.nodes)
        needed = (FEWEST_A_CLASS * classes).clamp(min=FEWEST)
        return bool(((graphs.size >= needed) & (classes > 1) | (classes == 0)).all())

    @cached_property
    def _first(self) -> Audit:
        everything = torch.ones_like(self.given.nodes, dtype=torch.bool)
        return audit(self._all, self._plain, everything)

    @cached_property
    def _last(self) -> Audit:
        return repeat(self._first, self._plain)
