"""Carrying values from one set of points to another."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_ctxdiff import kernels
from pyg_ctxdiff._checks import check_count, check_finite
from pyg_ctxdiff._devices import widest
from pyg_ctxdiff._features import as_matrix, check_points
from pyg_ctxdiff._foreign import is_transformed
from pyg_ctxdiff._waits import one_wait
from pyg_ctxdiff.graph.adjacency import prepare_for
from pyg_ctxdiff.graph.neighbors import check_two_sets, neighbors
from pyg_ctxdiff.kernels import unfused


def knn_interpolate(
    x: Tensor,
    pos_x: Tensor,
    pos_y: Tensor,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    k: int = 3,
    num_workers: int = 1,
) -> Tensor:
    """Give each point of `pos_y` the mean of its `k` nearest points' values, by 1 / distance².

    This is the upsampling of Qi et al., *PointNet++* (NeurIPS 2017). A point whose graph has none
    of `pos_x` gets zeros. Gradients reach the values and, unlike in PyG, the positions. Beside the
    search of `knn`, it costs O(M k C) time and O((N + M) C + M k F) memory.

    Args:
        x: The values `[N, *]`.
        pos_x: Their points `[N, F]`.
        pos_y: The new points `[M, F]`.
        batch_x: The graph of each point of `pos_x` `[N]`, in any order.
        batch_y: The graph of each new point `[M]`. Give both batch vectors or neither.
        k: The number of neighbours.
        num_workers: Ignored, and taken for calls written for PyG. It uses torch's threads.

    Returns:
        Values `[M, *]`.

    Example:
        >>> ends = torch.tensor([[0.0], [3.0]])
        >>> knn_interpolate(torch.tensor([0.0, 10.0]), ends, torch.tensor([[1.0], [3.0]]))
        tensor([ 2., 10.])
    """
    with one_wait():
        values = check_finite("x", as_matrix("x", x))
        pos_x = check_points("pos_x", pos_x, x.device)
        pos_y = check_points("pos_y", pos_y, x.device)
    if len(x) != len(pos_x):
        raise ValueError(f"'x' must have a row for each of 'pos_x' (got {len(x)} for {len(pos_x)})")
    source, target = edges = _edges(pos_x, pos_y, check_count("k", k), batch_x, batch_y)
    # Near a known point, the gradient is a small difference of huge terms.
    sqdist = widest(pos_x[source] - pos_y[target]).square().sum(1)
    weight = sqdist.clamp(min=1e-16).reciprocal()

    size = max(len(pos_x), len(pos_y))
    values = pad(values, (0, 0, 0, size - len(x)))
    csr, sums = prepare_for(values, edges)._csr, unfused if is_transformed() else kernels
    share = weight / sums.edge_sum(weight, *csr)[target].clamp(min=torch.finfo(weight.dtype).tiny)
    out = sums.neighbor_sum(values, share.to(values.dtype), *csr)[: len(pos_y)]
    return out.view(len(pos_y), *x.shape[1:]).to(x.dtype)


@torch.compiler.disable
def _edges(x: Tensor, y: Tensor, k: int, batch_x: Tensor | None, batch_y: Tensor | None) -> Tensor:
    x, y, *graphs = check_two_sets(x, y, batch_x, batch_y, ("pos_x", "pos_y"))
    return neighbors(x, y, k, *graphs)
