"""The width σ of a diffusivity: checking it, and measuring the differences that it must suit."""

from typing import Any

import torch
from torch import Tensor

from pyg_ctxdiff import ops
from pyg_ctxdiff._checks import check_positive
from pyg_ctxdiff._foreign import is_transformed
from pyg_ctxdiff.exceptions import InputWarning, warn
from pyg_ctxdiff.graph import Graph, prepare
from pyg_ctxdiff.graph.halo import reduced
from pyg_ctxdiff.nn.numerics import gaussian

_SAMPLE = 256
_CLOSED = 1e-4  # A mean similarity below this moves next to nothing.


def check_sigma(sigma: Any) -> float | str:
    if isinstance(sigma, str):
        if sigma != "auto":
            raise ValueError(f"'sigma' must be a number or 'auto' (got {sigma!r})")
        return sigma
    if not 1e-15 <= check_positive("sigma", sigma) <= 1e15:
        raise ValueError(f"'sigma' must lie between 1e-15 and 1e15 (got {sigma}); rescale 'f'")
    return float(sigma)


def mean_over_edges(sqdist: Tensor, graph: Graph, batch: Tensor | None) -> Tensor:
    """At each node `[N]`, the mean of `sqdist` over the edges of its graph that are no loops."""
    source, target = graph.edge_index
    sums = torch.stack([ops.edge_sum(v, graph) for v in (sqdist, (source != target).to(sqdist))], 1)
    if batch is None or graph.halo is not None:  # A sharded graph is one graph.
        own = sums if graph.halo is None else sums[: graph.halo.num_own]
        sums = reduced(own.sum(0), graph.halo).expand_as(sums)
    else:
        # One node gathers each graph's sums. That keeps all shapes fixed, for torch.compile.
        head = torch.searchsorted(batch.sort().values, batch.contiguous())
        nodes = torch.arange(len(batch), device=batch.device)
        sums = ops.neighbor_sum(sums, None, prepare(torch.stack([nodes, head]), len(batch)))[head]
    return sums[:, 0] / sums[:, 1].clamp(min=1)


def warn_if_closed(f: Tensor, graph: Graph, sigma: float | Tensor) -> None:
    """Look at a sample of the edges, and warn if a fixed σ closes them."""
    if torch.compiler.is_compiling() or is_transformed():
        return
    with torch.no_grad():
        source, target = graph.edge_index[:, :: -(-graph.num_edges // _SAMPLE) or 1]
        sqdist, counted = (f[source] - f[target]).square().sum(1), source != target
        if (gaussian(sqdist, sigma) * counted).sum() < _CLOSED * counted.sum():
            warn(
                f"'sigma' = {float(sigma):.3g} closes the edges, since 'f' differs far more across "
                "them, so next to nothing diffuses; use sigma='auto', or a larger number",
                InputWarning,
            )
