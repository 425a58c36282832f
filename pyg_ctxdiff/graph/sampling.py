"""Farthest-point sampling."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_ctxdiff._checks import check_count, check_integers, check_share, count_graphs
from pyg_ctxdiff._devices import on_host_if_limited
from pyg_ctxdiff._waits import fetch, send
from pyg_ctxdiff.exceptions import warn_unused
from pyg_ctxdiff.graph.neighbors import check_one_set
from pyg_ctxdiff.kernels.dispatch import backend
from pyg_ctxdiff.kernels.portable import segment_sum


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
    if ptr is not None and batch is not None:
        raise ValueError("give either 'batch' or 'ptr', not both")
    x, graphs = check_one_set(x, batch)
    graphs = graphs if ptr is None else _from_ptr(ptr, len(x))
    start, shares, most = "random" if random_start else "first", 1.0, None
    if num_samples is None:
        shares = _check_ratio(ratio, graphs, lone=ptr is None and batch is None)
    else:
        warn_unused("beside 'num_samples'", ratio=not isinstance(ratio, float) or ratio != 0.5)
        most = min(check_count("num_samples", num_samples), len(x))
    return sample(x, graphs, shares, start, most)[0]


def _from_ptr(ptr: Any, count: int) -> ndarray:
    (ptr,) = fetch(check_integers("ptr", torch.as_tensor(ptr)))
    if ptr.ndim != 1 or len(ptr) == 0 or ptr[0] != 0 or ptr[-1] != count or any(np.diff(ptr) < 0):
        raise ValueError(f"'ptr' must rise from 0 to {count}, the number of points")
    return np.arange(len(ptr) - 1).repeat(np.diff(ptr))


def _check_ratio(ratio: Any, batch: ndarray, lone: bool) -> Any:
    ratio = ratio.tolist() if hasattr(ratio, "tolist") else ratio
    if not isinstance(ratio, list | tuple):
        return check_share("ratio", ratio)
    shares = [check_share("ratio", share) for share in ratio]
    if len(shares) == 1:
        return shares[0]
    if len(shares) < (count := count_graphs(batch)) or lone:
        raise ValueError(f"'ratio' has {len(shares)} values, but there are {count} graphs")
    return np.array(shares)


def sample(
    x: Tensor, batch: ndarray, ratio: float | ndarray, start: str, most: int | None = None
) -> tuple[Tensor, ndarray]:
    """Sample checked points, and return their graph numbers too.

    `start` is "first", "random", or "outermost", which does not depend on the points' order.
    """
    graphs, size = np.unique(batch, return_counts=True)
    wanted = size * (ratio[graphs] if isinstance(ratio, ndarray) else ratio)
    # So that 0.1 × 30 gives 3, also where the 0.1 was a float32.
    count = (
        np.ceil(wanted - (wanted * 1e-7).clip(max=0.01)).astype(np.int64).clip(max=most or len(x))
    )
    return _sample(x.detach(), batch, size, count, start), graphs.repeat(count)


@on_host_if_limited
def _sample(x: Tensor, batch: ndarray, size: ndarray, count: ndarray, start: str) -> Tensor:
    ptr, out_ptr = (np.pad(sizes.cumsum(), (1, 0)) for sizes in (size, count))
    order, bounds = send(batch.argsort(kind="stable"), x.device), send(ptr, x.device)
    x, first, sizes = x[order].double(), bounds[:-1], bounds.diff()
    if start == "random":
        first = first + torch.randint(2**62, size.shape, device=x.device) % sizes
    elif start == "outermost":
        graph = torch.repeat_interleave(sizes, output_size=len(x))
        spread = (x - (segment_sum(x, bounds) / sizes[:, None])[graph]).square().sum(1)
        by_spread = spread.argsort(descending=True, stable=True)
        first = by_spread[graph[by_spread].argsort(stable=True)][first]
    return order[backend(x).farthest_points(x, ptr, first, out_ptr)]
