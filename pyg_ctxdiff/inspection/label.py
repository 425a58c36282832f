"""Label propagation on a networkx graph."""

import math
from collections.abc import Hashable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np
import torch
from scipy.sparse import coo_array, csgraph
from torch import Tensor

from pyg_ctxdiff._checks import check_size
from pyg_ctxdiff._labels import plain
from pyg_ctxdiff.exceptions import ConvergenceWarning, UnreachedWarning, warn
from pyg_ctxdiff.inspection.classes import in_order, read_node_labels
from pyg_ctxdiff.inspection.edges import Edges, check_graph
from pyg_ctxdiff.inspection.features import read_features
from pyg_ctxdiff.inspection.files import defaults
from pyg_ctxdiff.inspection.guesses import read_guesses
from pyg_ctxdiff.inspection.values import as_names
from pyg_ctxdiff.models import ContextLabelPropagation


def label_nodes(
    graph: nx.Graph,
    labels: Mapping[Any, Any] | str | None,
    *,
    weight: Hashable | None = "weight",
    features: Sequence[str] | str | None = None,
    class_prior: Mapping[Any, float] | None = None,
    y_soft: Any = None,
    write: bool = False,
    model: ContextLabelPropagation | None = None,
) -> dict[Any, Any]:
    """Label every node of a networkx graph from a few labelled ones.

    The graph is read as undirected, and parallel edges add up. Labelled nodes keep their labels.
    A node that no label reaches gets `None`, and one `UnreachedWarning` counts such nodes.

    Args:
        graph: Any networkx graph.
        labels: The known labels as `{node: label}`, or the name of the node attribute that holds
            them. A label is any hashable value. Unlabelled nodes are left out, or marked as for
            `ContextDiffusionClassifier`: with -1, `None`, NaN or `""`.
        weight: The edge attribute that says how alike two nodes are, so not a distance. It is 1
            where it is absent, and everywhere with `None`.
        features: Node attributes that hold numbers or vectors, to use as evidence beside the edges.
        class_prior: Known class sizes or proportions, as `{label: size}`.
        y_soft: Guesses, as `{node: label}` or `{node: {label: probability}}`, the name of a node
            attribute that holds either, or a pandas DataFrame indexed by nodes. Labels outweigh
            them. With guesses, `labels` may be empty or `None`.
        write: Put the results on the graph, for `report`, `strongest_path` and `plot_graph`. Nodes
            get `pred`, `given_label` and `scores[label]`, and edges `diffusivity`. Older values of
            these attributes are replaced.
        model: A `ContextLabelPropagation` with options of your own.

    Returns:
        A dictionary from every node to its label.

    Example:
        >>> label_nodes(nx.path_graph("abcd"), {"a": "red", "d": "blue"})
        {'a': 'red', 'b': 'red', 'c': 'blue', 'd': 'blue'}
    """
    given = read_node_labels("labels", {} if labels is None else labels, check_graph(graph))
    edges, classes, guesses = Edges.of(graph), in_order(given.values()), None
    if y_soft is not None:
        classes, guesses = read_guesses(y_soft, graph, classes)
    if not classes:
        raise ValueError("'labels' gives no node a label")
    if not isinstance(model, ContextLabelPropagation | None):
        raise TypeError(f"'model' must be a ContextLabelPropagation (got {type(model).__name__})")
    if model is not None and model.multilabel:
        raise ValueError("'model' has multilabel=True, but each node gets one label here")
    number = {label: index for index, label in enumerate(classes)}
    y = np.array([number[given[node]] if node in given else -1 for node in graph])
    model = model or ContextLabelPropagation()
    x = None if features is None else read_features(graph, as_names(features))
    if write:
        cause = f"'write' gives {len(graph):,} nodes a score for each of {len(classes):,} classes"
        check_size(cause, 100 * len(graph) * len(classes))
    joint = any(option is not None for option in (x, class_prior, guesses))
    joint = joint or model.distrust or bool([*model.parameters()])
    columns = _Columns(y, len(classes), None if joint else edges.ends)
    result = model.solve(
        torch.from_numpy(columns.y),
        torch.from_numpy(edges.ends),
        edge_weight=_weights(graph, edges, weight),
        batch=torch.from_numpy(columns.group),
        x=x,
        class_prior=None if class_prior is None else _prior(class_prior, classes),
        num_classes=None if guesses is None else len(classes),
        y_soft=None if guesses is None else torch.from_numpy(guesses),
        quiet=True,
    )
    scores = result.scores.numpy()
    best = np.where(
        scores.any(1), columns.classes(np.arange(len(y)), scores.argmax(1)), -1
    ).tolist()
    found = dict(zip(graph, map([*classes, None].__getitem__, best), strict=True))
    if unreached := [node for node in found if found[node] is None]:
        warn(
            f"No label reaches {len(unreached)} of {len(found)} nodes, such as {unreached[0]!r}, "
            "so they get None; label a node in each connected component",
            UnreachedWarning,
        )
    if not result.converged:
        warn("The model stopped early; raise its 'max_iter' or 'num_steps'", ConvergenceWarning)
    if write:
        _write(graph, given, found, classes, columns.widen(scores, len(classes)))
        for row, diffusivity in zip(edges.rows, result.diffusivity.tolist(), strict=True):
            row["diffusivity"] = diffusivity
            row.pop("given_weight", None)
            if weight != "weight":  # So that `strongest_path` weighs the edges alike.
                row["given_weight"] = float(row.get(weight, defaults(graph, "edge").get(weight, 1)))
    return found


