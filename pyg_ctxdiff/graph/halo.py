"""What ties one process's part of a graph to the other parts."""

from typing import Protocol

from torch import Tensor


class Halo(Protocol):
    """The other processes, as a part of a sharded graph sees them. `distributed` has one.

    A part has its own nodes first, and then the halo: their neighbours that other processes own.
    A sum over neighbours is right only on the own nodes. So every function of `ops`, and every
    `propagate`, fetches the halo's rows of its result, and code for one process runs as it is.
    All processes must make the same calls. No gradient passes between them.

    Attributes:
        num_own: The number of own nodes.
    """

    @property
    def num_own(self) -> int: ...

    def exchange(self, values: Tensor) -> Tensor:
        """Overwrite the halo's rows of `values` `[N, *]` with their owners', and return it."""

    def reduce(self, values: Tensor, operation: str) -> Tensor:
        """The `"sum"` or `"max"` of `values` over the processes. It may overwrite them."""

    def gather(self, rows: Tensor) -> Tensor:
        """All processes' `rows`, one process after another."""

    def keep(self, mask: Tensor) -> "Halo":
        """The halo of the part that is left of the whole components which `mask` `[N]` marks."""

    def reach(self, edge_index: Tensor, sources: Tensor) -> tuple[Tensor, int, Tensor]:
        """Search the whole undirected graph from the nodes `sources`, given this part's edges.

        Returns:
            Each node's component, or −1 if that has no source; the number of the others; and
            each node's distance from the nearest source, in edges.
        """


def exchanged(values: Tensor, halo: Halo | None) -> Tensor:
    return values if halo is None else halo.exchange(values)


def reduced(values: Tensor, halo: Halo | None, operation: str = "sum") -> Tensor:
    return values if halo is None else halo.reduce(values, operation)
