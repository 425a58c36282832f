"""The one adjacency converter."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import SparseTensor
from torch_geometric.utils import is_sparse
from torch_geometric.utils.num_nodes import maybe_num_nodes

from pyg_ctxdiff._checks import (
    check_count,
    check_edge_values,
    check_integers,
    require_range,
)
from pyg_ctxdiff.kernels import CSR, common_neighbor_sum, edge_sum, sort_edges

MAX_SIZE = 2**31 - 2  # The kernels index with 32 bits.


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A checked and sorted graph, which every layer takes in place of `edge_index`.

    Get one from `prepare`.

    Attributes:
        edge_index: The edges in the caller's order, `[2, E]`.
        num_nodes: The number of nodes.
        edge_weight: The values of the sparse matrix that the graph came from, if any.
    """

    edge_index: Tensor
    num_nodes: int
    edge_weight: Tensor | None
    _csr: CSR
    _simple: bool | None  # Undirected, with no loops or repeats. Unknown under torch.compile.
    _derived: dict[str, Any] = field(default_factory=dict)  # Found when first needed.

    @property
    def num_edges(self) -> int:
        return self.edge_index.size(1)

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Graph":
        """Return the graph on another device. As an attribute of a `Data`, it moves with that."""
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def cpu(self) -> "Graph":
        """Return the graph on the CPU."""
        return self.to("cpu")

    def cuda(self, device: torch.device | str | None = None, non_blocking: bool = False) -> "Graph":
        """Return the graph on a CUDA device."""
        return self.to("cuda" if device is None else device, non_blocking)

    @torch.inference_mode(False)
    def _map(self, function: Callable[[Tensor], Tensor]) -> "Graph":
        ptr, col, edge, _ = self._csr
        return replace(
            self,
            edge_index=function(self.edge_index),
            edge_weight=None if self.edge_weight is None else function(self.edge_weight),
            _csr=CSR(function(ptr), function(col), function(edge)),
            _derived={},
        )

    def _share(self, values: Tensor) -> Tensor:
        """Complete a sum over each node's neighbours. Only a part of a sharded graph needs to."""
        return values

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges})"


Adjacency: TypeAlias = "Tensor | SparseTensor | Graph"


def prepare(edge_index: Adjacency, num_nodes: int) -> Graph:
    """Check and sort a graph once, for any number of layer calls.

    The result is a snapshot, which later changes to `edge_index` do not reach.
    It costs O(N + E) time and memory. Per-edge inputs and results keep the order of `edge_index`;
    for a sparse matrix that is the order of its coalesced entries, row by row.

    Args:
        edge_index: Edges `[2, E]` from `edge_index[0]` to `edge_index[1]`, as a tensor or an
            `EdgeIndex`; or a transposed adjacency matrix `adj_t` `[N, N]` whose values are the
            edge weights, as a torch sparse tensor or a `torch_sparse.SparseTensor`. A `Graph`
            is returned as it is.
        num_nodes: The number of nodes N.

    Example:
        >>> prepare(torch.tensor([[0, 1], [1, 2]]), num_nodes=4)
        Graph(num_nodes=4, num_edges=2)
    """
    if torch.compiler.is_compiling() or isinstance(edge_index, Graph):
        return _prepare(edge_index, num_nodes)
    with torch.inference_mode(False):  # A tensor made in that mode could never serve in training.
        graph = _prepare(edge_index, num_nodes)
        weight = None if graph.edge_weight is None else graph.edge_weight.clone()
        return replace(graph, edge_index=graph.edge_index.clone(), edge_weight=weight)


def _prepare(edge_index: Adjacency, num_nodes: int) -> Graph:
    """A graph that shares the caller's tensors, and so serves for one call only."""
    if not isinstance(num_nodes, torch.SymInt):
        num_nodes = check_count("num_nodes", num_nodes, minimum=0)
    if isinstance(edge_index, Graph):
        if edge_index.num_nodes != num_nodes:
            raise ValueError(
                f"'edge_index' was prepared for {edge_index.num_nodes} nodes, not {num_nodes}"
            )
        return edge_index

    edges, weight = _edges_and_weights(edge_index, num_nodes)
    edges = check_integers("edge_index", edges)
    if edges.dim() != 2 or edges.size(0) != 2:
        raise ValueError(f"'edge_index' must have shape [2, E] (got {list(edges.shape)})")
    if num_nodes > MAX_SIZE or edges.size(1) > MAX_SIZE:
        raise ValueError(f"'edge_index' may have at most {MAX_SIZE} nodes and as many edges")
    csr = CSR(*sort_edges(edges, num_nodes))
    if torch.compiler.is_compiling():
        # Adding this zero keeps the sort's range check in the graph, ahead of any use of the edges.
        return Graph(edges + csr.ptr[0, 0], num_nodes, weight, csr, None)
    return Graph(edges, num_nodes, weight, csr, bool(_is_simple(edges, csr)))


def prepare_for(nodes: Tensor, edge_index: Adjacency) -> Graph:
    """Prepare the graph whose nodes are the rows of `nodes`."""
    graph = _prepare(edge_index, nodes.size(0))
    if graph.edge_index.device != nodes.device:
        raise ValueError(
            f"'edge_index' is on {graph.edge_index.device}, but the nodes are on {nodes.device}"
        )
    return graph


