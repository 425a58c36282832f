"""Checking the arguments of a call, which may come in a `Data`."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_ctxdiff._checks import check_tensor, count_graphs, from_array, require_range
from pyg_ctxdiff._features import check_evidence, is_sparse, magnitude
from pyg_ctxdiff.exceptions import InputWarning, warn
from pyg_ctxdiff.graph.adjacency import Graph, check_graphs, edge_weights, prepare, prepare_for
from pyg_ctxdiff.graph.components import simplify
from pyg_ctxdiff.models.guesses import read_with_guesses
from pyg_ctxdiff.models.labels import Labels, as_tensor, read_labels, read_prior
from pyg_ctxdiff.nn.numerics import normalize_rows


@dataclass(frozen=True)
class Inputs:
    """Checked arguments, in float32 or float64.

    Attributes:
        weight: A copy, so that a warm start can tell whether the caller has changed them.
        labels: Their rows sum to 1, and have a column only for the classes that have a label, or
            for all if there are guesses.
        prior: The proportions of those classes `[graphs, C]`, if they are known.
        dtype: That of the results.
        guesses: Another model's probabilities `[N, C]`, with zeros for no guess, or None.
    """

    graph: Graph
    weight: Tensor
    labels: Labels
    batch: Tensor
    prior: Tensor | None
    x: Tensor | None
    dtype: torch.dtype
    guesses: Tensor | None = None

    @cached_property
    def simple(self) -> tuple[Graph, Tensor]:
        """The graph as it is read: undirected, with no loops, repeats or weights of 0."""
        return simplify(self.graph, self.weight)

    @property
    def scaled(self) -> tuple[Graph, Tensor]:
        """The simple graph with weights up to 1, whose sums cannot overflow."""
        graph, weight = self.simple
        return graph, weight / weight.max() if len(weight) else weight

    def without_x(self) -> "Inputs":
        return self._with(x=None)

    def keeping(self, kept: Tensor) -> "Inputs":
        """With only the labels that a mask `[L]` marks. To solve, each class must keep one."""
        labels = self.labels
        nodes, rows, weight = labels.nodes[kept], labels.rows[kept], labels.weight[kept]
        return self._with(labels=labels._replace(nodes=nodes, rows=rows, weight=weight))

    def like(self, other: "Inputs") -> "Inputs":
        """These labels, guesses and prior, on the graph of `other`."""
        return other._with(labels=self.labels, prior=self.prior, guesses=self.guesses)

    def on_one_process(self) -> "Inputs":
        if self.graph.halo is not None:
            raise ValueError("labels cannot be chosen, checked or explained on a sharded graph")
        return self

    def _with(self, **fields: Any) -> "Inputs":
        out = replace(self, **fields)
        vars(out)["simple"] = self.simple
        return out

    @cached_property
    def num_graphs(self) -> int:
        return max(count_graphs(self.batch), 1)


def from_data(data: Data, arguments: dict[str, Any]) -> dict[str, Any]:
    """Fill in the arguments that are not given."""
    y = data.y
    if isinstance(y, Tensor) and y.shape[:1] != (data.get("x", y).size(0),):
        raise ValueError(f"'y' must have a row per node (got shape {list(y.shape)})")
    own = {"mask": data.get("train_mask"), "batch": data.batch, "pos": data.get("pos", data.x)}
    if arguments["edge_index"] is None and "edge_index" in data:
        own |= {"edge_index": data.edge_index, "edge_weight": data.edge_weight}
    elif arguments["edge_index"] is None:
        own["edge_index"] = data.get("adj_t")
    return {name: own.get(name) if v is None else v for name, v in arguments.items()} | {"y": y}


def features_of(data: Data) -> Tensor | None:
    """Its `x` as a matrix, if that can serve as evidence."""
    x = data.x
    if not isinstance(x, Tensor) or x.numel() == 0:
        return None
    if not is_sparse(x) and not math.isfinite(magnitude(x if x.is_floating_point() else x.float())):
        message = "'x' has NaN or infinite values, so only the graph counts; fill them to use it"
        warn(message, InputWarning)
        return None
    return x.flatten(1) if x.dim() > 2 else x


def read_inputs(
    y: Any,
    edge_index: Any,
    mask: Any = None,
    edge_weight: Any = None,
    batch: Any = None,
    num_classes: Any = None,
    class_prior: Any = None,
    x: Any = None,
    label_weight: Any = None,
    y_soft: Any = None,
    required: bool = True,
) -> Inputs:
    """`required` says whether there must be a label."""
    halo = edge_index.halo if isinstance(edge_index, Graph) else None
    beside = edge_index.edge_index if isinstance(edge_index, Graph) else edge_index
    device = beside.device if isinstance(beside, Tensor) else None
    y = as_tensor(y, mask is not None, device)
    wide = any(getattr(t, "dtype", None) == torch.float64 for t in (edge_weight, y, y_soft))
    arrays = (9 if x is None else 13) + (0 if y_soft is None else 7)  # As measured.
    peak: dict[str, Any] = {"arrays": arrays, "itemsize": 8 if wide else 4}
    guesses = None
    if y_soft is None:
        labels = read_labels(y, mask, num_classes, required and halo is None, **peak)
        labels = labels.without_unused(halo)
    elif halo is None:
        y_soft = as_tensor(from_array(y_soft, device), False, device, "y_soft")
        y, labels, guesses = read_with_guesses(y, mask, y_soft, num_classes, **peak)
    else:
        raise ValueError("'y_soft' cannot be used on a sharded graph")
    graph = prepare_for(y, prepare(edge_index, len(y)))  # A snapshot, since the result keeps it.
    floats = (edge_weight, graph.edge_weight, y, y_soft, torch.empty(0))
    dtype = next(t.dtype for t in floats if isinstance(t, Tensor) and t.is_floating_point())
    rows = normalize_rows(labels.rows.to(torch.promote_types(dtype, torch.float32)))
    labels = labels._replace(
        rows=rows, weight=_read_label_weight(label_weight, labels, len(y), rows)
    )
    weight, batch = (
        edge_weights(graph, edge_weight, rows).clone(),
        check_graphs(batch, graph).clone(),
    )
    prior = None
    if class_prior is not None and labels.num_classes:
        prior = read_prior(class_prior, labels, batch, halo)
    graph = graph if graph.edge_weight is None else replace(graph, edge_weight=None)
    if x is not None:
        x = check_evidence("x", x, rows)
        if len(x) != len(y):
            raise ValueError(f"'x' must have {len(y)} rows, one for each node (got {len(x)})")
        if x.is_sparse and halo is not None:
            raise TypeError("'x' must be dense on a sharded graph")
    guesses = None if guesses is None else guesses.to(rows.dtype)
    return Inputs(graph, weight, labels, batch, prior, x, dtype, guesses)


def _read_label_weight(weight: Any, labels: Labels, num_nodes: int, like: Tensor) -> Tensor:
    if weight is None:
        return labels.weight.to(like.dtype)
    check_tensor("label_weight", weight, like.device)
    if weight.shape != (num_nodes,):
        raise ValueError(f"'label_weight' must have shape [{num_nodes}] (got {list(weight.shape)})")
    message = "'label_weight' must lie between 1e-6 and 1e6 on the labelled nodes"
    return require_range(weight[labels.nodes].to(like.dtype), 0.999e-6, message, 1e6)
