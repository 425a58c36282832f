"""A Gaussian process, whose kernel is fitted to the labels (Rasmussen and Williams, 2006)."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize
from sklearn.metrics import euclidean_distances

_FOR_THE_KERNEL, _ANCHORS, _MOST_LABELS = 400, 1024, 16_384
_STEPS, _BLOCK = 40, 4096
# The logarithms of the slope, the curved part's variance, the noise's, and the inverse length:
# their means before any label, and their deviations. Each column's slope and rate differ a little.
_USUAL, _VAGUE = np.log([0.8, 0.25, 0.15, 0.55]), np.array([0.75, 1.3, 1.7, 0.7])
# In spectra, the number lies in slight differences between columns that rise and fall together.
_STEEP, _RARITY = (
    np.log([16, 0.05, 0.1, 0.55]),
    1.5,
)  # Their means, and minus the log of their odds.
_COLUMNS_DIFFER, _PARTS_DIFFER = 0.4, 0.3


class Process(NamedTuple):
    """The kernel is linear plus Matérn's of order 3/2, and each part weighs the columns.

    Attributes:
        anchors: Labelled rows `[M, d]`.
        slopes: The columns' factors in the linear part `[d]`.
        rates: Their inverse lengths in the curved part `[d]`.
        height: That part's variance.
        coefficients: Those of the kernel's values at the anchors `[M]`.
    """

    anchors: np.ndarray
    slopes: np.ndarray
    rates: np.ndarray
    height: float
    coefficients: np.ndarray

    @staticmethod
    def fit(
        x: np.ndarray, y: np.ndarray, copies: np.ndarray, by_column: bool
    ) -> tuple["Process", np.ndarray]:
        """And each label's value without that label.

        Args:
            x: Rows of about length 1, in an order that is as good as random.
            y: Standardised labels.
            copies: The number of labels that each is the mean of.
            by_column: Whether the columns may matter to different degrees.
        """
        first = slice(_FOR_THE_KERNEL)
        fit = partial(_fit_kernel, x[first], y[first], copies[first], by_column)
        (usual, cost), (steep, other) = fit(_USUAL), fit(_STEEP)
        *kernel, noise = usual if cost < other + _RARITY else steep
        process = Process(x[:_ANCHORS], *kernel, np.empty(0))  # type: ignore[call-arg, arg-type]
        # With more labels than anchors, this is the subset of regressors.
        gram, used = process._kernel(process.anchors), slice(_MOST_LABELS)
        basis = cholesky(gram + 1e-8 * gram.diagonal().max() * np.eye(len(gram)), lower=True)
        root = np.sqrt(copies[used])
        inputs = solve_triangular(basis, process._kernel(x[used]).T, lower=True) * root
        factor = cholesky(inputs @ inputs.T + noise * np.eye(len(gram)), lower=True)
        weights = cho_solve((factor, True), inputs @ (y[used] * root))
        process = process._replace(coefficients=solve_triangular(basis.T, weights))
        leverage = np.square(solve_triangular(factor, inputs, lower=True)).sum(0)
        leverage = np.pad(leverage.clip(max=1 - 1e-9), (0, len(y) - len(leverage)))
        return process, y - (y - process(x)) / (1 - leverage)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        blocks = np.array_split(x, len(x) // _BLOCK + 1)
        return np.concatenate([self._kernel(block) @ self.coefficients for block in blocks])

    def _kernel(self, x: np.ndarray) -> np.ndarray:
        return _kernel(x, *self[:4])[0]


def _kernel(
    a: np.ndarray, b: np.ndarray, slopes: np.ndarray, rates: np.ndarray, height: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Its values; and the two factors of its curved part."""
    distance = 3**0.5 * euclidean_distances(a * rates, b * rates)
    rise, decay = 1 + distance, height * np.exp(-distance)
    return 1 + (a * slopes**2) @ b.T + rise * decay, rise, decay


def _fit_kernel(
    x: np.ndarray, y: np.ndarray, copies: np.ndarray, by_column: bool, means: np.ndarray
) -> tuple[tuple[np.ndarray, np.ndarray, float, float], float]:
    """The likeliest slopes, rates, height and noise, and minus the logarithm of their posterior."""

    def unpack(free: np.ndarray) -> tuple[np.ndarray, np.ndarray, float, float]:
        """From numbers that are standard normal before any label."""
        slope, height, noise, rate = np.exp(means + _VAGUE * free[:4])
        both, apart = free[4:].reshape(2, -1) * [[_COLUMNS_DIFFER], [_PARTS_DIFFER]]
        return slope * np.exp(both + apart), rate * np.exp(both - apart), height, noise + 1e-6

    def loss(free: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus the logarithm of the posterior, and its gradient (equation 5.9 of the book)."""
        slopes, rates, height, noise = unpack(free)
        gram, rise, decay = _kernel(x, x, slopes, rates, height)
        factor = cholesky(gram + np.diag(noise / copies + 1e-10 * gram.max()), lower=True)
        inverse = cho_solve((factor, True), np.eye(len(y)))
        weights = inverse @ y
        by_gram = (inverse - np.outer(weights, weights)) / 2
        by_decay = by_gram * decay
        by_slopes = 2 * slopes**2 * (by_gram @ x * x).sum(0)
        by_rates = 6 * rates**2 * ((by_decay @ x * x).sum(0) - by_decay.sum(1) @ x**2)
        by_noise = noise * (by_gram.diagonal() / copies).sum()
        shared = _VAGUE * [by_slopes.sum(), (by_decay * rise).sum(), by_noise, by_rates.sum()]
        own = _COLUMNS_DIFFER * (by_slopes + by_rates), _PARTS_DIFFER * (by_slopes - by_rates)
        gradient = np.concatenate([shared, *own] if by_column else [shared, [0, 0]])
        return y @ weights / 2 + np.log(factor.diagonal()).sum() + free @ free / 2, gradient + free

    start = np.zeros(4 + 2 * (x.shape[1] if by_column else 1))
    bounds, options = [(-8, 8)] * len(start), {"maxfun": _STEPS, "ftol": 1e-6}
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return unpack(best.x), best.fun