def infer_num_nodes(edge_index: Adjacency) -> int:
    """The number of nodes that an adjacency states, or else its largest index plus one."""
    if isinstance(edge_index, Graph):
        return edge_index.num_nodes
    if not is_sparse(edge_index):
        check_integers("edge_index", edge_index)
    return maybe_num_nodes(edge_index)


def edge_weights(graph: Graph, edge_weight: Tensor | None, like: Tensor) -> Tensor:
    """Return the checked weights, from the argument or the sparse matrix, or else ones."""
    if edge_weight is None:
        edge_weight = graph.edge_weight
    elif graph.edge_weight is not None:
        raise ValueError(
            "'edge_weight' was given beside a sparse matrix, whose values are weights too; "
            "pass only one of them"
        )
    if edge_weight is None:
        return like.new_ones(graph.num_edges)
    return check_edge_values("edge_weight", edge_weight, like, graph.num_edges)


def simple_csr(graph: Graph, user: str) -> CSR:
    """Return the sorted edges, after making sure that the graph is simple and undirected."""
    if graph._simple:
        return graph._csr
    message = (
        f"{user} needs 'edge_index' to be undirected, with no self-loops and no repeated edges; "
        "apply torch_geometric.utils.remove_self_loops and to_undirected first"
    )
    ptr, col, edge, _ = graph._csr
    one = require_range(_is_simple(graph.edge_index, graph._csr).int(), 1, message)
    return CSR(ptr * one, col, edge)


def triangles(graph: Graph) -> Tensor:
    """The number of common neighbours of each edge's ends, in a simple undirected graph."""

    def count() -> Tensor:
        ones = torch.ones_like(graph.edge_index[0], dtype=torch.float32)
        return common_neighbor_sum(ones, ones, *graph._csr)

    return _kept(graph, "triangles", count)


def pairs(graph: Graph) -> tuple[Tensor, Tensor]:
    """The edges `[2, E / 2]` of a simple undirected graph one way, and each edge's among them."""

    def find() -> tuple[Tensor, Tensor]:
        forward = graph.edge_index[0] < graph.edge_index[1]
        number = forward.cumsum(0) - 1
        pair = number.where(forward, number.index_select(0, graph._csr.reverse()))
        return graph.edge_index[:, forward], pair

    return _kept(graph, "pairs", find)


def with_loops(graph: Graph) -> tuple[Graph, Tensor | None]:
    """Add the missing self-loops after the other edges.

    Under `torch.compile` no shape may depend on values, so there every node gets one, and a mask
    marks the edges that were not needed.
    """

    def has_loop() -> Tensor:
        return edge_sum((graph.edge_index[0] == graph.edge_index[1]).float(), *graph._csr) > 0

    def add(nodes: Tensor) -> Graph:
        return _prepare(torch.cat([graph.edge_index, nodes.expand(2, -1)], 1), graph.num_nodes)

    def add_missing() -> Graph | None:
        missing = (~has_loop()).nonzero()[:, 0]
        return add(missing) if len(missing) else None  # The graph itself would make a cycle.

    if torch.compiler.is_compiling():
        looped = add(torch.arange(graph.num_nodes, device=graph.edge_index.device))
        return looped, torch.nn.functional.pad(has_loop(), (graph.num_edges, 0))
    return _kept(graph, "looped", add_missing) or graph, None


def _kept(graph: Graph, name: str, find: Callable[[], Any]) -> Any:
    """What `find` returns, found once for the graph."""
    if name in graph._derived:
        return graph._derived[name]
    if torch.compiler.is_compiling():
        return find()
    with torch.inference_mode(False):
        return graph._derived.setdefault(name, find())


def _is_simple(edge_index: Tensor, csr: CSR) -> Tensor:
    # Both sides of the CSR have sorted neighbours, so only a symmetric graph makes them equal.
    symmetric = (csr.ptr[0] == csr.ptr[1]).all() & (csr.col[0] == csr.col[1]).all()
    row = edge_index[1].index_select(0, csr.edge[0])
    repeated = (csr.col[0, 1:] == csr.col[0, :-1]) & (row[1:] == row[:-1])
    return symmetric & ~repeated.any() & (edge_index[0] != edge_index[1]).all()


def _edges_and_weights(adjacency: Any, num_nodes: int) -> tuple[Any, Tensor | None]:
    if isinstance(adjacency, EdgeIndex):
        return adjacency.as_tensor(), None
    if isinstance(adjacency, SparseTensor):
        shape, (target, source, weight) = adjacency.sizes(), adjacency.coo()
    elif isinstance(adjacency, Tensor) and adjacency.layout != torch.strided:
        entries = adjacency.to_sparse_coo().coalesce()
        shape, weight = list(entries.shape), entries.values()
        target, source = entries.indices()[0], entries.indices()[-1]
    else:
        return adjacency, None
    if shape != [num_nodes, num_nodes]:
        raise ValueError(
            f"a sparse 'edge_index' must have shape [{num_nodes}, {num_nodes}] (got {shape})"
        )
    return torch.stack([source, target]), weight
