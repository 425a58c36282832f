"""From the scores of the fitted points to those of any rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor

from pyg_ctxdiff.estimator.points import Points, as_edges, as_tensor, entries_per_row, fingerprints
from pyg_ctxdiff.estimator.space import Space
from pyg_ctxdiff.estimator.stored import former_scores
from pyg_ctxdiff.exceptions import UnreachedWarning, warn
from pyg_ctxdiff.models import ClassModel


@dataclass(frozen=True)
class Scorer:
    """The fitted points with a row of class scores each.

    Attributes:
        space: None if rows are affinities.
        scores: `[n, C]`; for tags, those of no and yes for each in turn.
        class_models: The state of a `ClassModel`, or one for each tag. Where it is empty, the
            neighbours vote.
    """

    space: Space | None
    points: Points
    scores: np.ndarray
    class_models: list[dict[str, np.ndarray]]
    device: Any

    def __call__(self, point: np.ndarray, rows: Any) -> np.ndarray:
        """The scores of each row's point. A row whose point is −1 is scored as a new one."""
        scores, new = self.scores[point], point < 0
        scores[new] = 0
        if new.any() and (new := new & ~self.is_empty(rows)).any():
            scores[new] = self._extend(rows if new.all() else rows[new])
        return scores

    def find(self, rows: Any) -> np.ndarray:
        """The point that each row is a copy of, or −1."""
        if self.space is None:
            return np.full(rows.shape[0], -1)
        return self.points.find(fingerprints(rows), self._order)

    def place(self, rows: Any) -> tuple[Tensor | None, csr_array]:
        """The rows after the metric, and their affinities to the points."""
        if self.space is None:
            return None, rows[:, self.points.rows].astype(float)
        return self.space.place(rows, self.device)

    def is_empty(self, rows: Any) -> np.ndarray:
        """Which rows have no direction, under a metric that compares directions."""
        if self.space is None or self.space.metric.name != "cosine":
            return np.zeros(rows.shape[0], bool)
        return entries_per_row(rows) == 0

    def warn_of_rows_without_class(self, rows: Any, scores: np.ndarray) -> None:
        if not (unreached := ~scores.any(1)).any():
            return
        if (empty := unreached & self.is_empty(rows)).any():
            message = f"{empty.sum()} of the {len(scores)} rows are empty, and get no class"
            warn(message, UnreachedWarning)
        if count := (unreached & ~empty).sum():
            remedy = "add edges" if self.space is None else "raise 'n_neighbors'"
            message = f"No label reaches {count} of the {len(scores)} rows, which get no class"
            warn(f"{message}; label some of them, or {remedy}", UnreachedWarning)

    @cached_property
    def _order(self) -> np.ndarray:
        return self.points.keys.argsort()

    @cached_property
    def _parts(self) -> list["_Part"]:
        columns = np.hsplit(self.scores, len(self.class_models))
        return [_Part(*part, self.device) for part in zip(columns, self.class_models, strict=True)]

    def _extend(self, rows: Any) -> np.ndarray:
        x, affinities = self.place(rows)
        return np.hstack([part(x, affinities) for part in self._parts])


class _Part:
    """What scores new rows for the classes, or for one tag. Its tensors stay on the device."""

    def __init__(self, scores: np.ndarray, state: dict[str, np.ndarray], device: Any) -> None:
        self._scores, self._state, self._model = np.ascontiguousarray(scores), state, None
        if state and "anchors" not in state:
            self._model = ClassModel({name: as_tensor(state[name], device) for name in state})
            self._on_device = as_tensor(self._scores, device)

    def __call__(self, x: Tensor | None, affinities: csr_array) -> np.ndarray:
        total, state = affinities.sum(1)[:, None], self._state
        votes = affinities.astype(self._scores.dtype) @ self._scores / np.where(total > 0, total, 1)
        reached = votes.sum(1, keepdims=True)
        if "anchors" in state:
            return former_scores(state, x, affinities, votes) * (reached > 0)
        if self._model is None:
            return votes * (reached > 0.5) / reached.clip(min=0.5)
        x = self._on_device.new_zeros(len(votes), 1) if x is None else x
        found = self._model(x, *as_edges(affinities, self._on_device.device), self._on_device)
        return found.cpu().numpy() * (reached > (0 if state["feature_weight"] else 0.5))


def states_of(models: list[ClassModel | None]) -> list[dict[str, np.ndarray]]:
    """As arrays. What the models of several tags share stays one array, also in a pickle."""
    states = [{} if model is None else model.state_dict() for model in models]
    tensors = {id(values): values for state in states for values in state.values()}
    arrays = {key: values.cpu().numpy() for key, values in tensors.items()}
    return [{name: arrays[id(values)] for name, values in state.items()} for state in states]
