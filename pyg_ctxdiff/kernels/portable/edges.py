"""The primitives on edges, which are worked through in bounded chunks."""

from collections.abc import Callable, Iterator

import torch
import torch_geometric.typing
from torch import Tensor

from pyg_ctxdiff import _devices
from pyg_ctxdiff.kernels.rows import Rows

# Temporaries hold about this many numbers, or as many as the node features if that is more.
CHUNK = 1 << 23


def sort_edges(edge_index: Tensor, num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    keys, edge = (edge_index.flip(0) * num_nodes + edge_index).sort(dim=1, stable=True)
    starts = torch.arange(num_nodes + 1, device=keys.device) * num_nodes
    ptr = torch.searchsorted(keys.contiguous(), starts.repeat(2, 1), out_int32=True)
    return ptr, edge_index.gather(1, edge).int().contiguous(), edge.int().contiguous()


def segment_sum(values: Tensor, ptr: Tensor) -> Tensor:
    """Sum runs of rows, in a fixed order: atomic adds would let equal calls differ."""
    if values.numel() == 0:
        return values.new_zeros(len(ptr) - 1, *values.shape[1:])
    if _devices.is_limited(values.device):
        run = torch.repeat_interleave(ptr.diff().long(), output_size=len(values))
        return values.new_zeros(len(ptr) - 1, *values.shape[1:]).index_add_(0, run, values)
    if torch_geometric.typing.WITH_TORCH_SCATTER:
        return torch_geometric.typing.torch_scatter.segment_csr(values, ptr.long())
    # On CUDA a vector gets a thread block per segment, which is slow for short segments.
    columns = values.reshape(len(values), -1)
    sums = torch.segment_reduce(columns, "sum", offsets=ptr, unsafe=True)
    return sums.view(-1, *values.shape[1:])


def edge_sum(w: Tensor, rows: Rows) -> Tensor:
    return segment_sum(w[rows.edge], rows.ptr)


def edge_max(w: Tensor, rows: Rows) -> Tensor:
    out = w.new_full((len(rows.ptr) - 1,), -torch.inf)
    return out.scatter_reduce_(0, _row_of_entries(rows), w[rows.edge], "amax")


def neighbor_sum(x: Tensor, w: Tensor, rows: Rows) -> Tensor:
    if x.numel() == 0:
        return x.new_empty(x.shape)
    return torch.nn.functional.embedding_bag(
        rows.col,
        x.detach(),
        rows.ptr,
        mode="sum",
        per_sample_weights=w.detach()[rows.edge],
        include_last_offset=True,
    )


def difference_sum(x: Tensor, w: Tensor, rows: Rows) -> Tensor:
    out, row, w = x.new_zeros(x.shape), _row_of_entries(rows), w[rows.edge, None]
    for part in _chunks(x, len(row)):
        flux = x[row[part]].sub_(x[rows.col[part]]).mul_(w[part])
        out += segment_sum(flux, rows.ptr.clamp(part.start, part.stop) - part.start)
    return out


def edge_dot(a: Tensor, b: Tensor, rows: Rows) -> Tensor:
    return _map_edges(lambda i, j: a[i].mul_(b[j]).sum(1), a, rows)


def edge_sqdist(a: Tensor, b: Tensor, rows: Rows) -> Tensor:
    return _map_edges(lambda i, j: a[i].sub_(b[j]).square_().sum(1), a, rows)


def exact_sqdist(x: Tensor, y: Tensor, query: Tensor, index: Tensor) -> Tensor:
    out = x.new_empty(index.numel(), dtype=torch.float64)
    query, step = query.repeat_interleave(index.size(1)), max(CHUNK // x.size(1), 1)
    for i, j, into in zip(
        query.split(step), index.flatten().split(step), out.split(step), strict=True
    ):
        into.copy_(x[j].double().sub_(y[i]).square_().sum(1))
    return out.view(index.shape)


def farthest_points(x: Tensor, ptr: Tensor, start: Tensor, out_ptr: Tensor) -> Tensor:
    """Sample all graphs in step."""
    if len(x) == 0:
        return start
    graph, count = torch.repeat_interleave(ptr.diff(), output_size=len(x)), out_ptr.diff()
    gap, number = x.new_full((len(x),), torch.inf), torch.arange(len(x), device=x.device)
    chosen = [start]
    for _ in range(int(count.max()) - 1):
        gap = gap.minimum((x - x[chosen[-1][graph]]).square_().sum(1)).index_fill_(
            0, chosen[-1], -1
        )
        widest = gap.new_empty(len(start)).scatter_reduce_(
            0, graph, gap, "amax", include_self=False
        )
        ties = number.where(gap == widest[graph], len(x))
        chosen.append(start.scatter_reduce(0, graph, ties, "amin", include_self=False))
    return torch.stack(chosen, dim=1)[number[: len(chosen)] < count[:, None]]


def common_neighbor_sum(a: Tensor, b: Tensor, rows: Rows, reverse: Tensor) -> Tensor:
    ptr, col, row = rows.ptr.long(), rows.col.long(), _row_of_entries(rows)
    a, b, degree = a[rows.edge], b[rows.edge], ptr.diff()
    keys = row * len(degree) + col
    # Walk the shorter of the two neighbour lists, and look each node up in the other.
    walk_row = degree[row] <= degree[col]
    walked, other = torch.where(walk_row, row, col), torch.where(walk_row, col, row)
    out = a.new_zeros(len(col))
    for part, entry, offset, runs in _expand(degree[walked], CHUNK // 4):
        here = ptr[walked[entry]] + offset
        wanted = other[entry] * len(degree) + col[here]
        there = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
        product = torch.where(walk_row[entry], a[here] * b[there], a[there] * b[here])
        out[rows.edge[part]] += segment_sum(product.where(keys[there] == wanted, 0), runs)
    return out


def best_match_sum(x: Tensor, rows: Rows) -> Tensor:
    out = x.new_zeros(len(rows.col))
    for part, _, runs, k, match in _best_matches(x, rows):
        out[rows.edge[part]] += segment_sum((x[k] - x[match]).square().sum(1).neg().exp(), runs)
    return out


def best_match_sum_backward(x: Tensor, grad: Tensor, rows: Rows) -> Tensor:
    out, grad = x.new_zeros(x.shape), grad[rows.edge]
    for _, entry, _, k, match in _best_matches(x, rows):
        difference = x[k] - x[match]
        pull = difference * (2 * grad[entry] * difference.square().sum(1).neg().exp())[:, None]
        out.index_put_((match,), pull, accumulate=True).index_put_((k,), -pull, accumulate=True)
    return out


def _best_matches(x: Tensor, rows: Rows) -> Iterator[tuple[slice, Tensor, Tensor, Tensor, Tensor]]:
    """For each entry (i, j) and each k in N[i], find the l in N[j] that is nearest to k."""
    ptr, col, row = rows.ptr.long(), rows.col.long(), _row_of_entries(rows)
    size, limit = ptr.diff() + 1, max(CHUNK // (x.size(1) + 8), 1)

    def member(node: Tensor, offset: Tensor) -> Tensor:
        return torch.where(offset == 0, node, col[ptr[node] + offset - 1])

    for part, entry, offset, runs in _expand(size[row], limit):
        k, j = member(row[entry], offset), col[entry]
        best, match = x.new_full(k.shape, torch.inf), j.clone()
        for span, pair, place, _ in _expand(size[j], limit):
            node = member(j[pair], place)
            distance = (x[k[pair]] - x[node]).square().sum(1)
            before = best[span].clone()
            best.scatter_reduce_(0, pair, distance, "amin")
            # Of equally near nodes the first wins, as on the CPU.
            rank = torch.where(distance == best[pair], place, len(x))
            first = torch.full_like(j[span], len(x))
            first.scatter_reduce_(0, pair - span.start, rank, "amin")
            nearer = best[span] < before
            match[span] = torch.where(nearer, member(j[span], first * nearer), match[span])
        yield part, entry, runs, k, match


def _row_of_entries(rows: Rows) -> Tensor:
    return torch.repeat_interleave(rows.ptr.diff().long(), output_size=len(rows.col))


def _chunks(x: Tensor, num_edges: int) -> Iterator[slice]:
    step = max(CHUNK // max(x.size(1), 1), len(x), 1)
    return (slice(start, min(start + step, num_edges)) for start in range(0, num_edges, step))


def _map_edges(function: Callable[[Tensor, Tensor], Tensor], x: Tensor, rows: Rows) -> Tensor:
    out, row = x.new_empty(len(rows.col)), _row_of_entries(rows)
    for part in _chunks(x, len(row)):
        out[rows.edge[part]] = function(row[part], rows.col[part])
    return out


def _expand(counts: Tensor, limit: int) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """List the pairs (owner, offset) with offset < counts[owner], at most `limit` at a time.

    Each chunk is (the span of its owners, owner, offset, where each owner's run starts).
    """
    ptr = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    total = int(ptr[-1])
    for start in range(0, total, limit):
        stop = min(start + limit, total)
        flat = torch.arange(start, stop, device=counts.device)
        owner = torch.searchsorted(ptr, flat, right=True) - 1
        first, last = int(owner[0]), int(owner[-1])
        runs = ptr[first : last + 2].clamp(start, stop) - start
        yield slice(first, last + 1), owner, flat - ptr[owner], runs
