"""The first rows to label."""

from typing import Any

import numpy as np
import torch

from pyg_ctxdiff._checks import check_count
from pyg_ctxdiff.estimator.layout import Layout
from pyg_ctxdiff.estimator.loop import fill_up
from pyg_ctxdiff.estimator.request import Request
from pyg_ctxdiff.estimator.rows import read_rows
from pyg_ctxdiff.estimator.solver import Solver
from pyg_ctxdiff.models import choose_nodes


def choose_rows(
    X: Any,
    n: int,
    *,
    n_neighbors: int = 10,
    affinity: str = "knn",
    metric: str = "auto",
    device: str | torch.device = "cpu",
) -> np.ndarray:
    """The indices of the `n` rows of `X` to label first: typical ones, from all its clusters.

    Ask for about twice as many as there are classes, label them, and fit a
    `ContextDiffusionClassifier`, whose `suggest` gives the next. The options are that class's, and
    the cost is about that of its `fit`. If `X` has fewer than `n` rows, all are returned.

    Example:
        >>> X = [[0.0], [0.1], [0.2], [5.0], [5.1], [5.2]]
        >>> sorted(choose_rows(X, 2, n_neighbors=2).tolist())
        [1, 4]
    """
    n, layout = check_count("n", n, minimum=0), Layout(affinity, n_neighbors, metric)
    rows, schema = read_rows(X, layout.precomputed)
    free = np.ones(rows.shape[0], bool)
    unlabelled = Request(np.empty(0), np.full(len(free), -1), free.astype(float), None, {})
    num_classes = min(n // 2, 100)  # A guess, which only sets the metric's width and the wider k.
    coded = None if schema is None else schema.coded
    points, space, graph, _ = layout.place(rows, coded, unlabelled, num_classes, device)
    if n == 0 or len(points.rows) == 0:
        return fill_up(points.rows[:0], free, n)
    on = Solver(graph, space, rows.dtype, device)
    return fill_up(points.rows[choose_nodes(on.graph, n, on.weight, x=on.x).cpu().numpy()], free, n)
