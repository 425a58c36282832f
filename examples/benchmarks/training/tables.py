"""Tables with classes: real ones, real ones with another column as the class, and made-up ones."""

import numpy as np
import pandas as pd
from sklearn import datasets

ROWS = 3000


def with_another_target(X, y, rng):
    """A column becomes the class, and the class becomes a column."""
    X = pd.DataFrame(X).rename(columns=str).assign(former=pd.Series(y).astype(str).radd("c"))
    target = X.pop(rng.choice(X.columns[:-1]))
    if target.nunique() > 10 and pd.api.types.is_numeric_dtype(target):
        codes = cut(target.fillna(target.median()).to_numpy(float), rng)
    else:
        codes = pd.factorize(target)[0]
    kept = (codes >= 0) & (np.bincount(codes + 1)[codes + 1] >= 15)
    return X[kept], pd.factorize(codes[kept])[0]


def with_a_rare_class(X, y, rng):
    """One class against the rest, and at times only a few of its rows."""
    y = y == rng.integers(y.max() + 1)
    share = rng.uniform(0.015, 0.1) if rng.random() < 0.6 else 1
    kept = ~y | (rng.random(len(y)) < max(share * (~y).sum(), 12) / y.sum())
    return X[kept], y[kept].astype(int)


def cut(values, rng):
    """Classes of uneven sizes, from the order of some values."""
    count = rng.choice([2, 2, 2, 3, 4, 5, 7])
    shares = 0.92 * rng.dirichlet(np.full(count, 1.6)) + 0.08 / count
    return np.searchsorted(np.quantile(values, shares.cumsum()[:-1]), values)


def shapes(rng):
    """Clusters, curves and mixtures."""
    seed, width, kind = int(rng.integers(1 << 30)), int(rng.integers(4, 12)), rng.random()
    if kind < 0.42:
        width, centres = rng.choice([1, 2, 2, 3, 5, 10, 30, 60, 128]), int(rng.integers(2, 10))
        spread = rng.uniform(0.3, 4) * (width / 2) ** 0.5
        return datasets.make_blobs(
            ROWS, width, centers=centres, cluster_std=spread, random_state=seed
        )
    if kind < 0.5:
        return datasets.make_moons(ROWS, noise=rng.uniform(0.04, 0.3), random_state=seed)
    if kind < 0.56:
        noise = rng.uniform(0.02, 0.15)
        return datasets.make_circles(ROWS, noise=noise, factor=0.55, random_state=seed)
    return datasets.make_classification(
        ROWS,
        width + int(rng.integers(3, 20)),
        n_informative=width + 1,
        n_classes=int(rng.integers(2, 9)),
        n_clusters_per_class=int(rng.integers(1, 4)),
        class_sep=rng.uniform(1, 3),
        random_state=seed,
    )


def cut_from_a_function(rng):
    """Classes that form no clusters: a sum, a small network or a few rules decide them."""
    width, kind = int(rng.integers(2, 16)), rng.random()
    mixing = np.eye(width) + rng.random() * rng.normal(size=(width, width)) / width**0.5
    z = rng.normal(size=(ROWS, width)) @ mixing
    z = np.where(rng.random(width) < rng.random(), z.round().clip(-1, 2), z)
    h = z * rng.normal(size=width) * rng.random(width) ** rng.uniform(0, 5)
    h /= h.sum(1).std()
    values = h.sum(1)
    if kind < 0.3:
        values = np.tanh(2 * h @ rng.normal(size=(width, 6)) + rng.normal(size=6)) @ rng.normal(
            size=6
        )
    elif kind < 0.55:
        rules = (z > 0.6 * rng.normal(size=width))[:, rng.integers(width, size=(3, 2))]
        values = rules.all(2) @ rng.normal(size=3) + 0.05 * values
    values = values / values.std() + rng.random() ** 2 * rng.normal(size=ROWS)
    return np.where(rng.random(width) < 0.3, np.exp(z), z), cut(values, rng)
