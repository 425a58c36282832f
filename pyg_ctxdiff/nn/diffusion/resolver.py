"""Choosing and calling a diffusivity that was given by name or as a module."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from pyg_ctxdiff._checks import check_choice, check_edge_values
from pyg_ctxdiff.exceptions import warn_unused
from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.graph.adjacency import as_edge_index
from pyg_ctxdiff.nn.diffusion.consistent import ConsistentDiffusivity
from pyg_ctxdiff.nn.diffusion.diffusivity import Diffusivity
from pyg_ctxdiff.nn.diffusion.local_match import LocalMatchDiffusivity
from pyg_ctxdiff.nn.diffusion.plain import PlainDiffusivity
from pyg_ctxdiff.nn.diffusion.smooth import SmoothDiffusivity
from pyg_ctxdiff.nn.diffusion.width import check_sigma, warn_if_closed

_BY_NAME = {
    "plain": PlainDiffusivity,
    "smooth": SmoothDiffusivity,
    "local_match": LocalMatchDiffusivity,
}


def resolve_diffusivity(
    choice: str | Module | None,
    sigma: float | str,
    *,
    chosen: bool,
    fuse: bool,
    learn_sigma: bool = False,
    relative: bool = False,
) -> Module | None:
    """`chosen` says whether the caller gave `sigma`."""
    sigma = check_sigma(sigma)
    if isinstance(choice, ConsistentDiffusivity):
        raise TypeError("a ConsistentDiffusivity refines a 'diffusivity'; pass it as 'consistent'")
    if choice is None or isinstance(choice, Module):
        if learn_sigma:
            raise ValueError("'learn_sigma' needs a 'diffusivity' that is given by name")
        warn_unused("unless the diffusivity is given by name, such as 'plain'", sigma=chosen)
        return choice
    layer = _BY_NAME[check_choice("diffusivity", choice, _BY_NAME)]
    return layer(sigma, relative=relative, learn_sigma=learn_sigma, fuse=fuse)


def check_consistent(consistent: Any, diffusivity: Module | None) -> ConsistentDiffusivity | None:
    if not isinstance(consistent, ConsistentDiffusivity | None):
        raise TypeError(f"'consistent' must be a ConsistentDiffusivity(dim) (got {consistent!r})")
    if consistent is not None and diffusivity is None:
        raise ValueError("'consistent' needs a 'diffusivity' to refine")
    return consistent


def is_bounded(diffusivity: Module | None) -> bool:
    """Whether its values are known to lie in [0, 1]. A user's subclass may break that."""
    return diffusivity is None or type(diffusivity) in tuple(_BY_NAME.values())


def warn_if_closed_by(diffusivity: Module | None, f: Tensor, graph: Graph) -> None:
    """Only our own diffusivities are known to fall with the similarity."""
    if (
        isinstance(diffusivity, Diffusivity)
        and is_bounded(diffusivity)
        and not diffusivity.relative
    ):
        warn_if_closed(f, graph, diffusivity.sigma)


def bind(
    diffusivity: Module | None,
    consistent: ConsistentDiffusivity | None,
    graph: Graph,
    w: Tensor,
    pos: Tensor | None,
    batch: Tensor | None = None,
) -> Callable[[Tensor], Tensor]:
    """Return q as a function of f.

    A user's own `forward` gets a plain `edge_index`, and a user's result is checked.
    """
    fit = None if consistent is None else consistent._on(pos, graph, w)

    def evaluate(f: Tensor) -> Tensor:
        if diffusivity is None:
            return torch.ones_like(w)
        if type(diffusivity).forward is Diffusivity.forward:
            q = diffusivity(f, graph, batch=batch, _trusted=True)
        else:
            q = diffusivity(f, as_edge_index(graph))
        if not is_bounded(diffusivity):
            q = check_edge_values("diffusivity", q, f, len(w))
        return q if fit is None else fit(q).diffusivity

    return evaluate
