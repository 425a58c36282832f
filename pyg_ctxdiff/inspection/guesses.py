"""Guesses at the labels of a networkx graph's nodes."""

from collections.abc import Mapping
from typing import Any

import networkx as nx
import numpy as np

from pyg_ctxdiff._checks import check_scores
from pyg_ctxdiff._labels import is_missing, plain, read_labels
from pyg_ctxdiff.inspection.classes import in_order, read_node_labels
from pyg_ctxdiff.inspection.export import nodes_of


def read_guesses(guesses: Any, graph: nx.Graph, given: list[Any]) -> tuple[list[Any], np.ndarray]:
    """All classes, with the `given` ones; and each node's probabilities, or zeros."""
    rows = nx.get_node_attributes(graph, guesses) if isinstance(guesses, str) else guesses
    if hasattr(guesses, "iloc"):  # Of pandas, whose index holds the nodes.
        rows = guesses.to_dict("index") if guesses.ndim == 2 else guesses.to_dict()
    values = [*map(plain, rows.values())] if isinstance(rows, Mapping) else []
    if any(isinstance(row, Mapping | list) or _has_fractions(row) for row in values):
        pairs = zip(nodes_of("y_soft", list(rows), graph), values, strict=True)
        chances = {node: _by_class(node, row, given) for node, row in pairs if not is_missing(row)}
        listed = {label for row in chances.values() for label in row}
        if unknown := [label for label in given if label not in listed]:
            raise ValueError(f"'y_soft' has no probability for the label {unknown[0]!r}")
    else:
        found = read_node_labels("y_soft", guesses if isinstance(guesses, str) else rows, graph)
        spelled = read_labels("y_soft", list(found.values()), {*given, -1})
        chances = {node: {label: 1} for node, label in zip(found, spelled, strict=True)}
        if min(len(given), len(set(spelled))) > 1 and not set(given) & set(spelled):
            raise ValueError(f"'y_soft' guesses labels such as {spelled[0]!r}, and none of {given}")
    classes = in_order([*given, *(label for row in chances.values() for label in row)])
    check_scores(len(graph), len(classes), 0, itemsize=4, arrays=20)
    number = {label: column for column, label in enumerate(classes)}
    out = np.zeros((len(graph), len(classes)), np.float32)
    for into, node in zip(out, graph, strict=True):
        row = chances.get(node, {})
        try:
            into[[number[label] for label in row]] = [*row.values()]
        except (TypeError, ValueError) as error:
            raise TypeError(f"'y_soft' must give node {node!r} numbers as probabilities") from error
    return classes, out


def _has_fractions(row: Any) -> bool:
    return any(
        isinstance(v, float) and v % 1 > 0 for v in (row if isinstance(row, tuple) else [row])
    )


def _by_class(node: Any, row: Any, given: list[Any]) -> Mapping[Any, Any]:
    """A vector has the given labels in sorted order, or else the classes from 0."""
    if isinstance(row, Mapping):
        return {plain(label): value for label, value in row.items()}
    if not isinstance(row, list | tuple):
        raise TypeError(
            f"'y_soft' must give node {node!r} a probability for each class (got {row!r})"
        )
    return dict(zip(given if len(given) == len(row) else range(len(row)), row, strict=True))