class _Columns:
    """The columns of the scores. Components that share no class are labelled as separate graphs,
    whose classes share the columns.

    Args:
        y: Each node's class, or -1.
        count: The number of classes.
        ends: The edges. Without them, each class has a column of its own.

    Attributes:
        group: Each node's graph.
        y: Each node's column, or -1.
    """

    def __init__(self, y: np.ndarray, count: int, ends: np.ndarray | None) -> None:
        self.group, labelled = np.zeros_like(y), y >= 0
        if ends is None:
            self.y, self._classes, self._first = y, np.arange(count), self.group
            return
        ends = np.hstack([ends, [np.flatnonzero(labelled), len(y) + y[labelled]]])
        matrix = coo_array((np.ones(ends.shape[1]), tuple(ends)), (len(y) + count,) * 2)
        found = csgraph.connected_components(matrix, directed=False)[1][: len(y)]
        found[~np.isin(found, found[labelled])] = found[labelled][0]
        self.group += np.unique(found, return_inverse=True)[1]
        pairs, place = np.unique((self.group * count + y)[labelled], return_inverse=True)
        self._classes, self._first = pairs % count, np.searchsorted(pairs, self.group * count)
        self.y = y.copy()
        self.y[labelled] = place - self._first[labelled]

    def classes(self, nodes: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self._classes.take(self._first[nodes] + columns, mode="clip")

    def widen(self, scores: np.ndarray, count: int) -> np.ndarray:
        """To a column for each class."""
        out, (nodes, columns) = np.zeros((len(scores), count)), scores.nonzero()
        out[nodes, self.classes(nodes, columns)] = scores[nodes, columns]
        return out


def _weights(graph: nx.Graph, edges: Edges, name: Hashable | None) -> Tensor | None:
    if name is None:
        return None
    default = defaults(graph, "edge").get(name)
    if default is None and not any(name in row for row in edges.rows):
        if name != "weight" and edges.rows:
            raise ValueError(f"'weight' names the attribute {name!r}, which no edge has")
        return None
    values = [row.get(name, 1 if default is None else default) for row in edges.rows]
    if not set(map(type, values)) <= {int, float}:
        values = [v if isinstance(v, Real | Decimal) else math.nan for v in map(plain, values)]
    weights = np.array(values, dtype=float)
    if len(bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        u, v = map(list(graph).__getitem__, edges.ends[:, bad[0]])
        raise ValueError(
            f"the edge {(u, v)!r} has the {name!r} {edges.rows[bad[0]].get(name, default)!r}, but "
            "a weight must be a finite number, and not negative"
        )
    return torch.from_numpy(weights)


def _prior(prior: Any, classes: list[Any]) -> list[float]:
    if not isinstance(prior, Mapping) or not all(label in prior for label in classes):
        raise ValueError(f"'class_prior' must map each of the labels {classes} to a size")
    return [prior[label] for label in classes]


def _write(graph: nx.Graph, given: dict, found: dict, classes: list, scores: np.ndarray) -> None:
    spell = str if len(set(map(str, classes))) == len(classes) else repr
    keys = [f"scores[{spell(label)}]" for label in classes]
    for (node, row), values in zip(graph.nodes.items(), scores.tolist(), strict=True):
        for key in [key for key in row if _is_result(key)]:
            del row[key]
        own = {"pred": found[node], "given_label": given.get(node)}
        row.update({key: label for key, label in own.items() if label is not None})
        row.update(zip(keys, values, strict=True))


def _is_result(key: Any) -> bool:
    return key in ("pred", "pred_name", "given_label") or str(key).startswith("scores[")
