from __future__ import annotations

import torch
from torch import Tensor

from pyg_ctxdiff._checks import check_batch, check_choice, check_count, check_positive
from pyg_ctxdiff._devices import on_host_if_limited
from pyg_ctxdiff.graph import Graph, knn_graph, prepare
from pyg_ctxdiff.graph.neighbors import from_lists
from pyg_ctxdiff.graph.points import check_points, magnitude, to_sphere
from pyg_ctxdiff.kernels import edge_sqdist
from pyg_ctxdiff.kernels.portable import segment_sum
from pyg_ctxdiff.nn.base import FusedMessagePassing, safe_sqrt

LOCAL_WIDTH = 0.5  # Times the distance to the farthest neighbour.


class KNNAffinity(FusedMessagePassing):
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
        fuse: Use the fused kernels, not `edge_update`.

    Shapes:
        - **input:** `x` `[N, F]`, `batch` `[N]`, `neighbors` `[N, any]`
        - **output:** `edge_index` `[2, E]` sorted by target, `edge_weight` `[E]`

    Example:
        >>> edge_index, edge_weight = KNNAffinity(k=1, sigma=1.0)(torch.tensor([[0.0], [1.0]]))
        >>> edge_weight
        tensor([0.3679, 0.3679])
    """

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

        if neighbors is None:
            graph = prepare(knn_graph(points, self.k, batch), len(points))
        else:
            graph = prepare(from_lists(neighbors, self.k, batch), len(points))
        if self._fused:
            sqdist = edge_sqdist(points, *graph._csr)
        else:
            # edge_updater_type: (x: Tensor)
            sqdist = self.edge_updater(graph.edge_index, x=points)
        width = self._squared_width(sqdist, graph, batch)
        weight = torch.exp(-sqdist / torch.where(width > 0, width, 1))

        # An edge that both ends chose comes up twice, and one that a single end chose, once.
        source, target = graph.edge_index
        keys = torch.cat([target * len(x) + source, source * len(x) + target])
        keys, slot, count = keys.unique(return_inverse=True, return_counts=True)
        weight = weight.new_zeros(len(keys)).index_add(0, slot, weight.repeat(2))
        weight = weight / (2 if self.sigma == "local" else count)
        return torch.stack([keys % len(x), keys // len(x)]), weight.to(dtype)

    def edge_update(self, x_i: Tensor, x_j: Tensor) -> Tensor:
        return (x_i - x_j).square().sum(1)

    def _squared_width(self, sqdist: Tensor, graph: Graph, batch: Tensor) -> Tensor:
        target = graph.edge_index[1]
        if self.sigma == "local":
            longest = sqdist.new_zeros(graph.num_nodes).scatter_reduce(0, target, sqdist, "amax")
            return longest[target] * LOCAL_WIDTH**2
        if self.sigma == "mean":
            _, owner, count = batch[target].unique(return_inverse=True, return_counts=True)
            ptr = torch.nn.functional.pad(count.cumsum(0), (1, 0))
            total = segment_sum(safe_sqrt(sqdist).double()[owner.argsort(stable=True)], ptr)
            return (total / count).square().to(sqdist.dtype)[owner]
        return sqdist.new_tensor(self.sigma).square().clamp(min=torch.finfo(sqdist.dtype).tiny)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(k={self.k}, sigma={self.sigma!r})"
