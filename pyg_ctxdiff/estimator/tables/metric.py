"""The one way to compare the rows of a table, as a map after which Euclidean distance serves."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.preprocessing import StandardScaler, normalize

from pyg_ctxdiff.estimator.points import as_dense, fingerprints
from pyg_ctxdiff.estimator.tables.columns import Dummies, Survey

WIDE = 100  # Rows that describe so many things are vectors, such as embeddings or pixels.
_KNEE = 1.5  # In deviations. Beyond it, values count by their logarithm.
_FAR_KNEE = 8.0
_COARSEST, _FINEST = 2.0**-12, 2.0**-20  # Rounding to a step hides that of a change of units.
_WIDEST = 16  # The most coordinates for a column of categories.
_MOST_CORRELATED = 256  # With more columns of numbers, a gap gets the typical value.


class Category(NamedTuple):
    """A column of codes, or else dummies. `levels` are the codes that the fitted rows have."""

    column: int
    dummies: Dummies | None
    levels: np.ndarray

    def places(self, X: np.ndarray) -> np.ndarray:
        """Each row's place among the levels, or -1."""
        codes = X[:, self.column] if self.dummies is None else self.dummies.codes(X)
        places = np.searchsorted(self.levels, codes).clip(max=len(self.levels) - 1)
        return np.where(self.levels[places] == codes, places, -1)


class Traits(NamedTuple):
    """What the columns say of each row: standardised numbers `[N, m]`, and categories `[N, k]`.

    Whether a number is missing counts as one more category.
    """

    numbers: np.ndarray
    categories: np.ndarray

    def of(self, rows: np.ndarray) -> "Traits":
        return Traits(self.numbers[rows], self.categories[rows])

    def keys(self) -> np.ndarray:
        """Equal for equal rows. Their order depends neither on that of the rows nor on units."""
        coarse = np.round(self.numbers / _COARSEST)
        parts = (fingerprints(np.hstack([n, self.categories])) for n in (coarse, self.numbers))
        return np.stack(list(parts), axis=1).view("S32")[:, 0]


