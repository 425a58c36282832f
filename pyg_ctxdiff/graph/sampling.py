"""Farthest-point sampling."""

import torch
from torch import Tensor
from torch_geometric.utils import cumsum, scatter

from pyg_ctxdiff._checks import check_batch, check_share
from pyg_ctxdiff._devices import on_host_if_limited
from pyg_ctxdiff._features import check_points
from pyg_ctxdiff.kernels.dispatch import backend


@torch.compiler.disable
@on_host_if_limited
def fps(
    x: Tensor, batch: Tensor | None = None, ratio: float = 0.5, random_start: bool = True
) -> Tensor:
    """Choose well-spread points, each the farthest from those chosen before.

    Distances are float64, ties go to the lower index, and no point is chosen twice. A graph of n
    points gives ⌈ratio n⌉ of them, in O(ratio n² F) time and O(n F) memory.

    Args:
        x: Points `[N, F]`.
        batch: Each point's graph `[N]`, in any order.
        ratio: The share of the points to choose.
        random_start: Start at a point that torch's generator draws, not at each graph's first.

    Returns:
        The points' indices, graph by graph, in the order in which they were chosen.

    Example:
        >>> fps(torch.tensor([[0.0], [1.0], [5.0], [3.0]]), ratio=0.75, random_start=False)
        tensor([0, 2, 3])
    """
    x = check_points("x", x)
    batch = check_batch("batch", batch, len(x), x.device)
    return sample(x, batch, check_share("ratio", ratio), "random" if random_start else "first")


@on_host_if_limited
def sample(x: Tensor, batch: Tensor, ratio: float, start: str) -> Tensor:
    """Sample checked points. `start` is "first", "random", or "outermost", which needs no order."""
    batch, order = batch.sort(stable=True)
    _, batch, size = batch.unique_consecutive(return_inverse=True, return_counts=True)
    x, ptr = x.detach()[order].double(), cumsum(size)
    first = ptr[:-1]
    if start == "random":
        first = first + torch.randint(2**62, size.shape, device=x.device) % size
    elif start == "outermost":
        spread = (x - scatter(x, batch, reduce="mean")[batch]).square().sum(1)
        by_spread = spread.argsort(descending=True, stable=True)
        first = by_spread[batch[by_spread].argsort(stable=True)][first]
    count = (size.double() * ratio * (1 - 1e-12)).ceil().long()  # So that 0.1 × 30 gives 3.
    return order[backend(x).farthest_points(x, ptr, first, cumsum(count))]
