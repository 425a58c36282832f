"""Which rows a task has, which of them are labelled, and what else its user knows."""

import numpy as np


def size(rng):
    kind = rng.random()
    if kind < 0.05:
        return 6 * 20 ** rng.random()
    return 200 * 9 ** rng.random() if kind < 0.95 else 1800 * 2.5 ** rng.random()


def draw_rows(y, rng, skew=0.3, merge=0.17):
    """Rows of some of the classes, at times merged or made uneven, and their new classes."""
    count, total = y.max() + 1, size(rng)
    taken = count
    if rng.random() < (0.35 if count <= 10 else 0.8):
        taken = round(2 * (count / 2) ** rng.random() ** 0.7)
    taken = min(taken, max(int(total / 8), 2))
    pools = [np.flatnonzero(y == c) for c in rng.permutation(count)[:taken]]
    if taken > 3 and rng.random() < merge:  # Classes of several clusters, or one large "other".
        kept = round(2 * ((taken - 1) / 2) ** rng.random())
        group = np.r_[np.arange(kept), rng.integers(kept, size=taken - kept) * (rng.random() < 0.5)]
        pools = [
            np.concatenate([pools[k] for k in np.flatnonzero(group == g)]) for g in range(kept)
        ]
    sizes = np.array([len(pool) for pool in pools], float)
    share = sizes * np.exp(
        rng.uniform(0.4, 1.8) * rng.normal(size=len(pools)) * (rng.random() < skew)
    )
    share /= share.sum()
    total = min(total * (1 + len(pools) / 50), 1.5 * (sizes / share).min())
    fewest = min(8, int(total / len(pools)) + 2)
    pools = [
        rng.permutation(p)[: max(int(total * s), fewest)] for p, s in zip(pools, share, strict=True)
    ]
    classes = np.repeat(np.arange(len(pools)), [len(pool) for pool in pools])
    order = rng.permutation(len(classes))
    return np.concatenate(pools)[order], classes[order]


def draw_labelled(y, rng):
    """So many of each class; or one of each, and more at random or leaning to some classes.

    A row of class -1 is never drawn.
    """
    sizes, mode, usable = np.bincount(y[y >= 0]), rng.random(), (y >= 0).sum()
    each = rng.choice([1, 1, 1, 2, 3, 5, 5, 5, 10, 10, 20]) if mode < 0.4 else 1
    known = np.concatenate(
        [
            rng.choice(np.flatnonzero(y == c), max(min(each, sizes[c] - 2), 1), replace=False)
            for c in np.flatnonzero(sizes)
        ]
    )
    if mode < 0.4:
        return known
    total = min(max(len(sizes), 3) * np.exp(rng.uniform(0.6, 3.3)), usable / 2)
    if mode > 0.82:
        total = usable * (rng.uniform(0.1, 0.5) if mode < 0.96 else min(rng.uniform(0.6, 1.4), 1))
    rest = np.setdiff1d(np.flatnonzero(y >= 0), known)
    weight = np.ones(len(sizes))
    if mode < 0.44:
        weight = sizes.clip(min=1) ** -rng.random()
    elif mode < 0.46:
        weight = np.exp(2 * rng.normal(size=len(sizes)))
    weight, more = weight[y[rest]], min(max(int(total) - len(known), 0), len(rest))
    return np.r_[known, rng.choice(rest, more, False, weight / weight.sum())] if more else known


def given_labels(y, known, rng, chance):
    """The labels of the `known` rows, and -1 elsewhere. By some `chance`, a few are wrong."""
    given, count = np.full(len(y), -1), y.max() + 1
    given[known] = y[known]
    if rng.random() < chance:
        spare = np.delete(known, np.unique(y[known], return_index=True)[1])
        wrong = spare[rng.random(len(spare)) < rng.uniform(0.02, 0.33)]
        step = rng.integers(1, count, len(wrong)) if rng.random() < 0.8 else 1
        given[wrong] = (y[wrong] + step) % count
    return given


def with_light_labels(given, rng):
    """A few more labels, which are mere guesses; and the weights that say so."""
    free = rng.permutation(np.flatnonzero(given < 0))[: rng.integers(1, 4)]
    given, weight = given.copy(), np.ones(len(given))
    given[free] = rng.integers(given.max() + 1, size=len(free))
    weight[free] = 10 ** rng.uniform(-4, -1, len(free))
    return given, weight


def draw_prior(y, rng):
    """The classes' sizes, exact or rough."""
    sizes = np.bincount(y[y >= 0])
    error = rng.choice([0, 0, 0.2, 0.4]) * rng.normal(size=len(sizes))
    return sizes * np.exp(error)