@dataclass(frozen=True)
class TableMetric:
    """Fitted to a table. Stored estimators hold these fields.

    Attributes:
        width: The number of columns.
        measured: The columns of numbers `[m]`.
        bounds: The limits beyond which their values are fill values `[2, m]`.
        centre: Their medians `[m]`.
        scale: Their deviations, without the extremes `[m]`.
        spread: Their deviations after the tails were drawn in `[m]`.
        step: What they are then rounded to: a power of 2, far below their spacing `[m]`.
        precision: The inverse of their covariance, by which gaps are filled `[m, m]`, or None.
        gappy: Those of them that had gaps, by their place in `measured`.
        weights: What each trait's differences are multiplied by: numbers, categories, gaps.
    """

    name: ClassVar[str] = "table"
    sparse: ClassVar[bool] = False

    width: int
    measured: np.ndarray
    bounds: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    spread: np.ndarray
    step: np.ndarray
    precision: np.ndarray | None
    gappy: np.ndarray
    categories: list[Category]
    weights: np.ndarray

    def __call__(self, X: Any) -> np.ndarray:
        return self.points(self.traits(X))

    def traits(self, X: Any) -> Traits:
        X = as_dense(X)
        numbers = self._drawn_in(X) / self.spread
        gaps = np.isnan(numbers)
        numbers[gaps] = 0
        if self.precision is not None and len(rows := np.flatnonzero(gaps.any(1))):
            numbers[rows] = _fill(numbers[rows], gaps[rows], self.precision)
        places = [category.places(X) for category in self.categories]
        categories = np.column_stack([*places, gaps[:, self.gappy]]).astype(np.int32)
        return Traits((np.round(numbers / self.step) * self.step).astype(np.float32), categories)

    def points(self, traits: Traits, of_categories: float = 1) -> np.ndarray:
        """Rows of two categories lie √2 apart, as two random numbers do, times the weight."""
        weights, count = self.weights.astype(np.float32), len(self.measured)
        parts = [(traits.numbers * weights[:count])[:, weights[:count] > 0]]
        if self.has_vector:  # Embeddings are compared by their angles.
            parts = [normalize(parts[0]) * np.linalg.norm(weights[:count])]
        sizes = [len(category.levels) for category in self.categories] + [2] * len(self.gappy)
        for places, size, weight in zip(traits.categories.T, sizes, weights[count:], strict=True):
            if weight > 0:
                parts.append((of_categories * weight * _corners(size))[places])
        points = np.hstack(parts)
        return points if points.size else np.zeros((len(points), 1), np.float32)

    @property
    def has_vector(self) -> bool:
        """Whether the numbers are many and of one size, as an embedding beside other columns is."""
        return len(self.scale) >= WIDE and self.scale.max() < 4 * np.median(self.scale)

    def largest_jump(self) -> float:
        """The largest distance between two categories, or 0 if no number counts beside them."""
        numbers, categories = np.split(self.weights, [len(self.measured)])
        return float(2**0.5 * categories.max(initial=0) * numbers.any())

    def unweighted(self) -> "TableMetric":
        return replace(self, weights=np.ones_like(self.weights))

    def straightened(self, X: Any) -> np.ndarray:
        """Like its points, with the tails drawn in only far out, so that a line stays one."""
        traits = self.traits(X)
        plain = _KNEE * np.sinh(traits.numbers * self.spread / _KNEE)
        return self.points(traits._replace(numbers=_FAR_KNEE * np.arcsinh(plain / _FAR_KNEE)))

    def in_one_unit(self, X: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers in deviations within the classes, and zeros elsewhere; and those units."""
        numbers, unit = np.zeros(X.shape), np.zeros(self.width)
        own = np.nan_to_num(
            (_without_fills(X, self.measured, self.bounds) - self.centre) / self.scale
        )
        classes = [own[codes == code] for code in np.unique(codes[codes >= 0])]
        within = np.vstack([rows - rows.mean(0) for rows in classes]).std(0).clip(min=0.02)
        numbers[:, self.measured], unit[self.measured] = own / within, self.scale * within
        return numbers, unit

    def column_weights(self) -> np.ndarray:
        """Each column's largest weight `[width]`."""
        out = np.zeros(self.width)
        own = [[c.column] if c.dummies is None else c.dummies.columns for c in self.categories]
        columns = [*self.measured[:, None], *own, *self.measured[self.gappy, None]]
        for members, weight in zip(columns, self.weights, strict=True):
            out[members] = out[members].clip(min=weight)
        return out

    def _drawn_in(self, X: np.ndarray) -> np.ndarray:
        numbers = _without_fills(X, self.measured, self.bounds)
        return _KNEE * np.arcsinh((numbers - self.centre) / self.scale / _KNEE)


def fit_table(X: np.ndarray, found: Survey, coded: np.ndarray) -> TableMetric:
    """Fit to distinct rows, of which the columns `coded` hold categories. All weights are 1."""
    categories = [Category(column, None, np.unique(X[:, column])) for column in coded.tolist()]
    categories += [Category(d.columns[0], d, np.unique(d.codes(X))) for d in found.dummies]
    categories = sorted((c for c in categories if len(c.levels) > 1), key=lambda c: c.column)

    numbers = _without_fills(X, found.measured, found.bounds)
    gappy, ones = np.flatnonzero(np.isnan(numbers).any(0)), np.ones(len(found.measured))
    weights = np.ones(len(ones) + len(categories) + len(gappy))
    metric = TableMetric(
        X.shape[1],
        found.measured,
        found.bounds,
        ones,
        ones,
        ones,
        ones,
        None,
        gappy,
        categories,
        weights,
    )
    if numbers.size == 0:
        return metric
    low, centre, high = np.nanquantile(numbers, [0.05, 0.5, 0.95], axis=0)
    low, high = np.where(low < high, [low, high], [np.nanmin(numbers, 0), np.nanmax(numbers, 0)])
    span = np.where(low < high, high - low, 1)  # So that no square leaves the range of floats.
    metric = replace(
        metric, centre=centre, scale=span * _deviation((numbers.clip(low, high) - centre) / span)
    )
    numbers = metric._drawn_in(X)
    spread = _deviation(numbers)
    spacing = [np.median(np.diff(np.unique(c[~np.isnan(c)]), append=np.inf)) for c in numbers.T]
    step = np.exp2(np.round(np.log2((spacing / spread / 256).clip(_FINEST, _COARSEST))))
    metric = replace(metric, spread=spread, step=step)
    if not 1 < len(ones) <= _MOST_CORRELATED:
        return metric
    numbers = np.nan_to_num(numbers / metric.spread)
    return replace(
        metric, precision=np.linalg.inv(numbers.T @ numbers / len(X) + 0.1 * np.diag(ones))
    )


def _without_fills(X: np.ndarray, columns: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    numbers = X[:, columns].astype(float)
    numbers[(numbers < bounds[0]) | (numbers > bounds[1])] = np.nan
    return numbers


def _deviation(numbers: np.ndarray) -> np.ndarray:
    return StandardScaler().fit(numbers).scale_


def _fill(numbers: np.ndarray, gaps: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """The likeliest values for the gaps, given the row's others, by Gauss-Seidel steps."""
    for _ in range(8):
        for column in np.flatnonzero(gaps.any(0)):
            rows = gaps[:, column]
            numbers[rows, column] -= numbers[rows] @ precision[column] / precision[column, column]
    return numbers


def _corners(count: int) -> np.ndarray:
    """A point for each category, about √2 from the others, and last their middle for a new one."""
    if count == 2:
        corners = np.array([[1], [-1]]) / 2**0.5
    elif count <= _WIDEST:
        corners = np.eye(count) - 1 / count
    else:  # RandomState's numbers are the same in every version of NumPy.
        corners = np.random.RandomState(0).choice([-1, 1], (count, _WIDEST)) / _WIDEST**0.5
    return np.vstack([corners, np.zeros_like(corners[0])]).astype(np.float32)
