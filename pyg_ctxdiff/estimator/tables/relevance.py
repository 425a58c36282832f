"""How much each trait of a table says about the classes.

Two signs count. Traits that depend on the class depend on each other, which all rows show. And the
labels show it directly, as far as there are enough of them. The first sign gives the odds that a
trait matters, and the second updates them by a Bayes factor.
"""

import numpy as np
from scipy.special import chdtrc, expit, gammaln, logsumexp, softmax

from pyg_ctxdiff.estimator.tables.metric import TableMetric, Traits

_ROWS, _PARTNERS = 4000, 128  # The most that a trait is compared on, and with.
_BINS, _LEVELS = 4, 12  # For that, a number is cut into bins, and rare categories are pooled.
_TIED = 1.0  # The log-odds of a trait that depends on another.
# The shares of the other traits that may matter, and their chances where there are tied ones.
_SHARES, _CHANCES = np.array([0.015, 0.2, 0.6, 0.95]), np.array([0.93, 0.04, 0.02, 0.01])
_REDUNDANT = 0.85  # From this Cramér's V on, a trait repeats another, which is no sign of classes.
_SPARE = 0.3  # The sum of the squared weights that weak numbers keep, in case they matter together.
_BLOCK = 10  # The traits that the numbers of a vector count as, together.
_MOST_COPIES = 8
_SURE = 6.0  # The evidence, in nats, at which a dependence is half believed.
_LEAST_CHANCE = 0.05  # Of a tied trait, which may matter only together with others.
_LEAST_SHARE, _POWER = 0.05, 0.75
_USUAL_SHARE, _WORTH = 0.3, 6  # A guess at the share, and the labels that it is worth.
_IDLE = 0.2  # A trait with less weight is left out, since it would only break ties at random.


def weigh(
    traits: Traits,
    targets: list[np.ndarray],
    copies: tuple[np.ndarray, np.ndarray],
    metric: TableMetric,
    may_be_new: bool,
) -> np.ndarray:
    """A weight from 0 to 1 for each trait.

    Args:
        traits: Those of distinct rows, in an order that is as good as random.
        targets: The rows' class weights `[n, C]`, or zeros. A trait counts if it tells of any.
        copies: The total weight of each row's copies, and of those that have its label `[n]`.
        metric: What gave the traits.
        may_be_new: Whether the unlabelled rows may hold classes of their own.
    """
    numbers, given = traits.numbers, targets[0].any(1)
    count, num_gaps = len(metric.measured), len(metric.gappy)
    bins = [*map(_quartiles, numbers.T), *map(_commonest, traits.categories.T)]
    if len(bins) < 2:
        return np.ones(len(bins))
    sample = _repeated(copies[0])[:_ROWS]
    tied = np.zeros(len(bins))  # A gap depends on the value that fills it, which says nothing.
    tied[: len(bins) - num_gaps] = _dependence([b[sample] for b in bins[: len(bins) - num_gaps]])

    tied[:count] = np.maximum(tied[:count], [*map(_two_humps, numbers[sample].T)])

    square = np.max([_square(traits, bins, tied, labels, copies[1]) for labels in targets], 0)
    if may_be_new and given.any() and not given.all():
        # A class without labels shows in a trait that sets the unlabelled rows apart.
        sides = np.column_stack([given, ~given]).astype(float)
        for trait in np.flatnonzero(tied > 0.5):
            factor, apart = _by_counts(bins[trait], sides)
            square[trait] = max(square[trait], expit(factor - _SURE) * apart**_POWER)

    weights = np.sqrt(square / square.max())
    weights[:count] = weights[:count].clip(
        min=(_SPARE / max((weights[:count] < 0.5).sum(), 1)) ** 0.5
    )
    kept = weights >= min(_IDLE, np.sort(weights)[-2])  # One trait alone gives a mere chain.
    weights = weights.clip(min=_IDLE / 2) * kept
    if metric.has_vector:  # Its numbers say little one by one.
        weights[:count] = _BLOCK**0.5 * metric.scale / np.linalg.norm(metric.scale)
    return np.round(weights / weights.max() * 256) / 256


def _square(
    traits: Traits, bins: list[np.ndarray], tied: np.ndarray, labels: np.ndarray, copies: np.ndarray
) -> np.ndarray:
    """Each trait's squared weight for one target: its chance to matter, times how much it would."""
    count, given = traits.numbers.shape[1], labels.any(1)
    evidence, share = np.zeros((2, len(bins)))
    if given.any():
        known = _repeated(copies * given)
        rows = labels[known][:, labels.any(0)].astype(float)
        columns = [*bins[:count], *traits.categories.T]
        evidence, share = np.transpose([_by_counts(column[known], rows) for column in columns])
        of_means, explained = _by_means(traits.numbers[known].astype(float), rows)
        evidence[:count] = logsumexp([evidence[:count], of_means], 0, [[0.25], [0.75]])
        share[:count] = np.maximum(share[:count], explained)
        spare = len(rows) - rows.shape[1]  # One label a class shows no spread within it.
        share = (max(spare, 0) * share + _WORTH * _USUAL_SHARE) / (max(spare, 0) + _WORTH)
    if_tied = expit(_TIED + evidence).clip(min=_LEAST_CHANCE)
    chance = tied * if_tied + (1 - tied) * _chance_alone(evidence, tied)
    return chance * (_LEAST_SHARE + share) ** _POWER


