"""Farthest-point sampling."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import cumsum, scatter

from pyg_ctxdiff._checks import check_batch, check_count, check_integers, check_share, count_graphs
from pyg_ctxdiff._devices import on_host_if_limited
from pyg_ctxdiff._features import check_points
from pyg_ctxdiff.exceptions import warn_unused
from pyg_ctxdiff.kernels.dispatch import backend


@torch.compiler.disable
@on_host_if_limited
def fps(
    x: Tensor,
    batch: Tensor | None = None,
    ratio: float | Sequence[float] | Tensor = 0.5,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Sequence[int] | Tensor | None = None,
    *,
    num_samples: int | None = None,
) -> Tensor:
    """Choose well-spread points, each the farthest from those chosen before.

    Distances are float64, ties go to the lower index, and no point is chosen twice. A graph of n
    points gives ⌈ratio n⌉ of them, in O(ratio n² F) time and O(n F) memory.

    Args:
        x: Points `[N, F]`.
        batch: Each point's graph `[N]`, in any order.
        ratio: The share of the points to choose: one number, or one for each graph number.
        random_start: Start at a point that torch's generator draws, not at each graph's first.
        batch_size: Ignored, and taken for calls written for PyG.
        ptr: In place of `batch`, where each graph starts, and then N.
        num_samples: In place of `ratio`, how many points to choose of each graph. A smaller graph
            gives all of its own.

    Returns:
        The points' indices, graph by graph, in the order in which they were chosen.

    Example:
        >>> fps(torch.tensor([[0.0], [1.0], [5.0], [3.0]]), ratio=0.75, random_start=False)
        tensor([0, 2, 3])
    """
    x = check_points("x", x)
    lone = ptr is None and batch is None
    if ptr is not None and batch is not None:
        raise ValueError("give either 'batch' or 'ptr', not both")
    batch = check_batch("batch", batch, len(x), x.device) if ptr is None else _from_ptr(ptr, x)
    start = "random" if random_start else "first"
    if num_samples is None:
        return sample(x, batch, _check_ratio(ratio, batch, lone), start)
    warn_unused("beside 'num_samples'", ratio=not isinstance(ratio, float) or ratio != 0.5)
    return sample(x, batch, 1.0, start, min(check_count("num_samples", num_samples), len(x)))


def _from_ptr(ptr: Any, x: Tensor) -> Tensor:
    ptr = check_integers("ptr", torch.as_tensor(ptr, device=x.device))
    if ptr.dim() != 1 or len(ptr) == 0 or ptr[0] != 0 or ptr[-1] != len(x) or any(ptr.diff() < 0):
        raise ValueError(f"'ptr' must rise from 0 to {len(x)}, the number of points")
    return torch.repeat_interleave(ptr.diff())


def _check_ratio(ratio: Any, batch: Tensor, lone: bool) -> float | Tensor:
    ratio = ratio.tolist() if hasattr(ratio, "tolist") else ratio
    if not isinstance(ratio, list | tuple):
        return check_share("ratio", ratio)
    shares = [check_share("ratio", share) for share in ratio]
    if len(shares) == 1:
        return shares[0]
    if len(shares) < (count := count_graphs(batch)) or lone:
        raise ValueError(f"'ratio' has {len(shares)} values, but there are {count} graphs")
    return batch.new_tensor(shares, dtype=torch.float64)


@on_host_if_limited
def sample(
    x: Tensor, batch: Tensor, ratio: float | Tensor, start: str, most: int | None = None
) -> Tensor:
    """Sample checked points. `start` is "first", "random", or "outermost", which needs no order."""
    batch, order = batch.sort(stable=True)
    graphs, batch, size = batch.unique_consecutive(return_inverse=True, return_counts=True)
    x, ptr = x.detach()[order].double(), cumsum(size)
    first = ptr[:-1]
    if start == "random":
        first = first + torch.randint(2**62, size.shape, device=x.device) % size
    elif start == "outermost":
        spread = (x - scatter(x, batch, reduce="mean")[batch]).square().sum(1)
        by_spread = spread.argsort(descending=True, stable=True)
        first = by_spread[batch[by_spread].argsort(stable=True)][first]
    wanted = size.double() * (ratio[graphs] if isinstance(ratio, Tensor) else ratio)
    # So that 0.1 × 30 gives 3, also where the 0.1 was a float32.
    count = (wanted - (wanted * 1e-7).clamp(max=0.01)).ceil().long().clamp(max=most or len(x))
    return order[backend(x).farthest_points(x, ptr, first, cumsum(count))]
