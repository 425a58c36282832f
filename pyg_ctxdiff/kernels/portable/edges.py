"""The one-hop primitives. Large graphs are worked through in bounded chunks.

Sums run in a fixed order: atomic adds would let equal calls differ.
"""

from collections.abc import Callable

import torch
import torch_geometric.typing
from torch import Tensor

from pyg_ctxdiff import _devices
from pyg_ctxdiff.kernels.heads import head_by_head
from pyg_ctxdiff.kernels.rows import Rows

# Temporaries hold about this many numbers, or as many as the node features if that is more.
CHUNK = 1 << 24


def sort_edges(ends: Tensor, num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    keys, edge = torch.add(ends, ends.flip(0).long(), alpha=num_nodes).sort(dim=1, stable=True)
    starts = torch.arange(num_nodes + 1, device=keys.device) * num_nodes
    ptr = torch.searchsorted(keys, starts.repeat(2, 1), out_int32=True)
    return ptr, ends.gather(1, edge), edge.int()


def segment_sum(values: Tensor, ptr: Tensor) -> Tensor:
    """Sum the rows from each `ptr` to the next. Later rows are left out."""
    if values.numel() == 0:
        return values.new_zeros(len(ptr) - 1, *values.shape[1:])
    if _devices.is_limited(values.device):
        rows = torch.arange(len(values), dtype=ptr.dtype, device=ptr.device)
        run = torch.searchsorted(ptr[1:], rows, right=True)
        return values.new_zeros(len(ptr), *values.shape[1:]).index_add_(0, run, values)[:-1].clone()
    if torch_geometric.typing.WITH_TORCH_SCATTER:
        return torch_geometric.typing.torch_scatter.segment_csr(values, ptr.long())
    # On CUDA a vector gets a thread block per segment, which is slow for short segments.
    columns = values.reshape(len(values), -1)
    sums = torch.segment_reduce(columns, "sum", offsets=ptr, unsafe=True)
    return sums.view(-1, *values.shape[1:])


def edge_sum(w: Tensor, rows: Rows) -> Tensor:
    return join_runs(segment_sum(w.index_select(0, rows.edge), rows.starts), rows)


@head_by_head(1)
def edge_max(w: Tensor, rows: Rows) -> Tensor:
    out = w.new_full((len(rows.ptr) - 1,), -torch.inf)
    return out.scatter_reduce_(0, rows.targets, w, "amax")


@head_by_head(2)
def neighbor_sum(x: Tensor, w: Tensor, rows: Rows) -> Tensor:
    return _sum_listed(x, rows.col, w.detach().index_select(0, rows.edge), rows)


def sum_of_edges(values: Tensor, rows: Rows) -> Tensor:
    """Like `edge_sum`, for `[E, C]`."""
    return _sum_listed(values, rows.edge, None, rows)


def fits_one_chunk(x: Tensor, rows: Rows) -> bool:
    return len(rows.col) <= chunk_size(x)


def differences(x: Tensor, rows: Rows) -> Tensor:
    """x_i − x_j on each edge `[E, C]`."""
    ends = x.index_select(0, rows.ends.flatten()).unflatten(0, rows.ends.shape)
    return ends[int(not rows.transposed)] - ends[int(rows.transposed)]


@head_by_head(2)
def difference_sum(x: Tensor, w: Tensor, rows: Rows) -> Tensor:
    if fits_one_chunk(x, rows):
        return sum_of_edges(differences(x, rows).mul_(w[:, None]), rows)
    out, step = x.new_zeros(len(rows.starts) - 1, x.size(1)), chunk_size(x)
    for first in range(0, len(w), step):
        edge, col = rows.edge[first : first + step], rows.col[first : first + step]
        flux = x[rows.targets[edge]].sub_(x[col]).mul_(w[edge, None])
        out += segment_sum(flux, (rows.starts - first).clamp_(0, len(edge)))
    return join_runs(out, rows)


def edge_dot(a: Tensor, b: Tensor, rows: Rows) -> Tensor:
    return map_edges(Tensor.mul_, a, b, rows)


def edge_sqdist(a: Tensor, b: Tensor, rows: Rows) -> Tensor:
    return map_edges(lambda a_i, b_j: a_i.sub_(b_j).square_(), a, b, rows)


def _sum_listed(values: Tensor, index: Tensor, weight: Tensor | None, rows: Rows) -> Tensor:
    """Σ weight × values[index] over each list, with no temporary for its terms."""
    if values.numel() == 0:
        return values.new_zeros(len(rows.ptr) - 1, values.size(1))
    sums = torch.nn.functional.embedding_bag(
        index,
        values.detach(),
        rows.starts,
        mode="sum",
        per_sample_weights=weight,
        include_last_offset=True,
    )
    return join_runs(sums, rows)


def join_runs(sums: Tensor, rows: Rows) -> Tensor:
    return sums if rows.first_run is None else segment_sum(sums, rows.first_run)


def chunk_size(x: Tensor) -> int:
    return max(CHUNK // max(x.shape[1:].numel(), 1), len(x), 1)


def map_edges(terms: Callable[..., Tensor], a: Tensor, b: Tensor, rows: Rows) -> Tensor:
    out, step = a.new_empty(len(rows.col), *a.shape[1:-1]), chunk_size(a)
    for into, i, j in zip(*(t.split(step) for t in (out, rows.targets, rows.sources)), strict=True):
        torch.sum(terms(a.index_select(0, i), b.index_select(0, j)), -1, out=into)
    return out
