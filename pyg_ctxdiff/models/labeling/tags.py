"""What a run on tags found."""

from functools import cached_property

import torch
from torch import Tensor

from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.models.label_propagation.inputs import Inputs
from pyg_ctxdiff.models.labeling.choose import choose, need_by_doubt
from pyg_ctxdiff.models.labeling.result import Outcome, PropagationResult


class TagResult:
    """What `ContextLabelPropagation(multilabel=True).solve` returns. It can be the next `init`.

    Attributes:
        labels: 0 or 1 for each node and tag `[N, T]`, or -1 where nothing known of a tag reaches.
        scores: The chance of each tag `[N, T]`, or 0 where nothing reaches. Known entries stay.
        mask: Which nodes had a known tag `[N]`.
        tags: Each tag's `PropagationResult`, with the classes 0 and 1. They give its
            `label_quality`, its `class_model`, and the rest.
        diffusivity: The last factor on each edge's weight `[E]`, which all tags share.
        converged: False if the solver ran out of iterations.
        num_iterations: The solver's iterations over all its solves.
    """

    def __init__(self, inputs: Inputs, tags: list[PropagationResult]) -> None:
        self._inputs, self.tags = inputs, tags
        self.labels = torch.stack([tag.labels for tag in tags], 1)
        self.mask = torch.stack([tag.mask for tag in tags]).any(0)
        self.converged = all(tag.converged for tag in tags)
        self.num_iterations = max(tag.num_iterations for tag in tags)

    @cached_property
    def scores(self) -> Tensor:
        p = torch.stack([tag.scores[:, 1] for tag in self.tags], 1)
        known = torch.stack([tag.mask for tag in self.tags], 1)
        # Where all that is known of a tag agrees, the other answer keeps half a label's chance.
        graphs = Groups.by(self._inputs.batch)
        least = graphs.spread(0.5 / (graphs.sum(known.float()) + 1.01)).to(p.dtype)
        sure = ((p == 0) | (p == 1)) & (self.labels >= 0) & ~known
        one_sided = torch.stack([(tag.scores == 0).any(1) for tag in self.tags], 1)
        return (p - least).abs().where(sure & one_sided, p)

    @property
    def diffusivity(self) -> Tensor:
        return self.tags[0].diffusivity

    @torch.no_grad()
    def suggest(self, n: int) -> Tensor:
        """The `n` nodes to label next, among those with an unknown tag: varied ones, in doubt."""
        p = self.scores.to(self._inputs.weight.dtype)
        doubt = (1 - (2 * p - 1).abs()).mean(1)
        need = need_by_doubt(doubt / doubt.max().clamp(min=1e-6))
        with torch.autocast(p.device.type, enabled=False):
            reached = (self.labels >= 0).all(1)
            done = torch.stack([tag.mask for tag in self.tags]).all(0)[self._inputs.labels.nodes]
            return choose(
                self._inputs.keeping(done), self.tags[0]._outcome.features, n, need, reached
            )

    def __repr__(self) -> str:
        return f"TagResult(num_nodes={len(self.labels)}, num_tags={len(self.tags)})"


def earlier_outcome(init: object) -> Outcome | None:
    if not isinstance(init, PropagationResult | TagResult | None):
        raise TypeError(f"'init' must be a result of solve (got {type(init).__name__})")
    return None if init is None else (init.tags[0] if isinstance(init, TagResult) else init)._on_all
