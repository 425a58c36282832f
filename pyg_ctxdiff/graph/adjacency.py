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
    check_batch,
    check_count,
    check_edge_values,
    check_integers,
    check_size,
    require_range,
)
from pyg_ctxdiff._devices import copies_in_background
from pyg_ctxdiff._foreign import is_exported, is_transformed
from pyg_ctxdiff.graph.halo import Halo
from pyg_ctxdiff.kernels import CSR, sort_and_cut, sorted_csr, unsorted_csr

MAX_SIZE = 2**31 - 2  # The kernels index with 32 bits.


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A checked and sorted graph, which every layer takes in place of `edge_index`.

    Get one from `prepare`.

    Attributes:
        edge_index: The edges in the caller's order, `[2, E]`.
        num_nodes: The number of nodes.
        edge_weight: The values of the sparse matrix that the graph came from, if any.
        halo: If the graph is split over processes, this part's link to the other parts.
    """

    edge_index: Tensor
    num_nodes: int
    edge_weight: Tensor | None
    _csr: CSR
    _simple: bool | None  # Undirected, with no loops or repeats. None until that is needed.
    _derived: dict[str, Any] = field(default_factory=dict)  # Found when first needed.
    halo: Halo | None = None

    @property
    def num_edges(self) -> int:
        return self.edge_index.size(1)

    @property
    def is_simple(self) -> bool:
        """Whether it is undirected, with no self-loops or repeats. False under `torch.compile`."""
        if self._simple is None and not torch.compiler.is_compiling():
            return kept(self, "simple", lambda: bool(_is_simple(self._csr)))
        return bool(self._simple)

    def reverse(self) -> Tensor:
        """The index of each edge's reverse `[E]`. It needs a graph that `is_simple`."""
        return kept(self, "reverse", lambda: require_simple(self, "reverse")._csr.reverse())

    def transpose(self) -> "Graph":
        """The graph with each edge turned round, so that `ops` sum over outgoing edges."""

        def turn() -> Graph:
            return Graph(self.edge_index.flip(0), self.num_nodes, None, self._csr.t(), self._simple)

        # Graphs that differ in weights or halo share what is kept, so that holds neither.
        turned = kept(self, "transpose", turn)
        if self.edge_weight is None and self.halo is None:
            return turned
        return replace(turned, edge_weight=self.edge_weight, halo=self.halo)

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Graph":
        """Return the graph on another device. As an attribute of a `Data`, it moves with that."""
        # Elsewhere, a kernel could read indices that have not arrived.
        non_blocking = non_blocking and copies_in_background(torch.device(device))
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def cpu(self) -> "Graph":
        """Return the graph on the CPU."""
        return self.to("cpu")

    def cuda(self, device: torch.device | str | None = None, non_blocking: bool = False) -> "Graph":
        """Return the graph on a CUDA device."""
        return self.to("cuda" if device is None else device, non_blocking)

    @torch.inference_mode(False)
    def _map(self, function: Callable[[Tensor], Tensor]) -> "Graph":
        csr: Any = (function(part) if isinstance(part, Tensor) else part for part in self._csr)
        return replace(
            self,
            edge_index=function(self.edge_index),
            edge_weight=None if self.edge_weight is None else function(self.edge_weight),
            _csr=CSR(*csr),
            _derived={},
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["_csr"].ends is None:  # Pickled by a version that kept less.
            edges = state["edge_index"].flip(0) if state["_csr"].transposed else state["edge_index"]
            csr = state["_csr"]._replace(ends=edges.int().contiguous()).with_runs()
            state = state | {"_csr": csr, "_derived": {}}
        vars(self).update(state)

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges})"


Adjacency: TypeAlias = "Tensor | SparseTensor | Graph"


