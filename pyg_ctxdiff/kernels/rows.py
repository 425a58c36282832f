"""The graph as the back ends see it."""

from typing import NamedTuple

from torch import Tensor


class Rows(NamedTuple):
    """Node i's neighbours are `col[ptr[i] : ptr[i + 1]]`, in rising order. All are int32.

    Attributes:
        edge: Each entry's place in the caller's edge order, where its per-edge values are.
        ends: The sources and the targets `[2, E]`, in that order, before any transposing.
        transposed: Whether the sources are the lists' owners, and so count as the targets.
        runs: In a graph with hubs, the lists cut into runs of entries that start here `[R + 1]`.
        first_run: Where each node's runs start `[N + 1]`.
        corners: If they are listed, the edges k → i and k → j `[2, T]` of each triangle on each
            edge j → i.
        first_corner: Where each edge's corners start `[E + 1]`.
    """

    ptr: Tensor
    col: Tensor
    edge: Tensor
    ends: Tensor
    transposed: bool
    runs: Tensor | None
    first_run: Tensor | None
    corners: Tensor | None
    first_corner: Tensor | None

    @property
    def lists(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.ptr, self.col, self.edge

    @property
    def starts(self) -> Tensor:
        """Where each worker's share of the entries starts: a whole list, or a run."""
        return self.ptr if self.runs is None else self.runs

    @property
    def sources(self) -> Tensor:
        return self.ends[int(self.transposed)]

    @property
    def targets(self) -> Tensor:
        return self.ends[int(not self.transposed)]
