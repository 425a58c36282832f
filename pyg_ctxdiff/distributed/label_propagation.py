from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn import Module

from pyg_ctxdiff._checks import MOST_UNUSED, check_count, check_integers, check_tensor
from pyg_ctxdiff.distributed.collective import checked_together, gather
from pyg_ctxdiff.distributed.inputs import check_own_points
from pyg_ctxdiff.distributed.shard import Shard
from pyg_ctxdiff.models import ContextLabelPropagation
from pyg_ctxdiff.nn import Diffusivity, LocalMatchDiffusivity


class ShardedLabelPropagation(Module):
    """`ContextLabelPropagation` on a graph that is sharded over the ranks.

    It runs that model's own steps, so the results differ only by rounding. A step exchanges the
    scores of the boundary nodes, and a few sums.

    Args:
        model: The model to run, by default `ContextLabelPropagation()`. It must have the default
            method, and no diffusivity or a `Diffusivity`. Local match does not work, since a shard
            sees one hop only.
    """

    def __init__(self, model: ContextLabelPropagation | None = None) -> None:
        super().__init__()
        self.model = ContextLabelPropagation() if model is None else model
        if not isinstance(self.model, ContextLabelPropagation):
            raise TypeError(f"'model' must be a ContextLabelPropagation (got {model!r})")
        q = self.model.diffusivity
        near = isinstance(q, Diffusivity | None) and not isinstance(q, LocalMatchDiffusivity)
        if self.model.method != "poisson" or self.model.consistent is not None or not near:
            raise ValueError(
                "'model' must have method='poisson', no 'consistent', and as its diffusivity "
                "None or a Diffusivity other than 'local_match'"
            )

    def forward(
        self,
        y: Tensor,
        shard: Shard,
        *,
        num_classes: int | None = None,
        class_prior: Tensor | Sequence[float] | None = None,
        x: Tensor | None = None,
    ) -> Tensor:
        """Score each class at each of this rank's rows.

        Args:
            y: The classes of this rank's rows `[n]`, negative where there is no label.
            shard: The graph.
            num_classes: The number of classes C. By default, the largest label plus one.
            class_prior: Known class sizes or proportions `[C]`, of the whole graph.
            x: The dense features of this rank's rows `[n, F]`, to use as evidence.

        Returns:
            Scores `[n, C]`. A row sums to 1, or is zero where no label reaches.
        """
        y, num_classes = self._check(y, shard, num_classes, class_prior, x)
        options = {"num_classes": num_classes, "class_prior": class_prior}
        options["x"] = None if x is None else shard._to_owners(check_own_points(x, {}))
        scores = self.model(shard._to_owners(y), shard._graph, None, shard._weight, **options)
        return shard._from_owners(scores)

    def predict(self, *args: Any, **kwargs: Any) -> Tensor:
        """Return each row's class `[n]`, or -1 where no label reaches. Called like `forward`."""
        scores = self(*args, **kwargs)
        return scores.argmax(1).where(scores.any(1), -1)

    def _check(
        self, y: Tensor, shard: Shard, num_classes: int | None, class_prior: Any, x: Any
    ) -> tuple[Tensor, int]:
        """Raise on all ranks what the model would raise on some."""
        model = self.model
        with checked_together() as settings:
            if not isinstance(shard, Shard):
                raise TypeError(f"'shard' must be a Shard (got {type(shard).__name__})")
            y = check_integers("y", y, shard._weight.device)
            if y.shape != (shard._num_rows,):
                raise ValueError(f"'y' must have shape [{shard._num_rows}] (got {list(y.shape)})")
            settings["whether there is an 'x'"] = x is not None
            if x is not None and len(check_own_points(x, settings)) != len(y):
                raise ValueError(f"'x' must have {len(y)} rows, as 'y' has (got {len(x)})")
            if isinstance(class_prior, Tensor):
                check_tensor("class_prior", class_prior)
            settings["'num_classes'"] = (
                None if num_classes is None else check_count("num_classes", num_classes)
            )
            settings["'class_prior'"] = repr(getattr(class_prior, "tolist", lambda: class_prior)())
            settings["'model'"] = (
                repr(model),
                model.num_steps,
                model.tol,
                model.max_iter,
                model.feature_weight,
                model.settings,
            )
        needed = max(gather(int(y.max()) + 1 if len(y) else 0))
        if needed < 1:
            raise ValueError("'y' marks no node as labelled, on any rank")
        if needed > (MOST_UNUSED if num_classes is None else num_classes):
            raise ValueError(f"'y' holds the class {needed - 1}, which is beyond 'num_classes'")
        return y, num_classes or needed
