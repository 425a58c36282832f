from __future__ import annotations

import torch
from torch import Tensor

from pyg_ctxdiff._checks import (
    check_batch,
    check_choice,
    check_count,
    check_edge_values,
    check_integers,
    check_positive,
    check_size,
)
from pyg_ctxdiff._devices import on_host_if_limited, widest
from pyg_ctxdiff._features import as_matrix, check_points, magnitude
from pyg_ctxdiff.graph import knn_graph
from pyg_ctxdiff.graph.adjacency import prepare_for
from pyg_ctxdiff.graph.groups import Groups
from pyg_ctxdiff.graph.neighbors import from_lists, to_sphere
from pyg_ctxdiff.nn.messages import SquaredDistance
from pyg_ctxdiff.nn.numerics import safe_sqrt

_LOCAL_WIDTH = 0.5  # Times the distance to the farthest neighbour.


class KNNAffinity(SquaredDistance):
    r"""The weighted, undirected k-nearest-neighbour graph of a set of points.

    Two points are joined if either is among the other's `k` nearest, with the weight

    .. math:: w_{ij} = \exp(-\|x_i - x_j\|^2 / \sigma^2).

    With `sigma="local"` each point has its own width, half the distance to its k-th neighbour, and
    an edge gets the mean of its two ends' weights (0 from an end that did not choose it). The
    weights are differentiable in `x`. The cost is that of `knn_graph`.

    Ready lists from any index may be given as `neighbors`, nearest first, in place of that search.
    The first `k` of a row count, without the point itself, repeats and entries of −1.

    Args:
        k: The number of neighbours.
        sigma: `"local"`, `"mean"` for each graph's mean neighbour distance, or a distance.
            The first two do not depend on the units of `x`.
        cosine: Measure distances between the points' directions.
        fuse: Use compiled kernels that save memory. With `False`, `edge_update` is called.

    Shapes:
        - **input:** `x` `[N, F]`, `batch` `[N]`, `neighbors` `[N, any]`
        - **output:** `edge_index` `[2, E]` sorted by target, `edge_weight` `[E]`

    Example:
        >>> edge_index, edge_weight = KNNAffinity(k=1, sigma=1.0)(torch.tensor([[0.0], [1.0]]))
        >>> edge_weight
        tensor([0.3679, 0.3679])
    """

    returns_edges = True

    def __init__(
        self, k: int = 10, *, sigma: str | float = "local", cosine: bool = False, fuse: bool = True
    ) -> None:
        super().__init__(fuse)
        self.k = check_count("k", k)
        self.cosine = cosine
        self.sigma = (
            check_choice("sigma", sigma, ("local", "mean"))
            if isinstance(sigma, str)
            else check_positive("sigma", sigma)
        )

    @torch.compiler.disable
    @on_host_if_limited
    def forward(
        self, x: Tensor, batch: Tensor | None = None, *, neighbors: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        points = check_points("x", x)
        batch = check_batch("batch", batch, len(points), points.device)
        dtype = x.dtype if x.is_floating_point() else torch.float32
        if self.cosine:
            points = to_sphere(points)
        elif not 1e-6 < magnitude(points) < 1e12:
            points = points.double()  # The squares would leave float32's range.

        k = (
            min(self.k, int(batch.unique(return_counts=True)[1].max()))
            if self.k > 64 and len(x)
            else self.k
        )
        check_size(f"'k' asks for {k:,} neighbours of each of {len(x):,} points", 150 * k * len(x))
        if neighbors is None:
            graph = prepare_for(points, knn_graph(points, self.k, batch))
        else:
            graph = prepare_for(points, from_lists(neighbors, self.k, batch))
        weight = self._weigh(self.edge_updater(graph, x=points), graph.edge_index[1], batch)

        # An edge that both ends chose comes up twice, and one that a single end chose, once.
        source, target = graph.edge_index
        keys = torch.cat([target * len(x) + source, source * len(x) + target])
        keys, slot, count = keys.unique(return_inverse=True, return_counts=True)
        weight = weight.new_zeros(len(keys)).index_add(0, slot, weight.repeat(2))
        weight = weight / (2 if self.sigma == "local" else count)
        return torch.stack([keys % len(x), keys // len(x)]), weight.to(dtype)

    def weigh(self, sqdist: Tensor, target: Tensor) -> Tensor:
        """The weights `[E]` of one-way edges from a search of your own, such as `graph.knn`.

        Args:
            sqdist: The edges' squared lengths `[E]`.
            target: The point that chose each edge `[E]`.
        """
        target = check_integers("target", target)
        if target.dim() != 1:
            raise ValueError(f"'target' must be a vector (got shape {list(target.shape)})")
        points, target = target.unique(return_inverse=True)
        sqdist = check_edge_values("sqdist", sqdist, as_matrix("sqdist", sqdist), len(target))
        return self._weigh(sqdist, target, torch.zeros_like(points))

    def _weigh(self, sqdist: Tensor, target: Tensor, batch: Tensor) -> Tensor:
        if self.sigma == "local":
            longest = sqdist.new_zeros(len(batch)).scatter_reduce(0, target, sqdist, "amax")
            width = longest[target] * _LOCAL_WIDTH**2
        elif self.sigma == "mean":
            graphs = Groups.by(batch[target])
            mean = graphs.sum(widest(safe_sqrt(sqdist))) / graphs.size.clamp(min=1)
            width = graphs.spread(mean.square().to(sqdist.dtype))
        else:
            width = sqdist.new_tensor(self.sigma).square().clamp(min=torch.finfo(sqdist.dtype).tiny)
        return torch.exp(-sqdist / torch.where(width > 0, width, 1))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(k={self.k}, sigma={self.sigma!r})"
