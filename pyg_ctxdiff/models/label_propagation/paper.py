"""The iteration of Kim et al.: one-hot labels diffuse for a number of steps."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import Module

from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.models.label_propagation.balance import meet_sizes_, odds_
from pyg_ctxdiff.nn import ConsistentDiffusivity, ContextDiffusion, Diffusivity
from pyg_ctxdiff.nn.numerics import normalize_rows

SIGMA = 0.6  # In typical differences.
# At the start only the labels' own edges differ, so a relative σ would close just those, for good.
_ISOTROPIC_STEPS = 8
_SHARPNESS = 20.0  # Of the softmax that stands in for the best class when sizes are counted.


def steps(
    diffusivity: Module | None,
    consistent: ConsistentDiffusivity | None,
    num_steps: int,
    f: Tensor,
    graph: Graph,
    w: Tensor,
    batch: Tensor,
    pos: Tensor | None,
    **options: Any,
) -> Iterator[tuple[Tensor, Tensor]]:
    """The values after each step, and the weights w q that it used. `options` go to the layer."""
    layer: Callable[..., ContextDiffusion] = partial(ContextDiffusion, **options)
    relative = isinstance(diffusivity, Diffusivity) and diffusivity.relative
    first = min(_ISOTROPIC_STEPS * relative, num_steps)
    for state in layer(None, num_steps=first).steps(f, graph, w, batch=batch):
        f = state[0]
        yield state
    rest = layer(diffusivity, num_steps=num_steps - first, consistent=consistent)
    yield from rest.steps(f, graph, w, batch=batch, pos=pos)


def scores_(f: Tensor, prior: Tensor | None, graphs: Groups) -> Tensor:
    """Rows that sum to 1, and that meet the known sizes of the classes. Rows of zeros stay."""
    scores = normalize_rows(f.clamp_(min=0), out=f)
    if prior is not None:
        reached = scores > 0
        meet_sizes_(odds_(scores.mul_(_SHARPNESS)).mul_(reached), prior, graphs)
    return scores
