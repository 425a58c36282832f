from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import Linear, Module, ReLU, Sequential
from torch_geometric.nn.inits import reset
from torch_geometric.utils import is_sparse

from pyg_ctxdiff import ops
from pyg_ctxdiff._checks import (
    check_batch,
    check_choice,
    check_count,
    check_finite,
    check_positive,
    check_tensor,
)
from pyg_ctxdiff._features import as_matrix, check_dtype, check_features, widen
from pyg_ctxdiff._waits import one_wait
from pyg_ctxdiff.exceptions import warn_unused
from pyg_ctxdiff.graph import complete_graph
from pyg_ctxdiff.graph.adjacency import Adjacency, Graph, prepare_for
from pyg_ctxdiff.graph.within import MAX_EDGES
from pyg_ctxdiff.nn.defaults import Default, VersionedDefaults
from pyg_ctxdiff.nn.explain import refuse_edge_mask
from pyg_ctxdiff.nn.messages import Flux, SquaredDistance
from pyg_ctxdiff.nn.numerics import gaussian
from pyg_ctxdiff.nn.scale import Scale

_AUTO, _EPS = Default("auto"), 0.25


class TMDLayer(VersionedDefaults, Flux, SquaredDistance):
    r"""One step of target-measure diffusion on the output f of any layer, after Meng et al.,
    *Neural TMDlayer* (ICCV 2021). From that layer's input x, with z = encoder(x):

    .. math:: K_{ij} = \exp(-\|z_i - z_j\|^2 / 4\varepsilon), \quad \rho_i = \sum_j K_{ij}, \quad
        \pi_i = \operatorname{sigmoid}(\mathrm{density}(z_i)), \quad
        P_{ij} \propto K_{ij} \pi_j / \rho_j,

    .. math:: f' = f + \Delta t \, L f, \qquad L = (P - I) / \varepsilon,

    where the rows of P sum to 1 and Δt is learned. L approximates Δ + ∇log(π²)·∇, however unevenly
    the points were sampled.

    The sums run over a node itself, once, and over its incoming edges; the values of a sparse
    adjacency matrix are ignored. Without edges they run over all nodes of its graph, so a sample's
    result depends on the others that `batch` groups it with. It costs O(E C) time and O(N C + E)
    memory, where E is then the number of pairs.

    Paper: https://arxiv.org/abs/2108.08891. The form along given edges is ours, as is `"auto"`.

    Args:
        in_channels: The number of features of `x`.
        eps: The kernel's width ε, as a number in the squared units of z. The paper's is 0.25.
            `"auto"` is 0.25 too, but measures z in typical differences: the root mean square
            across the edges of each graph of `batch`. The default encoder then gets each graph's
            `x` centred and scaled, so that neither its units nor its width matter.
        encoder: A module from `x` to z `[N, latent_channels]`. By default it is linear.
        density: A module from z to the logit of π, `[N]` or `[N, 1]`. By default a small MLP.
        latent_channels: The width of z, for the default modules.
        step_size: The start of Δt, by default 0.4 ε. Values stay in their range while Δt ≤ ε.
        operator: `"generator"`, or `"original"` for the P / ε − I of the authors' code, which
            changes even a constant f.
        max_edges: Without edges, refuse more pairs than this.
        fuse: Use compiled kernels that store no messages. With `False`, `message` is called.

    Shapes:
        - **input:** `x` `[N, in_channels]`, `out` (f, by default `x`) `[N, *]`, `edge_index`
          `[2, E]`, `batch` `[N]`
        - **output:** like `out`

    Example:
        >>> TMDLayer(4)(torch.randn(3, 4), torch.full((3,), 7.0)).tolist()
        [7.0, 7.0, 7.0]
    """

    def __init__(
        self,
        in_channels: int,
        *,
        eps: float | str = _AUTO,
        encoder: Module | None = None,
        density: Module | None = None,
        latent_channels: int = 16,
        step_size: float | None = None,
        operator: str = "generator",
        max_edges: int = MAX_EDGES,
        fuse: bool = True,
    ) -> None:
        super().__init__(fuse)
        self.in_channels = check_count("in_channels", in_channels)
        self.relative, self._has_open_options = isinstance(eps, str), eps is _AUTO
        if self.relative and eps != _AUTO:
            raise ValueError(f"'eps' must be a number or 'auto' (got {eps!r})")
        self.eps = eps = _EPS if self.relative else check_positive("eps", eps)
        self.operator = check_choice("operator", operator, ("generator", "original"))
        self.max_edges = check_count("max_edges", max_edges, minimum=0)
        width = check_count("latent_channels", latent_channels)
        self._latent_channels = width if density is None else None
        both = encoder is not None and density is not None
        warn_unused("beside 'encoder' and 'density'", latent_channels=both and width != 16)
        self._any_input = encoder is not None
        self.encoder = Linear(in_channels, width) if encoder is None else encoder
        if density is None:
            density = Sequential(Linear(width, width), ReLU(), Linear(width, 1))
        self.density = density
        self._step_size = check_positive("step_size", 0.4 * eps if step_size is None else step_size)
        self.step_size = torch.nn.Parameter(torch.tensor(self._step_size))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        reset(self.encoder)
        reset(self.density)
        torch.nn.init.constant_(self.step_size, self._step_size)

    def forward(
        self,
        x: Tensor,
        out: Tensor | None = None,
        edge_index: Adjacency | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        with one_wait():
            if self._any_input:
                x = check_finite("x", as_matrix("x", x)).view(x.shape).to(x.dtype)
            else:
                x = check_features("x", x, self.in_channels)
                check_dtype("x", x, self.encoder)
            if edge_index is None and _looks_like_edges(out):
                raise TypeError(
                    "the second argument is 'out', the values to diffuse; "
                    "pass edges as 'edge_index='"
                )
            out = x if out is None else out
            f = check_finite("out", as_matrix("out", out))
            check_tensor("out", out, x.device)
            if f.size(0) != x.size(0):
                raise ValueError(f"'out' must have {len(x)} rows, as 'x' has (got {len(f)})")
            graphs = check_batch("batch", batch, x.size(0), x.device)
            refuse_edge_mask(self, edge_index)
            if edge_index is None:
                edge_index = complete_graph(graphs, max_edges=self.max_edges)
            graph = prepare_for(f, edge_index)

        scale = None
        if self.relative:
            scale = Scale(graph, None if batch is None else graphs, constant=bool(self.explain))
            x = x if self._any_input else scale.standardize(widen(x)).to(x.dtype)
        z = self.encoder(x)
        self._check_latent(z, x.size(0))
        logit = self.density(z)
        if logit.numel() != x.size(0):
            raise ValueError(f"'density' must return one logit per row (got {list(logit.shape)})")
        pi = logit.to(f.dtype).flatten().clamp(min=-30).sigmoid()
        change = self._generator(f, self._kernel(z.to(f.dtype), graph, scale), pi, graph)
        if self.operator == "original":
            change = change + (1 / self.eps - 1) * f
        return (f + self.step_size * change).view(out.shape).to(out.dtype)

    def _kernel(self, z: Tensor, graph: Graph, scale: Scale | None) -> Tensor:
        """K on the edges, and 0 on loops, since a node counts itself anyway."""
        source, target = graph.edge_index
        sqdist = self.edge_updater(graph, x=z if scale is None else scale.in_range(z))
        if scale is not None:
            sqdist = scale.per_typical_difference(sqdist)[1]
        return gaussian(sqdist, 2 * self.eps**0.5) * (source != target)

    def _generator(self, f: Tensor, kernel: Tensor, pi: Tensor, graph: Graph) -> Tensor:
        """L f, as a sum of differences, to which a node's own term adds nothing."""
        mass = pi / (1 + ops.edge_sum(kernel, graph))
        weight = kernel * mass.index_select(0, graph.edge_index[0])
        flux = self.propagate(graph, f=f, weight=weight)
        return flux * (-1 / self.eps / (mass + ops.edge_sum(weight, graph)))[:, None]

    def _check_latent(self, z: Tensor, num_nodes: int) -> None:
        if z.dim() != 2 or z.size(0) != num_nodes or self._latent_channels not in (None, z.size(1)):
            raise ValueError(
                f"'encoder' must return [{num_nodes}, {self._latent_channels or 'channels'}] "
                f"(got {list(z.shape)}); 'latent_channels' sets the width"
            )

    def _apply_defaults(self) -> None:
        if self._has_open_options:
            self.relative = self._defaults > 1

    def __repr__(self) -> str:
        eps = "'auto'" if self.relative else f"{self.eps:g}"
        return f"{type(self).__name__}({self.in_channels}, eps={eps})"


def _looks_like_edges(value: object) -> bool:
    if isinstance(value, Tensor) and not is_sparse(value):
        return value.dim() == 2 and value.size(0) == 2 and not value.is_floating_point()
    return isinstance(value, Graph) or is_sparse(value)
