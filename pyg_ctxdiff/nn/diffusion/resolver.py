"""Choosing and calling a diffusivity that was given by name or as a module."""

from torch import Tensor
from torch.nn import Module

from pyg_ctxdiff._checks import check_choice, check_edge_values, check_positive
from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.nn.diffusion.local_match import LocalMatchDiffusivity
from pyg_ctxdiff.nn.diffusion.plain import PlainDiffusivity
from pyg_ctxdiff.nn.diffusion.smooth import SmoothDiffusivity

_BY_NAME = {
    "plain": PlainDiffusivity,
    "smooth": SmoothDiffusivity,
    "local_match": LocalMatchDiffusivity,
}


def resolve_diffusivity(choice: str | Module | None, sigma: float, fuse: bool) -> Module | None:
    sigma = check_positive("sigma", sigma)
    if choice is None or isinstance(choice, Module):
        return choice
    return _BY_NAME[check_choice("diffusivity", choice, _BY_NAME)](sigma, fuse=fuse)


def is_bounded(diffusivity: Module | None) -> bool:
    """Whether its values are known to lie in [0, 1]. A user's subclass may break that."""
    return diffusivity is None or type(diffusivity) in _BY_NAME.values()


def evaluate(diffusivity: Module, f: Tensor, graph: Graph) -> Tensor:
    """Call a diffusivity. A user's own gets a plain `edge_index`, and its result is checked."""
    if is_bounded(diffusivity):
        return diffusivity(f, graph)
    return check_edge_values("diffusivity", diffusivity(f, graph.edge_index), graph.num_edges, f)