def _chance_alone(evidence: np.ndarray, tied: np.ndarray) -> np.ndarray:
    """That each trait matters, if it depends on no other. The labels also tell how many do."""
    prior = tied.max() * _CHANCES + (1 - tied.max()) / len(_CHANCES)
    with_it = np.log(_SHARES)[:, None] + evidence
    either = np.logaddexp(with_it, np.log1p(-_SHARES)[:, None])
    return softmax(np.log(prior) + either @ (1 - tied)) @ np.exp(with_it - either)


def _two_humps(values: np.ndarray) -> float:
    """From 0 to 1, how surely numbers fall into two clusters, which is a sign of classes too."""
    if len(np.unique(values)) < 20:
        return 0.0
    sums, below = (
        np.sort(values - values.mean(dtype=float)).cumsum()[:-1],
        np.arange(1, len(values)),
    )
    explained = (np.square(sums) / below / below[::-1]).max() / values.var(dtype=float)
    return float(expit((explained - 0.83) / 0.01))  # One cut explains 0.75 of an even spread.


def _repeated(weight: np.ndarray) -> np.ndarray:
    """The rows that have a weight, each as often as it has the usual one. Where few rows are
    distinct, much shows only in how often each occurs."""
    rows = np.flatnonzero(weight)
    times = np.round(weight[rows] / np.median(weight[rows])).clip(1, _MOST_COPIES)
    return np.repeat(rows, times.astype(int))


def _quartiles(values: np.ndarray) -> np.ndarray:
    cuts = np.unique(np.quantile(values, np.arange(1, _BINS) / _BINS, method="lower"))
    cuts = cuts[cuts < values.max()]
    return np.searchsorted(cuts, values) if len(cuts) else (values == values.max()).astype(int)


def _commonest(places: np.ndarray) -> np.ndarray:
    rank = np.argsort(np.argsort(-np.bincount(places), kind="stable"))
    return rank[places].clip(max=_LEVELS - 1)


def _dependence(bins: list[np.ndarray]) -> np.ndarray:
    """From 0 to 1, how surely each trait depends on another, by χ² tests."""
    if len(bins) < 2:
        return np.ones(len(bins))

    def standardized(codes: np.ndarray) -> np.ndarray:
        table = codes[:, None] == np.unique(codes)
        share = table.mean(0)  # Rare bins are damped, since the test overrates them.
        return ((table - share) / np.sqrt(share + 5 / len(codes))).astype(np.float32)

    partners = np.arange(len(bins))[:: -(-len(bins) // _PARTNERS)]
    parts = [standardized(bins[partner]) for partner in partners]
    others, sizes = np.hstack(parts), np.array([part.shape[1] for part in parts])
    by_chance = np.empty(len(bins))
    for trait, own in enumerate(map(standardized, bins)):
        chi = np.add.reduceat(np.square(own.T @ others).sum(0), sizes.cumsum() - sizes) / len(own)
        freedom = ((own.shape[1] - 1) * (sizes - 1)).clip(min=1)
        redundant = chi > _REDUNDANT**2 * len(own) * (np.minimum(own.shape[1], sizes) - 1)
        tests = chdtrc(freedom, chi.astype(float))
        by_chance[trait] = tests[(partners != trait) & ~redundant].min(initial=1)
    return expit(-np.log(by_chance * (len(partners) - 1) + 1e-300) - _SURE)


def _by_counts(places: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The log Bayes factor for each category's having its own mix of classes, under Dirichlet
    priors; and the share of the labels' variance that this explains, beyond chance."""
    seen, index = np.unique(places, return_inverse=True)
    counts, mix = np.zeros((len(seen), labels.shape[1])), labels.mean(0)
    np.add.at(counts, index, labels)
    sizes = counts.sum(1, keepdims=True)
    fits = [
        (gammaln(prior + counts) - gammaln(prior)).sum()
        - (gammaln(prior.sum() + sizes) - gammaln(prior.sum())).sum()
        for prior in (0.5 * len(mix) * mix, 4 * len(mix) * mix)
    ]
    factor = logsumexp(fits, b=0.5) - (counts * np.log(mix)).sum()
    between = (np.square(counts - sizes * mix) / sizes).sum()
    explained = between / max(len(labels) * (1 - mix @ mix), 1e-9)
    return factor, float(_beyond_chance(explained, len(seen), len(labels)))


def _by_means(numbers: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same for each class's having its own mean of a number, under Zellner's g-priors."""
    (size, count), centred = labels.shape, numbers - numbers.mean(0)
    between = (np.square(labels.T @ centred) / labels.sum(0)[:, None]).sum(0)
    explained = (between / (np.square(centred).sum(0) + 1e-9)).clip(max=1)
    g = size / count * np.array([[0.1], [1.0]])
    fits = max(size - count, 0) / 2 * np.log1p(g) - (size - 1) / 2 * np.log1p(g * (1 - explained))
    return logsumexp(fits, 0, 0.5) * (size > count), _beyond_chance(explained, count, size)


def _beyond_chance(explained: np.ndarray | float, groups: int, size: int) -> np.ndarray:
    by_chance = (groups - 1) / max(size - 1, 1)
    return np.maximum(explained - by_chance, 0) / max(1 - by_chance, 0.1)
