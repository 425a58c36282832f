"""A graph sorted by target, together with its transpose."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_ctxdiff._checks import READS_ON_HOST
from pyg_ctxdiff._waits import fetch, one_wait, when_read
from pyg_ctxdiff.kernels.dispatch import backend, on_cpu
from pyg_ctxdiff.kernels.rows import Rows
from pyg_ctxdiff.kernels.runs import cut_into_runs

LONGEST_RUN = 256  # A device gives each list to one worker, so a longer one is cut into runs.
SCHEMA = (
    "Tensor ptr, Tensor col, Tensor edge, bool transposed, Tensor ends, "
    "Tensor? runs, Tensor? first_run, Tensor? corners, Tensor? first_corner"
)


class CSR(NamedTuple):
    """Two stacked `Rows`: each node's incoming edges, then its outgoing ones.

    Both address the same per-edge values, so the transpose that a backward pass needs is free.
    A custom op takes these fields as its last arguments: `op(x, *csr)`.
    """

    ptr: Tensor
    col: Tensor
    edge: Tensor
    transposed: bool = False
    ends: Any = None  # A tensor. An old pickle has none until its `Graph` is restored.
    runs: Tensor | None = None
    first_run: Tensor | None = None
    corners: Tensor | None = None
    first_corner: Tensor | None = None

    def t(self) -> "CSR":
        fields = self.ends, self.runs, self.first_run
        return CSR(self.ptr, self.col, self.edge, not self.transposed, *fields)

    def rows(self) -> Rows:
        side = int(self.transposed)
        runs, first_run = (None if t is None else t[side] for t in (self.runs, self.first_run))
        lists = self.ptr[side], self.col[side], self.edge[side]
        corners = self.corners, self.first_corner
        return Rows(*lists, self.ends, self.transposed, runs, first_run, *corners)

    def targets(self) -> Tensor:
        """Each edge's target, in the caller's edge order."""
        return self.ends[int(not self.transposed)]

    def incoming(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """List each edge into each of `nodes`, as that node's place in them and the edge."""
        ptr, _, edge = self.rows().lists
        degree = ptr.diff()[nodes].long()
        place = torch.repeat_interleave(degree)
        entry = (ptr[nodes] + degree - degree.cumsum(0))[place]
        return place, edge[entry.add_(torch.arange(len(place), device=place.device))].long()

    def reverse(self) -> Tensor:
        """The number of each edge's reverse. The graph must be undirected."""
        return torch.empty_like(self.edge[0]).index_put_((self.edge[0],), self.edge[1])

    def with_runs(self) -> "CSR":
        """Cut the lists of any hubs. It waits for the device, and so runs postponed checks."""
        degree = self.ptr.diff()
        return self.cut() if degree.numel() and fetch(degree.max())[0] > LONGEST_RUN else self

    def cut(self) -> "CSR":
        """Cut the lists into runs, whether or not there is a hub."""
        total = self.col.size(1)
        count = self.ptr.size(1) + total // LONGEST_RUN  # One more marks the end.
        runs, first_run = cut_into_runs(self.ptr, total, LONGEST_RUN, count)
        return self._replace(runs=runs, first_run=first_run)


def sorted_csr(edge_index: Tensor, num_nodes: int, *, check: bool) -> CSR:
    """The result of `sort_edges` as a `CSR`, with no runs."""
    ptr, col, edge, ends = sort_edges(edge_index, num_nodes, check)
    return CSR(ptr, col, edge, False, ends)


def unsorted_csr(edge_index: Tensor, num_nodes: int, *, check: bool) -> CSR:
    """A stand-in with the `ends` and the sizes, for code that reads no list."""
    if check:
        _check_range(edge_index, num_nodes)
    return CSR(
        edge_index.new_zeros(1, 1).expand(2, num_nodes + 1),
        edge_index,
        edge_index,
        False,
        edge_index,
    )


def sort_and_cut(edge_index: Tensor, num_nodes: int) -> CSR:
    """Like `sorted_csr`, with the runs. On a device, it sorts while the check is on its way."""
    with one_wait():
        _check_range(edge_index, num_nodes)
        if on_cpu(edge_index) or num_nodes == 0:
            fetch()
        return sorted_csr(edge_index, num_nodes, check=False).with_runs()


@torch.library.custom_op("pyg_ctxdiff::sort_edges", mutates_args=(), tags=READS_ON_HOST)
def sort_edges(
    edge_index: Tensor, num_nodes: int, check: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The `ptr`, `col`, `edge` and `ends` of int64 edges, after a `check` of their range."""
    if check:
        _check_range(edge_index, num_nodes)
        fetch()
    ends = edge_index.to(torch.int32, memory_format=torch.contiguous_format, copy=True)
    return *backend(edge_index).sort_edges(ends, num_nodes), ends


@sort_edges.register_fake
def _(edge_index: Tensor, num_nodes: int, check: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    new = partial(edge_index.new_empty, dtype=torch.int32)
    return (
        new(2, num_nodes + 1),
        new(edge_index.shape),
        new(edge_index.shape),
        new(edge_index.shape),
    )


def _check_range(edge_index: Tensor, num_nodes: int) -> None:
    def judge(low: int, high: int) -> None:
        if low < 0 or high >= num_nodes:
            raise ValueError(
                f"'edge_index' holds the index {low if low < 0 else high}, "
                f"which is out of range for {num_nodes} nodes"
            )

    if edge_index.numel():
        when_read(judge, *edge_index.aminmax())
