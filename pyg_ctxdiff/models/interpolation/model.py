from __future__ import annotations

from functools import partial

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from pyg_ctxdiff import ops
from pyg_ctxdiff._checks import check_count, check_positive, require_range
from pyg_ctxdiff._features import as_matrix
from pyg_ctxdiff.exceptions import UnreachedWarning, warn
from pyg_ctxdiff.graph.adjacency import Adjacency, Graph, check_graphs, edge_weights, prepare_for
from pyg_ctxdiff.graph.components import reach, simplify
from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.models.interpolation.gaps import Gaps, extreme
from pyg_ctxdiff.nn.diffusion.resolver import bind, resolve_diffusivity
from pyg_ctxdiff.nn.messages import Flux

_SIGMA, _FLOOR = 3.0, 0.02
_GAIN = 1 / 3  # More would blur the borders, and less would leave spikes.
_GUIDES = 192
_WEAKEST = 1e-12  # Of a graph's largest weight.


class ContextInterpolation(Flux):
    r"""Fill in the NaN among the values on a graph's nodes, and keep the borders between regions.

    Each missing value becomes a weighted mean of its neighbours:

    .. math:: \sum_j w_{ij} q_{ij} g_j (f_i - f_j) = 0.

    The diffusivity q is recomputed from the solution, which weakens the edges across a jump. All
    columns share it, and up to 192 evenly spaced ones set it. The gain g is 1 on missing values.
    Known ones count more where they are few, as in Shi, Osher and Zhu (2017), or they would be
    spikes on a flat ground. On a path they do not, and the values between two lie on a line.

    Known values stay, and each column may have its own gaps and unit. No result leaves the range
    of its column's known values. One that none of them reaches is their mean, or 0 if there are
    none. The graph is read as undirected. A call costs O(E C) time per solver iteration and
    O(N C + E) memory, and has no gradient.

    Paper: https://doi.org/10.1007/s10915-017-0421-z. The diffusivity and the rule for g are ours.

    Args:
        diffusivity: `"plain"`, `"smooth"`, `"local_match"`, a module that maps `(f, edge_index)`
            to a non-negative value per edge, or `None` for smooth results without borders.
        num_steps: How many times q is recomputed.
        sigma: The `sigma` of a diffusivity given by name: by default 3 typical differences.
        tol: The solver stops once its error seems to be under this share of a column's range.
        fuse: Use compiled kernels that store no messages. With `False`, `message` is called.

    Example:
        >>> path = torch.tensor([[0, 1, 2], [1, 2, 3]])
        >>> ContextInterpolation()(torch.tensor([1.0, torch.nan, torch.nan, 4.0]), path)
        tensor([1., 2., 3., 4.])
    """

    def __init__(
        self,
        diffusivity: str | Module | None = "plain",
        *,
        num_steps: int = 1,
        sigma: float | None = None,
        tol: float = 1e-2,
        fuse: bool = True,
    ) -> None:
        super().__init__(fuse)
        width = _SIGMA if sigma is None else sigma
        self.diffusivity = resolve_diffusivity(
            diffusivity, width, chosen=sigma is not None, fuse=fuse, relative=True
        )
        self.num_steps = check_count("num_steps", num_steps, minimum=0)
        self.tol = check_positive("tol", tol)
        self.explain = False  # It runs on a graph of its own, which an edge mask would not fit.

    @torch.no_grad()
    @torch.compiler.disable
    def forward(
        self,
        values: Tensor | Data,
        edge_index: Adjacency | None = None,
        edge_weight: Tensor | None = None,
        *,
        batch: Tensor | None = None,
    ) -> Tensor:
        """Return the values with their gaps filled.

        Args:
            values: Floats `[N, *]`, with NaN for a gap. Or a `Data` or `Batch`, whose `x`,
                `edge_index` or `adj_t`, `edge_weight` and `batch` stand in for the arguments.
            edge_index: The edges `[2, E]`, or a sparse `adj_t`.
            edge_weight: Non-negative weights `[E]`.
            batch: Each node's graph `[N]`.
        """
        if isinstance(data := values, Data):
            values, batch = data.x, data.batch if batch is None else batch
            if edge_index is None:
                edge_index = data.get("edge_index", data.get("adj_t"))
                edge_weight = data.edge_weight if edge_weight is None else edge_weight
        given = as_matrix("values", values)
        missing = given.isnan()
        known = given.nan_to_num(0, torch.inf, -torch.inf)
        require_range(known, -torch.inf, "'values' has an infinite value in row {}")
        graph = prepare_for(given, edge_index)
        weight = edge_weights(graph, edge_weight, given)
        graphs = Groups.by(check_graphs(batch, graph))
        if graph.halo is not None:
            raise ValueError("'edge_index' is a shard, and values cannot be filled in on one")
        if not missing.any():
            return values.detach().clone()
        if missing.all():
            raise ValueError("'values' is NaN everywhere, so there is nothing to fill in from")

        with torch.autocast(given.device.type, enabled=False):
            graph, weight = simplify(graph, weight)
            _warn_of_unreached(missing, graph, graphs)
            low, high = (graphs.spread(end) for end in _ranges(given, graphs))
            # Each column gets a mean of 0 and a deviation of 1, in two steps that cannot overflow.
            span = (high / 2 - low / 2).clamp(min=torch.finfo(known.dtype).tiny)
            present = (~missing).to(known.dtype)
            count = graphs.sum(present).clamp(min=1)
            known.div_(2).sub_(low / 2).div_(span).masked_fill_(missing, 0)
            mean = graphs.spread(graphs.sum(known) / count)
            known.addcmul_(present, mean, value=-1)
            unit = (graphs.sum(known.square()) / count).sqrt().clamp(min=1e-6)
            del present
            flux = partial(self.propagate, graph)
            known /= graphs.spread(unit)
            gaps = Gaps(known, missing, graph, graphs, flux, 1 / unit, self.uses_kernels)
            share = self._fill(gaps, weight).mul_(graphs.spread(unit)).add_(mean).clamp_(0, 1)
            filled = (low * (1 - share)).addcmul_(high, share).clamp_(low, high)
        return filled.where(missing, given).to(values.dtype).view(values.shape)

    def _fill(self, gaps: Gaps, weight: Tensor) -> Tensor:
        graph, graphs = gaps.graph, gaps.graphs
        target, reverse = graph.edge_index[1], graph.reverse()
        weight = (weight / graphs.spread(graphs.max(weight, target), target)).clamp_(min=_WEAKEST)
        share = weight * ops.inverse_degree(weight, graph).index_select(0, target)
        # From a node of a path, half of all walks are back after two steps, and none gets away.
        escape = (1 - 2 * ops.edge_sum(share * share[reverse], graph)).clamp_(min=0) * _GAIN
        diffusivity = bind(self.diffusivity, None, graph, weight, None, graphs.index)
        f, guided = torch.zeros_like(gaps.values), weight
        every = torch.arange(f.size(1), device=f.device)
        guides = every[:: -(-len(every) // _GUIDES)]
        for _ in range(0 if self.diffusivity is None else self.num_steps):
            gaps.solve_(f, guides, guided, escape, self.tol)
            q = diffusivity(f[:, guides] + gaps.values[:, guides])
            guided = weight * (q.lerp(q[reverse], 0.5) + _FLOOR)
        gaps.solve_(f, every[gaps.values.any(0)], guided, escape, self.tol)
        return f

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.diffusivity})"


def _ranges(values: Tensor, graphs: Groups) -> list[Tensor]:
    """The least and the largest known value of each graph's columns `[G, C]`, or else zeros."""
    ends = ("amin", torch.inf), ("amax", -torch.inf)
    return [extreme(values.nan_to_num(v), graphs, name).nan_to_num_(0, 0, 0) for name, v in ends]


def _warn_of_unreached(missing: Tensor, graph: Graph, graphs: Groups) -> None:
    if count := int((reach(graph, (~missing.all(1)).nonzero()[:, 0]).component < 0).sum()):
        message = f"No known value reaches {count} of the {len(missing)} nodes"
        warn(f"{message}, which get the mean of their graph", UnreachedWarning)
    if count := int((graphs.sum((~missing).float()) == 0).any(0).sum()):
        warn(
            f"{count} columns of 'values' have no known value in a graph, and get 0",
            UnreachedWarning,
        )