def prepare(edge_index: Adjacency, num_nodes: int, *, halo: Halo | None = None) -> Graph:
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
        halo: Makes the result one process's part of a sharded graph.

    Example:
        >>> prepare(torch.tensor([[0, 1], [1, 2]]), num_nodes=4)
        Graph(num_nodes=4, num_edges=2)
    """
    if halo is not None:
        return replace(prepare(edge_index, num_nodes), _derived={}, halo=halo)
    if torch.compiler.is_compiling() or isinstance(_recall(edge_index, num_nodes), Graph):
        return _prepare(edge_index, num_nodes)
    with torch.inference_mode(False):  # A tensor made in that mode could never serve in training.
        graph = _prepare(edge_index, num_nodes)
        weight = None if graph.edge_weight is None else graph.edge_weight.clone()
        edges = graph.edge_index.clone()
        return replace(graph, edge_index=edges, edge_weight=weight, _simple=graph.is_simple)


def _checked_ends(graph: Graph, targets: int, sources: int) -> Graph:
    message = "'edge_index' has a {} out of range at edge {{}}"
    ends = [
        require_range(graph.edge_index[0], 0, message.format("source"), sources - 1),
        require_range(graph.edge_index[1], 0, message.format("target"), targets - 1),
    ]
    if not torch.compiler.is_compiling():
        return graph
    # There, only a check whose result is used stays.
    return replace(_prepare(torch.stack(ends), graph.num_nodes), edge_weight=graph.edge_weight)


def _prepare(edge_index: Adjacency, num_nodes: int, shape: list[int] | None = None) -> Graph:
    """A graph that shares the caller's tensors, and so serves for one call only."""
    if torch.jit.is_tracing():
        raise TypeError("our layers cannot be traced; use torch.export, or ONNX with dynamo=True")
    if not isinstance(num_nodes, torch.SymInt):
        num_nodes = check_count("num_nodes", num_nodes, minimum=0)
    if isinstance(edge_index := _recall(edge_index, num_nodes), Graph):
        if edge_index.num_nodes != num_nodes:
            raise ValueError(
                f"'edge_index' was prepared for {edge_index.num_nodes} nodes, not {num_nodes}"
            )
        return edge_index

    edges, weight = _edges_and_weights(edge_index, shape or [num_nodes, num_nodes])
    edges = _check_edges(edges, num_nodes)
    if is_exported():
        return Graph(edges, num_nodes, weight, unsorted_csr(edges, num_nodes, check=False), None)
    if torch.compiler.is_compiling() or is_transformed():
        csr = sorted_csr(edges, num_nodes, check=True)
        # Adding this zero keeps the sort's range check in the graph, ahead of any use of the edges.
        return Graph(edges + csr.ptr[0, 0], num_nodes, weight, csr, None)
    return Graph(edges, num_nodes, weight, sort_and_cut(edges, num_nodes), None)


def unsorted_graph(nodes: Tensor, edge_index: Tensor) -> Graph:
    """A checked graph with no lists of neighbours, so that `ops` cannot take it."""
    edges = _check_edges(edge_index, len(nodes), nodes.device)
    return Graph(edges, len(nodes), None, unsorted_csr(edges, len(nodes), check=True), None)


def _check_edges(edges: Any, num_nodes: int, device: torch.device | None = None) -> Tensor:
    edges = check_integers("edge_index", edges, device)
    if edges.dim() != 2 or edges.size(0) != 2:
        raise ValueError(f"'edge_index' must have shape [2, E] (got {list(edges.shape)})")
    if is_exported():  # A comparison would become a limit on the exported sizes.
        return edges
    if num_nodes > MAX_SIZE or edges.size(1) > MAX_SIZE:
        raise ValueError(f"'edge_index' may have at most {MAX_SIZE} nodes and as many edges")
    if not torch.compiler.is_compiling():
        check_size(f"the graph has {num_nodes:,} nodes", 17 * num_nodes)
    return edges


def _recall(edge_index: Any, num_nodes: int) -> Adjacency:
    """The graph behind the result of `as_edge_index`. A copy of that may have been edited."""
    if torch.compiler.is_compiling() or not hasattr(edge_index, "_prepared"):
        return edge_index
    identity, graph = edge_index._prepared
    return graph if identity == id(edge_index) and graph.num_nodes == num_nodes else edge_index


def prepare_for(nodes: Tensor, edge_index: Adjacency, targets: Tensor | None = None) -> Graph:
    """Prepare the graph whose nodes are the rows of `nodes`.

    If its edges end at other `targets`, it has as many nodes as the larger of the two sets.
    """
    if targets is None:
        graph = _prepare(edge_index, nodes.size(0))
    else:
        sizes = [targets.size(0), nodes.size(0)]
        larger: Any = torch.sym_max(*sizes)  # In an export, it is a symbol.
        graph = _prepare(edge_index, larger, sizes)
        if not is_exported():
            graph = _checked_ends(graph, *sizes)
    if graph.edge_index.device != nodes.device:
        raise ValueError(
            f"'edge_index' is on {graph.edge_index.device}, but the nodes are on {nodes.device}"
        )
    return graph


