"""The iteration of Kim et al.: one-hot labels diffuse for a number of steps."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import Module

from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.nn import ConsistentDiffusivity, ContextDiffusion, Diffusivity

SIGMA = 0.6  # In typical differences.
# At the start only the labels' own edges differ, so a relative σ would close just those, for good.
_ISOTROPIC_STEPS = 8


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
