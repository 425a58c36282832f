"""Guesses at the labels of a networkx graph's nodes."""

from collections.abc import Mapping
from typing import Any

import networkx as nx
import numpy as np

from pyg_ctxdiff._checks import check_scores
from pyg_ctxdiff._labels import plain, read_labels
from pyg_ctxdiff.inspection.classes import in_order, read_node_labels
from pyg_ctxdiff.inspection.export import nodes_of


def read_guesses(guesses: Any, graph: nx.Graph, given: list[Any]) -> tuple[list[Any], np.ndarray]:
    """All classes, with the `given` ones; and each node's probabilities, or zeros."""
    rows = nx.get_node_attributes(graph, guesses) if isinstance(guesses, str) else guesses
    if hasattr(guesses, "to_dict"):  # A DataFrame or a Series.
        rows = guesses.to_dict("index") if hasattr(guesses, "columns") else guesses.to_dict()
    first = plain(next(iter(rows.values()), None)) if isinstance(rows, Mapping) else None
    if isinstance(first, Mapping | list):
        chances = dict(zip(nodes_of("y_soft", list(rows), graph), rows.values(), strict=True))
        chances = {node: _by_class(node, row, given) for node, row in chances.items()}
        listed = {label for row in chances.values() for label in row}
        if unknown := [label for label in given if label not in listed]:
            raise ValueError(f"'y_soft' has no probability for the label {unknown[0]!r}")
    else:
        found = read_node_labels("y_soft", guesses if isinstance(guesses, str) else rows, graph)
        spelled = read_labels(
            "y_soft", list(found.values()), {*given, *found.values()} & {-1} | {*given}
        )
        chances = {n: {c: 1} for n, c in zip(found, spelled, strict=True) if c is not None}
    classes = in_order([*given, *(label for row in chances.values() for label in row)])
    check_scores(len(graph), len(classes), 0, itemsize=4, arrays=20)
    number, out = (
        {label: k for k, label in enumerate(classes)},
        np.zeros((len(graph), len(classes))),
    )
    for values, node in zip(out, graph, strict=True):
        try:
            values[[number[label] for label in chances.get(node, ())]] = [
                *chances.get(node, {}).values()
            ]
        except (TypeError, ValueError) as error:
            raise TypeError(f"'y_soft' must give node {node!r} numbers as probabilities") from error
    return classes, out.astype(np.float32)


def _by_class(node: Any, row: Any, given: list[Any]) -> Mapping[Any, Any]:
    """A vector has the given labels in sorted order, or else the classes from 0."""
    if isinstance(row := plain(row), Mapping):
        return {plain(label): value for label, value in row.items()}
    if not isinstance(row, list):
        raise TypeError(f"'y_soft' gives other nodes probabilities, but node {node!r} a label")
    return dict(zip(given if len(given) == len(row) else range(len(row)), row, strict=True))