def infer_num_nodes(edge_index: Adjacency) -> int:
    """The number of nodes that an adjacency states, or else its largest index plus one.

    Example:
        >>> infer_num_nodes(torch.tensor([[0], [4]]))
        5
    """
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


def check_graphs(batch: Tensor | None, graph: Graph) -> Tensor:
    """Return each node's graph number, for a layer that solves each graph on its own."""
    checked = check_batch("batch", batch, graph.num_nodes, graph.edge_index.device)
    if batch is not None and graph.halo is not None:
        raise ValueError("a sharded graph takes no 'batch'")
    if batch is not None and not torch.equal(*checked[graph.edge_index]):
        raise ValueError("'edge_index' joins nodes that 'batch' puts in different graphs")
    return checked


def require_simple(graph: Graph, user: str) -> Graph:
    """Return the graph, after making sure that it is simple and undirected."""
    if graph.is_simple:
        return graph
    message = (
        f"{user} needs 'edge_index' to be undirected, with no self-loops and no repeated edges; "
        "apply torch_geometric.utils.remove_self_loops and to_undirected first"
    )
    if not torch.compiler.is_compiling():
        raise ValueError(message)
    if is_exported():  # Only sums over two hops need the lists.
        return replace(
            graph, _csr=sorted_csr(graph.edge_index, graph.num_nodes, check=True), _simple=True
        )
    one = require_range(_is_simple(graph._csr).int(), 1, message)
    fields: Any = graph._csr
    ptr, *rest = fields  # torch 2.8 cannot compile a slice of a named tuple.
    csr = CSR(ptr * one, *rest)  # So that the check comes first.
    return Graph(graph.edge_index, graph.num_nodes, graph.edge_weight, csr, True)


def same_edges(a: Graph, b: Graph) -> bool:
    """Whether both have the same edges in the same order, on one device."""
    pairs = zip(a._csr.rows().lists, b._csr.rows().lists, strict=True)
    return a is b or all(x.device == y.device and torch.equal(x, y) for x, y in pairs)


def as_edge_index(graph: Graph) -> Tensor:
    """A plain `edge_index` for a user's module, which `prepare` turns back into this graph."""
    if torch.compiler.is_compiling():
        return graph.edge_index
    edges: Any = graph.edge_index.view(graph.edge_index.shape)
    edges._prepared = id(edges), replace(graph, edge_weight=None)
    return edges


def kept(graph: Graph, name: str, find: Callable[[], Any]) -> Any:
    """What `find` returns, found once for the graph."""
    if name in graph._derived:
        return graph._derived[name]
    if torch.compiler.is_compiling() or is_transformed():
        return find()
    with torch.inference_mode(False):
        return graph._derived.setdefault(name, find())


def _is_simple(csr: CSR) -> Tensor:
    # Both sides of the CSR have sorted neighbours, so only a symmetric graph makes them equal.
    symmetric = (csr.ptr[0] == csr.ptr[1]).all() & (csr.col[0] == csr.col[1]).all()
    row = csr.ends[1].index_select(0, csr.edge[0])
    repeated = (csr.col[0, 1:] == csr.col[0, :-1]) & (row[1:] == row[:-1])
    return symmetric & ~repeated.any() & (csr.ends[0] != csr.ends[1]).all()


def _edges_and_weights(adjacency: Any, wanted: list[int]) -> tuple[Any, Tensor | None]:
    if isinstance(adjacency, EdgeIndex):
        return adjacency.as_tensor(), None
    if isinstance(adjacency, SparseTensor):
        shape, (target, source, weight) = list(adjacency.sparse_sizes()), adjacency.coo()
    elif isinstance(adjacency, Tensor) and adjacency.layout != torch.strided:
        entries = adjacency.to_sparse_coo().coalesce()
        shape, weight = list(entries.shape[: entries.sparse_dim()]), entries.values()
        target, source = entries.indices()[0], entries.indices()[-1]
    else:
        return adjacency, None
    if shape != wanted:
        raise ValueError(f"a sparse 'edge_index' must have shape {wanted} (got {shape})")
    return torch.stack([source, target]), weight
