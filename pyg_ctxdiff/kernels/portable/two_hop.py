"""The two-hop primitives on a simple undirected graph, in bounded chunks."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pyg_ctxdiff._waits import fetch
from pyg_ctxdiff.kernels.portable import edges
from pyg_ctxdiff.kernels.portable.edges import segment_sum
from pyg_ctxdiff.kernels.rows import Rows

_CORNERS_PER_EDGE = 16  # More are found anew in each call, so that memory stays O(E).


def common_neighbor_sum(a: Tensor, b: Tensor, rows: Rows, reverse: Tensor | None = None) -> Tensor:
    if rows.corners is not None and rows.first_corner is not None:
        products = a.index_select(0, rows.corners[0]).mul_(b.index_select(0, rows.corners[1]))
        return segment_sum(products, rows.first_corner)
    out = a.new_zeros(len(rows.col))
    for part, _, runs, corners, found in _candidates(rows):
        out[part] += segment_sum((a[corners[0]] * b[corners[1]]).where(found, 0), runs)
    return out


def list_corners(rows: Rows) -> tuple[Tensor | None, Tensor | None]:
    """The `corners` and `first_corner` of `Rows`, unless there are too many."""
    left = min(max(_CORNERS_PER_EDGE * len(rows.col), edges.CHUNK), 2**31 - 1)
    owners, parts = [rows.col[:0]], [rows.ends[:, :0]]
    for _, edge, _, corners, found in _candidates(rows):
        kept = found.nonzero()[:, 0]
        if (left := left - len(kept)) < 0:
            return None, None
        owners.append(edge[kept].int())
        parts.append(corners[:, kept])
    numbers = torch.arange(len(rows.col) + 1, dtype=torch.int32, device=rows.col.device)
    return torch.cat(parts, dim=1), torch.searchsorted(torch.cat(owners), numbers, out_int32=True)


def _candidates(rows: Rows) -> Iterator[tuple[slice, Tensor, Tensor, Tensor, Tensor]]:
    """Walk the shorter of each edge's two neighbour lists, and look each node up in the other.

    Each chunk has the span, owners and runs of `_expand`, the corners, and which of them exist.
    """
    ptr, col, i, j = (t.long() for t in (rows.ptr, rows.col, rows.targets, rows.sources))
    degree = ptr.diff()
    keys, walk_i = i[rows.edge] * len(degree) + col, degree[i] <= degree[j]
    walked, other = i.where(walk_i, j), j.where(walk_i, i)
    for part, edge, offset, runs in _expand(degree[walked], edges.CHUNK // 8):
        here = ptr[walked[edge]] + offset
        wanted = other[edge] * len(degree) + col[here]
        there = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
        corners = rows.edge[torch.stack([here, there])]
        yield part, edge, runs, corners.where(walk_i[edge], corners.flip(0)), keys[there] == wanted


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
    ptr, col, row = rows.ptr.long(), rows.col.long(), rows.targets[rows.edge].long()
    size, limit = ptr.diff() + 1, max(edges.CHUNK // 2 // (x.size(1) + 8), 1)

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
        first, last = map(int, fetch(owner[0], owner[-1]))
        runs = ptr[first : last + 2].clamp(start, stop) - start
        yield slice(first, last + 1), owner, flat - ptr[owner], runs
