"""The given and the predicted classes on a networkx graph, in the user's own terms."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
from torch import Tensor

from pyg_ctxdiff._labels import is_missing, plain, read_labels
from pyg_ctxdiff.inspection.export import nodes_of
from pyg_ctxdiff.inspection.values import is_nan


@dataclass(frozen=True)
class Classes:
    """What `label_nodes` or `annotate` left on a graph.

    Attributes:
        given: The class of each labelled node.
        predicted: The class of each node that has one, or `None` if the graph has no `pred`.
        names: The names of numbered classes, from `class_names`.
    """

    given: dict[Any, Any]
    predicted: dict[Any, Any] | None
    names: dict[Any, Any]

    @staticmethod
    def of(graph: nx.Graph) -> "Classes":
        given, rows = nx.get_node_attributes(graph, "given_label"), graph.nodes.items()
        trained = {n: r.get("y", r.get("pred")) for n, r in rows if r.get("train_mask")}
        given = trained if trained and len(given) in (0, len(graph)) else given
        pred = nx.get_node_attributes(graph, "pred")
        if any(map(is_nan, pred.values())):
            raise ValueError("'pred' has a NaN; a node without a class has -1, or no 'pred'")
        names = {
            row[key]: row[f"{key}_name"]
            for _, row in rows
            for key in ("y", "pred")
            if key in row and row.get(f"{key}_name", "") != ""
        }
        predicted = _assigned(pred, graph, given)
        return Classes(given, predicted if pred else None, names)

    def shown(self, graph: nx.Graph) -> dict[Any, Any]:
        """The predicted classes, or else those in `y`, unless that holds other things."""
        if self.predicted is not None:
            return self.predicted
        y = nx.get_node_attributes(graph, "y")
        if not all(
            isinstance(c, Hashable) and not (isinstance(c, float) and c % 1 > 0) for c in y.values()
        ):
            y = {}
        return _assigned(y | self.given, graph, self.given)

    def name(self, label: Any) -> Any:
        return self.names.get(label, label)

    def find(self, label: Any) -> Any:
        """The class that has this value or this name, among the given ones."""
        label = label.item() if isinstance(label, Tensor | np.ndarray) else label
        known = in_order(c for c in self.given.values() if c is not None)
        for key in (lambda c: c, self.name):
            if matches := [c for c in known if key(c) == label]:
                return matches[0]
        raise ValueError(
            f"no labelled node has the class {label!r}; the classes are {[*map(self.name, known)]}"
        )


def _assigned(labels: dict[Any, Any], graph: nx.Graph, given: dict[Any, Any]) -> dict[Any, Any]:
    """A negative number means no class, as in PyG, unless it is one of the user's labels."""
    known = set(given.values())
    return {
        node: c
        for node, c in labels.items()
        if not is_missing(c)
        and (
            not isinstance(c, int | float)
            or c >= 0
            or c in known
            or f"scores[{c}]" in graph.nodes[node]
        )
    }


def read_node_labels(option: str, labels: Any, graph: nx.Graph) -> dict[Any, Any]:
    """From a mapping or the name of a node attribute, without the nodes that have none."""
    if isinstance(labels, str):
        name, labels = labels, nx.get_node_attributes(graph, labels)
        if not labels:
            raise ValueError(f"'{option}' names the attribute {name!r}, which no node has")
    if not isinstance(labels, Mapping):
        raise TypeError(
            f"'{option}' must map nodes to labels, or name a node attribute "
            f"(got {type(labels).__name__})"
        )
    nodes = nodes_of(option, list(labels), graph)
    labels = {n: plain(c) for n, c in zip(nodes, labels.values(), strict=True)}
    for node, label in labels.items():
        if not isinstance(label, Hashable):
            raise TypeError(f"the label of node {node!r} must be hashable (got {label!r})")
    read = read_labels(option, [labels.get(node) for node in graph])
    return {node: label for node, label in zip(graph, read, strict=True) if label is not None}


def in_order(labels: Iterable[Any]) -> list[Any]:
    """Each class once, in an order that does not depend on that of the labels."""
    distinct = sorted(set(labels), key=repr)
    try:
        return sorted(distinct)
    except TypeError:
        return distinct
