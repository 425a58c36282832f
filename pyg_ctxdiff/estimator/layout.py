"""From the rows and the options to the points and their graph."""

from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pyg_ctxdiff._checks import check_choice, check_count, check_size
from pyg_ctxdiff.estimator import batches
from pyg_ctxdiff.estimator.copies import near_copies
from pyg_ctxdiff.estimator.links import Links
from pyg_ctxdiff.estimator.metrics import METRICS, fit_metric
from pyg_ctxdiff.estimator.mistakes import check_are_affinities
from pyg_ctxdiff.estimator.points import (
    Points,
    entries_per_row,
    find_points,
    fingerprints,
)
from pyg_ctxdiff.estimator.request import Request
from pyg_ctxdiff.estimator.space import Space
from pyg_ctxdiff.estimator.tables.metric import TableMetric
from pyg_ctxdiff.estimator.tables.relevance import weigh
from pyg_ctxdiff.exceptions import warn_unused

_ROWS_PER_CLASS = 60  # With fewer, a wider neighbourhood would reach into other classes.


class Placement(NamedTuple):
    """The points, what places new rows among them, and their symmetric affinities.

    `space` and `links` are None if the rows are affinities.
    """

    points: Points
    space: Space | None
    graph: csr_array
    links: Links | None = None


@dataclass(frozen=True)
class Layout:
    """The options of `ContextDiffusionClassifier` that concern its features and their graph."""

    affinity: str = "knn"
    n_neighbors: int = 10
    metric: str = "auto"
    wide_neighbors: int | str | None = "auto"
    feature_weight: float | None = None
    align: bool = True

    @property
    def precomputed(self) -> bool:
        return check_choice("affinity", self.affinity, ("knn", "precomputed")) != "knn"

    def place(
        self, rows: Any, coded: np.ndarray | None, request: Request, num_classes: int, device: Any
    ) -> Placement:
        """`coded` are the columns that hold categories, if the rows come from such a table."""
        counted = request.weight > 0
        if self.precomputed:
            return self._own_graph(rows, counted)
        name = check_choice("metric", self.metric, ("auto", *METRICS))
        fit = partial(fit_metric, name=name, num_classes=num_classes, coded=coded)
        points = find_points(keys := fingerprints(rows), counted)
        metric = fit(_distinct(rows, points))
        if metric.name == "cosine":  # An empty row has no direction.
            points = find_points(keys, counted & (entries_per_row(rows) > 0))
        scales = self._scales(metric.name, len(points.rows), num_classes)
        X, codes = _distinct(rows, points), request.codes_of(points)
        if len(codes) == 0:
            return Placement(points, None, csr_array((0, 0)))

        aligned = batches.Alignment(metric, X, metric(X))
        if self.align and not metric.sparse and name != "root" and not request.is_tags:
            aligned = batches.align(aligned, codes, fit, device)
        metric, X, x, shift, apart = aligned

        # Where distances tie, the points' order decides, so it must not be that of the rows.
        kept = np.arange(len(codes))
        if isinstance(metric, TableMetric):
            points, kept = points.merged((traits := metric.traits(X)).keys())
            copies = np.bincount(points.of_row[counted], request.weight[counted])
            labelled = np.bincount(
                points.of_row[counted], (request.weight * request.given)[counted]
            )
            counts = copies, np.where(labelled > 0, labelled, copies)
            evidence, traits = request.evidence(points), traits.of(kept)
            weights = weigh(traits, evidence, counts, metric, shift is None)
            metric = replace(metric, weights=weights)
            x = metric.points(traits)
        elif metric.name == "cosine":
            points, kept = points.merged(points.keys)
            x = x[kept]

        space = Space(metric, x, scales, shift)
        neighbors = space.neighbors(None, device)
        while (group := near_copies(space.on(device), neighbors)) is not None:
            points, first = points.merged(group)
            scales, kept = self._scales(metric.name, len(first), num_classes), kept[first]
            space = replace(space, points=space.points[first], scales=scales)
            neighbors = space.neighbors(None, device)

        of_points = X[kept] if isinstance(metric, TableMetric) else None
        links = Links.of(neighbors, space, of_points, apart, len(counted), device)
        graph = links.graph(space, request.codes_of(points) >= 0, device)
        return Placement(points, space, graph, links)

    def _scales(self, metric: str, count: int, num_classes: int) -> tuple[int, ...]:
        """The one or two numbers of neighbours, for so many points."""
        k, wide = check_count("n_neighbors", self.n_neighbors), self.wide_neighbors
        if wide == "auto":
            roomy = "cosine" in metric and count >= _ROWS_PER_CLASS * num_classes
            wide = 30 if roomy and k == 10 else None
        scales = (k,) if wide is None else (k, check_count("wide_neighbors", wide, minimum=k + 1))
        most = min(max(scales), count)
        check_size(
            f"the graph has {most:,} neighbours for each of {count:,} rows", 165 * most * count
        )
        return scales

    def _own_graph(self, affinities: csr_array, counted: np.ndarray) -> Placement:
        if affinities.shape[0] != affinities.shape[1]:
            raise ValueError(f"a precomputed 'X' must be square (got shape {affinities.shape})")
        check_are_affinities(affinities)
        given = {f.name: getattr(self, f.name) != f.default for f in fields(self)[1:]}
        warn_unused("with affinity='precomputed'", **given)
        points = find_points(np.arange(len(counted)), counted)
        half = affinities[points.rows][:, points.rows] / 2
        graph = (half + half.T).tocoo()
        kept = graph.row != graph.col
        graph = csr_array((graph.data[kept], (graph.row[kept], graph.col[kept])), graph.shape)
        return Placement(points, None, graph)


def _distinct(rows: Any, points: Points) -> Any:
    return rows if len(points.rows) == rows.shape[0] else rows[points.rows]
