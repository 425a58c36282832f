"""The base of every layer, and the one place that chooses between its two paths."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from pyg_ctxdiff._checks import check_finite
from pyg_ctxdiff._features import as_matrix, check_features, check_sparse, is_sparse
from pyg_ctxdiff._foreign import has_message_hooks, is_copied_by_to_hetero, is_transformed
from pyg_ctxdiff._waits import one_wait
from pyg_ctxdiff.graph.adjacency import Adjacency, Graph, edge_weights, prepare_for
from pyg_ctxdiff.graph.halo import exchanged

_FUSED_FORMS = {
    "message": "message_and_aggregate",
    "aggregate": "message_and_aggregate",
    "edge_update": "fused_edge_update",
}


class FusedMessagePassing(MessagePassing):
    """A layer that `message` and `edge_update` define, and that the functions of `ops` compute.

    Give `propagate` a prepared graph, and it calls `message_and_aggregate(graph, ...)` in place of
    `message` and the aggregation. Likewise `edge_updater` calls `fused_edge_update(graph, ...)` in
    place of `edge_update`. Both get those keyword arguments that they name. A layer without such
    a method, or one that gets a plain `edge_index`, works as any `MessagePassing` does. So does a
    subclass that overrides `message` or `edge_update`, but not its fused form.

    Args:
        fuse: Use the fused methods. The attribute of this name can be changed later.
        aggr: The aggregation of the `message` path.

    Attributes:
        returns_edges: Set it in a subclass whose result is on the edges. `to_hetero` then refuses
            the layer, as it would add up the results of unrelated edges.

    Example:
        >>> import torch
        >>> from pyg_ctxdiff import ops
        >>> class NeighborSum(FusedMessagePassing):
        ...     def forward(self, x, edge_index):
        ...         values, graph, _ = self.read(x, edge_index)
        ...         return self.propagate(graph, x=values)
        ...     def message_and_aggregate(self, graph, x):
        ...         return ops.neighbor_sum(x, None, graph)
        >>> NeighborSum()(torch.eye(2), torch.tensor([[0], [1]])).tolist()
        [[0.0, 0.0], [1.0, 0.0]]
    """

    returns_edges = False
    _is_redefined = False

    def __init__(self, fuse: bool = True, aggr: str = "sum") -> None:
        super().__init__(aggr=aggr, node_dim=0)
        self.fuse = fuse
        if hasattr(self, "fused_edge_update"):
            self.inspector.inspect_signature(self.fused_edge_update, exclude=[0])
        self._has_fused_message = self.inspector.implements("message_and_aggregate")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # PyG replaces these two with generated code, unless the class itself defines them.
        cls.propagate, cls.edge_updater = cls.propagate, cls.edge_updater  # type: ignore[method-assign]
        # A fused method that is inherited knows nothing of a definition that a subclass changed.
        cls._is_redefined = any(
            0 <= _depth(cls, step) < _depth(cls, fused) for step, fused in _FUSED_FORMS.items()
        )

    @property
    def uses_kernels(self) -> bool:
        """False with `fuse=False`, or if an `Explainer`, a hook or `torch.func` needs messages."""
        wanted = self.fuse and not self._is_redefined
        return wanted and not (self.explain or has_message_hooks(self) or is_transformed())

    def __getstate__(self) -> dict[str, Any]:
        if self.returns_edges and is_copied_by_to_hetero(self):
            raise TypeError(
                f"{type(self).__name__} returns values on edges, which to_hetero would add up as "
                "if they were on nodes; call it for each relation yourself"
            )
        return super().__getstate__()

    @staticmethod
    def read(
        x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None, *, name: str = "x"
    ) -> tuple[Tensor, Graph, Tensor]:
        """Check a layer's input, and bring it into one form.

        Args:
            x: Finite floats `[N, *]`.
            edge_index: Any form of graph that `graph.prepare` takes.
            edge_weight: Non-negative weights `[E]`.
            name: What errors call `x`.

        Returns:
            `x` as a matrix in at least float32, the prepared graph, and the weights in that dtype.
            They are those given, those of a sparse matrix, or ones.
        """
        with one_wait():
            values = check_finite(name, as_matrix(name, x))
            graph = prepare_for(values, edge_index)
            return values, graph, edge_weights(graph, edge_weight, values)

    @staticmethod
    def read_pair(
        x: Tensor | tuple[Tensor, Tensor], edge_index: Adjacency, *, sparse: bool = False
    ) -> tuple[Tensor, Tensor, Graph]:
        """Check the input of a layer whose edges may run from one set of nodes to another.

        Args:
            x: Finite floats `[N, C]`, or a pair: those of the sources, and those of the targets.
            edge_index: Any form of graph that `graph.prepare` takes. For a pair, a sparse matrix
                is `[targets, sources]`, and a prepared graph has the larger number of nodes.
            sparse: Take sparse features too, and return them as COO matrices.

        Returns:
            The sources' rows, the targets' rows, and the prepared graph. For `ops` and `propagate`,
            pad the smaller set to the graph's `num_nodes`; no edge touches the padding.
        """

        def check(rows: Any, device: torch.device | None = None) -> Tensor:
            if sparse and is_sparse(rows):
                return check_sparse("x", rows, device or rows.device)
            return check_features("x", rows, None, device)

        with one_wait():
            if not isinstance(x, (tuple, list)):  # torch 2.8 cannot compile `tuple | list`.
                return (x := check(x)), x, prepare_for(x, edge_index)
            if len(x) != 2 or not all(isinstance(part, Tensor) for part in x):
                raise TypeError("'x' must be a tensor, or a pair of tensors: sources and targets")
            source, target = check(x[0]), check(x[1], x[0].device)
            return source, target, prepare_for(source, edge_index, target)

    def propagate(self, edge_index: Any, size: Any = None, **inputs: Any) -> Tensor:
        if not isinstance(edge_index, Graph):
            return super().propagate(edge_index, size, **inputs)
        graph, pick = edge_index, self.inspector.collect_param_data
        if self._has_fused_message and self.uses_kernels:
            out = self.message_and_aggregate(graph, **pick("message_and_aggregate", inputs))
            return self.update(out, **pick("update", inputs))
        out = super().propagate(graph.edge_index, (graph.num_nodes,) * 2, **inputs)
        return exchanged(out, graph.halo)

    def edge_updater(self, edge_index: Any, size: Any = None, **inputs: Any) -> Tensor:
        if not isinstance(edge_index, Graph):
            return super().edge_updater(edge_index, size, **inputs)
        graph, pick = edge_index, self.inspector.collect_param_data
        if hasattr(self, "fused_edge_update") and self.uses_kernels:
            return self.fused_edge_update(graph, **pick("fused_edge_update", inputs))
        return super().edge_updater(graph.edge_index, (graph.num_nodes,) * 2, **inputs)


def _depth(layer: type, method: str) -> int:
    """How far up among its bases a layer finds a method, or -1 if it has PyG's own or none."""
    own = (base for base in layer.__mro__ if base is not MessagePassing)
    return next((depth for depth, base in enumerate(own) if method in vars(base)), -1)
