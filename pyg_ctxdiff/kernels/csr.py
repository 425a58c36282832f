"""A graph sorted by target, together with its transpose."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_ctxdiff._checks import READS_ON_HOST
from pyg_ctxdiff.kernels.dispatch import backend
from pyg_ctxdiff.kernels.rows import Rows


class CSR(NamedTuple):
    """Two stacked `Rows`: each node's incoming edges, then its outgoing ones.

    Both address the same per-edge values, so the transpose that a backward pass needs is free.
    A custom op takes these four fields as its last arguments: `op(x, *csr)`.
    """

    ptr: Tensor
    col: Tensor
    edge: Tensor
    transposed: bool = False

    def t(self) -> "CSR":
        return CSR(self.ptr, self.col, self.edge, not self.transposed)

    def rows(self) -> Rows:
        side = int(self.transposed)
        return Rows(self.ptr[side], self.col[side], self.edge[side])

    def targets(self) -> Tensor:
        """Each edge's target, in the caller's edge order."""
        _, col, edge = self.t().rows()
        return torch.empty_like(col).index_put((edge,), col)

    def incoming(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """List each edge into each of `nodes`, as that node's place in them and the edge."""
        ptr, _, edge = self.rows()
        degree = ptr.diff()[nodes].long()
        place = torch.repeat_interleave(degree)
        entry = (ptr[nodes] + degree - degree.cumsum(0))[place]
        return place, edge[entry.add_(torch.arange(len(place), device=place.device))].long()

    def reverse(self) -> Tensor:
        """The number of each edge's reverse. The graph must be undirected."""
        return torch.empty_like(self.edge[0]).index_put((self.edge[0],), self.edge[1])


@torch.library.custom_op("pyg_ctxdiff::sort_edges", mutates_args=(), tags=READS_ON_HOST)
def sort_edges(edge_index: Tensor, num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Range-check an int64 `edge_index`, and return the `ptr`, `col` and `edge` of its `CSR`."""
    if edge_index.numel():
        low, high = torch.stack(edge_index.aminmax()).tolist()
        if low < 0 or high >= num_nodes:
            raise ValueError(
                f"'edge_index' holds the index {low if low < 0 else high}, "
                f"which is out of range for {num_nodes} nodes"
            )
    return backend(edge_index).sort_edges(edge_index, num_nodes)


@sort_edges.register_fake
def _(edge_index: Tensor, num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    col = edge_index.new_empty(edge_index.shape, dtype=torch.int32)
    return col.new_empty(2, num_nodes + 1), col, torch.empty_like(col)
