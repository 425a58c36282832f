from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from pyg_ctxdiff._checks import check_count, check_integers
from pyg_ctxdiff.distributed.collective import checked_together, gather, total
from pyg_ctxdiff.distributed.patch import SharedGroups
from pyg_ctxdiff.distributed.problem import split
from pyg_ctxdiff.distributed.shard import Shard
from pyg_ctxdiff.models import ContextLabelPropagation
from pyg_ctxdiff.models.label_propagation import balance
from pyg_ctxdiff.models.labels import best_class, read_labels, read_prior
from pyg_ctxdiff.nn import PlainDiffusivity, SmoothDiffusivity


class ShardedLabelPropagation(Module):
    """`ContextLabelPropagation` on a graph that is sharded over the ranks.

    It runs that model's own steps, so the results differ only by rounding. A step exchanges the
    scores of the boundary nodes, and a few sums.

    Args:
        model: The model to run, by default `ContextLabelPropagation()`. It must have the default
            method, and the smooth, the plain or no diffusivity, since a shard sees one hop only.
    """

    def __init__(self, model: ContextLabelPropagation | None = None) -> None:
        super().__init__()
        self.model = ContextLabelPropagation() if model is None else model
        if not isinstance(self.model, ContextLabelPropagation):
            raise TypeError(f"'model' must be a ContextLabelPropagation (got {model!r})")
        near = type(self.model.diffusivity) in (type(None), PlainDiffusivity, SmoothDiffusivity)
        if self.model.method != "poisson" or self.model.consistent is not None or not near:
            raise ValueError(
                "'model' must have method='poisson', no 'consistent', and the diffusivity "
                "'smooth', 'plain' or None"
            )

    @torch.no_grad()
    def forward(
        self,
        y: Tensor,
        shard: Shard,
        *,
        num_classes: int | None = None,
        class_prior: Tensor | Sequence[float] | None = None,
    ) -> Tensor:
        """Score each class at each of this rank's rows.

        Args:
            y: The classes of this rank's rows `[n]`, negative where there is no label.
            shard: The graph.
            num_classes: The number of classes C. By default, the largest label plus one.
            class_prior: Known class sizes or proportions `[C]`, of the whole graph.

        Returns:
            Scores `[n, C]`. A row sums to 1, or is zero where no label reaches.
        """
        labels = self._read(y, shard, num_classes)
        prior = _read_prior(class_prior, labels)
        patch, outcome = shard._patch, None
        padded = torch.nn.functional.pad(shard._rows.send(labels), (0, 0, 0, len(patch.owners)))
        scores, problem = split(patch, shard._weight, patch._share(padded))
        if problem is not None:
            sizes = balance.sizes_from_labels(problem)
            if prior is not None:
                num_own = int((problem.nodes < patch.num_own).sum())
                whole = SharedGroups(torch.zeros_like(problem.nodes), 1, num_own)
                taken = total(scores[: patch.num_own].sum(0, keepdim=True))
                sizes = balance.share_out(problem, whole, prior, taken)
            outcome = self.model._solve(scores, problem, sizes, None)
        scores = shard._rows.answer(scores[: patch.num_own])
        self.model._warn(scores, outcome)
        return scores

    def predict(self, *args: Any, **kwargs: Any) -> Tensor:
        """Return each row's class `[n]`, or -1 where no label reaches. Called like `forward`."""
        return best_class(self(*args, **kwargs))

    def _read(self, y: Tensor, shard: Shard, num_classes: int | None) -> Tensor:
        with checked_together() as settings:
            if not isinstance(shard, Shard):
                raise TypeError(f"'shard' must be a Shard (got {type(shard).__name__})")
            y = check_integers("y", y, shard._weight.device)
            if y.shape != (shard._num_rows,):
                raise ValueError(f"'y' must have shape [{shard._num_rows}] (got {list(y.shape)})")
            if num_classes is not None:
                check_count("num_classes", num_classes)
            given = read_labels(y[y >= 0], None, num_classes)
            model = self.model
            settings["'num_classes'"] = num_classes
            settings["'model'"] = repr(model), model.num_steps, model.tol, model.max_iter
        counts, widths = zip(*gather(tuple(given.shape)), strict=True)
        if not any(counts):
            raise ValueError("'y' marks no node as labelled, on any rank")
        labels = shard._weight.new_zeros(len(y), max(widths))
        labels[y >= 0, : given.size(1)] = given.to(labels.dtype)
        return labels


def _read_prior(class_prior: Any, labels: Tensor) -> Tensor | None:
    present = total(labels.sum(0, keepdim=True))
    with checked_together() as settings:
        one_graph = present.new_zeros(1, dtype=torch.long)
        prior = None if class_prior is None else read_prior(class_prior, present, one_graph)
        settings["'class_prior'"] = None if prior is None else prior.tolist()
    return prior
