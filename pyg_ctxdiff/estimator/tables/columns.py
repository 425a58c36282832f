"""Finding what the columns of a matrix of numbers hold: measurements, fill values or dummies."""

from typing import NamedTuple

import numpy as np

_GAP = 10  # In ranges of the other values. A value so far from them stands for none.
_MOST_FILLS = 3  # At each end.
_FEWEST = 20  # Among fewer rows, a far one may be a class.
_ULPS = 8


class Dummies(NamedTuple):
    """Columns of two values each, of which a row has at most one above its `thresholds`."""

    columns: np.ndarray
    thresholds: np.ndarray

    def codes(self, X: np.ndarray) -> np.ndarray:
        """The place of each row's column, from 1, or else 0. A row of gaps has -1."""
        out = np.where(np.isnan(X[:, self.columns[0]]), -1, 0)
        for code, (column, threshold) in enumerate(zip(*self, strict=True), 1):
            out[X[:, column] > threshold] = code
        return out


class Survey(NamedTuple):
    """The columns that vary.

    Attributes:
        measured: Those with more than two values, or with gaps beside one.
        bounds: For each of them, the two limits beyond which a value is a fill value `[2, m]`.
    """

    measured: np.ndarray
    bounds: np.ndarray
    dummies: list[Dummies]


def survey(X: np.ndarray, columns: np.ndarray, most: float = np.inf) -> Survey | None:
    """Of some columns. None as soon as they turn out to describe `most` things or more."""
    measured, bounds, groups = [], [], list[list[tuple[int, float]]]()
    taken = np.ones(len(X), bool)  # The rows of the last group.
    covered = []
    for column in columns.tolist():
        values = X[:, column]
        levels = _levels(values[~np.isnan(values)])
        if len(levels) == 2:
            on = values > levels.mean()
            if (taken & on).any():
                groups.append([])
                covered.append(0.0)
                taken = np.zeros_like(taken)
            groups[-1].append((column, levels.mean()))
            covered[-1] = (taken := taken | on).mean()
        elif len(levels) > 2 or (len(levels) and np.isnan(values).any()):
            measured.append(column)
            bounds.append(_limits(levels) if len(X) >= _FEWEST else (-np.inf, np.inf))
            taken = np.ones_like(taken)
        if len(measured) + len(groups) >= most:
            return None
    # Rare flags exclude each other by chance, while the dummies of one column cover its rows.
    parts = (
        [group] if share > 0.3 else [[one] for one in group]
        for group, share in zip(groups, covered, strict=True)
    )
    dummies = [
        Dummies(*map(np.array, zip(*group, strict=True))) for part in parts for group in part
    ]
    found = Survey(np.array(measured, int), np.reshape(bounds, (-1, 2)).T, dummies)
    return found if len(measured) + len(dummies) < most else None


def _levels(values: np.ndarray) -> np.ndarray:
    """The distinct values, in order. Those that differ only by rounding are one."""
    levels = np.unique(values).astype(float)
    if len(levels) < 2:
        return levels
    narrow = (abs(levels) < 1e38).all() and (levels.astype(np.float32) == levels).all()
    whole = not (levels % 1).any()
    ulp = 0 if whole else np.finfo(np.float32 if narrow else float).eps
    starts = np.append(True, np.diff(levels) > _ULPS * ulp * abs(levels[1:]))
    # Values that lie densely, as timestamps do, are apart if they span more than rounding.
    ends = np.append(starts[1:], True)
    dense = (levels[ends] - levels[starts] > 4 * _ULPS * ulp * abs(levels[ends])).any()
    return levels if dense else levels[starts]


def _limits(levels: np.ndarray) -> tuple[float, float]:
    """The limits between the real values and any fill values, such as -9999."""
    return _lower_limit(levels), -_lower_limit(-levels[::-1])


def _lower_limit(levels: np.ndarray) -> float:
    for count in range(min(_MOST_FILLS, len(levels) - 2), 0, -1):
        rest = levels[count:]
        span = rest[-1 - min(_MOST_FILLS, len(rest) // 4)] - rest[0]  # The top may have some too.
        if count <= len(rest) // 2 and rest[0] - levels[count - 1] > _GAP * span:
            return rest[0] - _GAP * span
    return levels[0] - _GAP * (levels[-1] - levels[0])
