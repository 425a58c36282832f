"""The answers of the labelling loop, carried from the points back to the user's rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor

from pyg_ctxdiff.estimator.neighbors import search
from pyg_ctxdiff.estimator.points import as_dense, as_tensor
from pyg_ctxdiff.estimator.request import Request
from pyg_ctxdiff.estimator.scoring import Scorer
from pyg_ctxdiff.estimator.tables.metric import TableMetric
from pyg_ctxdiff.models import PropagationResult

_MOST_NOVEL = 100.0  # As in `PropagationResult.novelty`.


@dataclass(frozen=True)
class Loop:
    """A fitted estimator's last result, or that of one of its tags.

    Attributes:
        rows: The fitted rows.
        scores: Their scores `[N, C]`.
        x: The points after the metric, or None if the rows are affinities.
    """

    rows: Any
    scores: np.ndarray
    scorer: Scorer
    request: Request
    result: PropagationResult
    x: Tensor | None

    def confidence(self) -> np.ndarray:
        """The chance of each row's class under the `result`, for `scores` from elsewhere."""
        of_points = self.result.scores.cpu().numpy()
        point = self.scorer.points.of_row
        out = replace(self.scorer, scores=of_points, class_models=[{}])(point, self.rows)
        out = out[np.arange(len(out)), self.scores.argmax(1)] * self.scores.any(1)
        return np.where(self.request.given & (point < 0), 1, out)

    def label_quality(self) -> np.ndarray:
        """A label on an empty row cannot be checked, and is taken at its word."""
        given, point = self.request.given, self.scorer.points.of_row
        out, checked = np.where(given, 1, np.nan), given & (point >= 0)
        posterior = self.result.probabilities.cpu().numpy()
        out[checked] = posterior[point[checked], self.request.codes[checked]]
        return out

    def explain(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        request, of_row, best = self.request, self.scorer.points.of_row, self.scores[row].argmax()
        point = of_row[row]
        if request.given[row] and (point < 0 or self.result.mask[point]):
            return np.array([row]), np.ones(1)
        if not self.scores[row].any():
            return np.empty(0, int), np.empty(0)
        if point < 0:  # It took no part, and has its class from its neighbours.
            ties = self.scorer.place(self.rows[[row]])[1].toarray()[0]
            point = (ties * self.scorer.scores[:, best]).argmax()
        nodes, shares = (part.cpu().numpy() for part in self.result.explain(int(point)))
        if len(nodes) == 0:  # Its class has only guesses.
            return np.empty(0, int), np.empty(0)
        of_points = np.bincount(nodes, shares, len(self.scorer.scores))
        # The copies of a point divide its share.
        rows = np.flatnonzero(request.given & np.isin(of_row, nodes) & (request.codes == best))
        points, weight = of_row[rows], request.weight[rows]
        shares = of_points[points] * weight / np.bincount(points, weight)[points]
        order = np.argsort(-shares, kind="stable")
        return rows[order], shares[order] / shares.sum()

    def novelty(self, rows: Any, graph: csr_array) -> np.ndarray:
        space, device = self.scorer.space, self.result.labels.device
        if space is not None:
            found = self.result.novelty(self.x, as_tensor(space.transform(rows, device), device))
            out = found.cpu().numpy()
            if isinstance(space.metric, TableMetric):
                out = np.maximum(out, self._oddness(space.metric, rows))
            return np.where(self.scorer.is_empty(rows), _MOST_NOVEL, out)
        # Affinities give no distance, but weak ties point to a large one.
        ties = self.scorer.place(rows)[1]
        total, degree = ties.sum(1), graph.sum(1)
        tied, usual = total > 0, np.log(degree[degree > 0] if degree.any() else [1.0])
        out = np.full(len(total), _MOST_NOVEL)
        out[tied] = (ties @ self.result.novelty().cpu().numpy())[tied] / total[tied]
        out[tied] += (usual.mean() - np.log(total[tied])) / max(usual.std(), 0.1)
        return out.clip(max=_MOST_NOVEL)

    def _oddness(self, metric: TableMetric, rows: Any) -> np.ndarray:
        """How far rows of a table lie from the fitted ones in all columns alike, in deviations
        beyond the usual range. A new class may differ in columns that the known ones do not."""
        device, metric = self.scorer.device, metric.unweighted()
        fitted = metric(self.rows[self.scorer.points.rows])
        gaps = []
        for queries in (fitted[:: -(-len(fitted) // 1000)], metric(rows)):
            found = search(as_tensor(fitted, device), as_tensor(queries, device), 2).sqdist.numpy()
            gaps.append(np.sqrt(np.where(found[:, 0] > 0, found[:, 0], found[:, -1])))
        usual, gap = gaps
        out = (gap - usual.mean()) / max(usual.std(), 0.1) - 1
        # The metric is blind to a column that was constant, and takes a far value for a gap.
        known, rows = as_dense(self.rows), as_dense(rows)
        low, high = np.fmin.reduce(known).astype(float), np.fmax.reduce(known).astype(float)
        beyond = np.fmax(low - rows, rows - high) / (high - low + 1e-5 * abs(high) + 1e-30)
        return np.fmax(out, np.fmax.reduce(np.where(beyond > 1, beyond, np.nan), 1)).clip(
            max=_MOST_NOVEL
        )


def fill_up(chosen: np.ndarray, free: np.ndarray, n: int) -> np.ndarray:
    """Once the distinct rows run out, add the other `free` ones: copies, and empty rows."""
    chosen = chosen[free[chosen]]
    return np.append(chosen, np.setdiff1d(np.flatnonzero(free), chosen)[: n - len(chosen)])
