"""Maxima over neighbours, and rectified sums of an edge's ends, in chunks of the sorted edges."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from pyg_ctxdiff.kernels.portable.edges import chunk_size, join_runs, map_edges, segment_sum
from pyg_ctxdiff.kernels.rows import Rows

Terms = Callable[[Tensor, Tensor, Tensor], Tensor]  # From edges, targets and sources to `[e, *]`.


def neighbor_max(x: Tensor, rows: Rows) -> Tensor:
    return _max(lambda e, i, j: x[j], x.size(1), x, rows)


def matching_sum(a: Tensor, b: Tensor, values: Tensor, rows: Rows) -> Tensor:
    return _sum(lambda e, i, j: values[j].masked_fill_(a[i] != b[j], 0), a, rows)


def edge_score(a: Tensor, b: Tensor, v: Tensor, slope: float, rows: Rows) -> Tensor:
    return map_edges(lambda a_i, b_j: leaky_relu(a_i.add_(b_j), slope, True).mul_(v), a, b, rows)


def slope_sum(a: Tensor, b: Tensor, w: Tensor, slope: float, rows: Rows) -> Tensor:
    return _sum(lambda e, i, j: _slopes_(a[i].add_(b[j]), slope).mul_(w[e, ..., None]), a, rows)


def layer_max(a: Tensor, b: Tensor, weight: Tensor, slope: float, rows: Rows) -> Tensor:
    """Its note is the number of edges that tie for each maximum."""

    def outputs(e: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return leaky_relu(a[i].add_(b[j]), slope, True) @ weight.T

    out = _max(outputs, len(weight), widest := _wider(a, weight), rows)
    ties = _sum(lambda e, i, j: outputs(e, i, j).eq_(out[i]), out, rows, widest)
    return torch.stack([out, ties])


def layer_max_backward(
    grad: Tensor, found: Tensor, a: Tensor, b: Tensor, weight: Tensor, slope: float, rows: Rows
) -> tuple[Tensor, Tensor, Tensor]:
    """It works in the chunks of the forward pass, so that each output rounds as it did there."""
    of_a, of_b, of_weight = (t.new_zeros(t.shape) for t in (a, b, weight))
    out, share = found[0], grad / found[1].clamp(min=1)
    for first, _, i, j in _chunks(_wider(a, weight), rows):
        z = a[i].add_(b[j])
        hidden = leaky_relu(z, slope)
        pull = (hidden @ weight.T).eq_(out[i]).mul_(share[i])
        of_weight.addmm_(pull.T, hidden)
        pull = (pull @ weight).mul_(_slopes_(z, slope))
        of_a += segment_sum(pull, (rows.ptr - first).clamp_(0, len(i)))
        sources, order = j.sort(stable=True)
        nodes = torch.arange(len(b) + 1, dtype=j.dtype, device=j.device)
        of_b += segment_sum(pull[order], torch.searchsorted(sources, nodes))
    return of_a, of_b, of_weight


def _wider(a: Tensor, weight: Tensor) -> Tensor:
    return a.new_empty(()).expand(len(a), max(weight.shape))


def _slopes_(z: Tensor, slope: float) -> Tensor:
    return z.gt_(0).mul_(1 - slope).add_(slope)


def _chunks(like: Tensor, rows: Rows) -> Iterator[tuple[int, Tensor, Tensor, Tensor]]:
    """The first entry of each, and its edges, targets and sources."""
    step = chunk_size(like)
    for first in range(0, len(rows.col), step):
        edge = rows.edge[first : first + step]
        yield first, edge, rows.targets[edge], rows.col[first : first + step]


def _sum(terms: Terms, like: Tensor, rows: Rows, widest: Tensor | None = None) -> Tensor:
    out = like.new_zeros(len(rows.starts) - 1, *like.shape[1:])
    for first, e, i, j in _chunks(like if widest is None else widest, rows):
        out += segment_sum(terms(e, i, j), (rows.starts - first).clamp_(0, len(e)))
    return join_runs(out, rows)


def _max(terms: Terms, width: int, widest: Tensor, rows: Rows) -> Tensor:
    out = widest.new_full((len(widest), width), -torch.inf)
    for _, e, i, j in _chunks(widest, rows):
        out.scatter_reduce_(0, i.long()[:, None].expand(-1, width), terms(e, i, j), "amax")
    return out.masked_fill_(rows.ptr.diff()[:, None] == 0, 0)
