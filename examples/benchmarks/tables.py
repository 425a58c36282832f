"""Tables as they were read, against the same tables prepared by hand, and against damaged ones."""

import multiprocessing
import time
import warnings

import catalog
import common
import numpy as np
import pandas as pd
import torch
from scipy.stats import gmean
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from pyg_ctxdiff.estimator import ContextDiffusionClassifier

SETS = {
    "tuned": "penguins titanic credit chile wine iris car satimage pageblocks ionosphere vehicle0 "
    "led7digit movement_libras",
    "untuned": "hawks weather churn attrition juice biopsy email jobs diamonds breast_cancer "
    "contraceptive flare phoneme",
}
DRAWS, MOST_ROWS = 5, 1500


def load(folder, name):
    """Shuffled rows, of the classes that have 20 or more."""
    return catalog.sample(*catalog.read(folder, name), MOST_ROWS, fewest=20)


def by_hand(X):
    """Gaps filled with medians, numbers standardised, and dummies for text, ids aside."""
    numbers, texts = X.select_dtypes("number"), X.select_dtypes(exclude="number")
    parts = [scale(numbers.fillna(numbers.median()).to_numpy(float))]
    parts += [pd.get_dummies(texts[c]) for c in texts if texts[c].nunique() < 0.2 * len(X)]
    return np.hstack(parts, dtype=float)


def ours(X, y, **options):
    return ContextDiffusionClassifier(**options).fit_predict(X, y)


def supervised(model, X, y):
    return model.fit((X := by_hand(X))[y >= 0], y[y >= 0]).predict(X)


def with_numbers(X, rng):
    return X.assign(**{f"idle {k}": rng.normal(size=len(X)) for k in range(10)})


def with_categories(X, rng):
    return X.assign(
        **{f"idle {k}": rng.choice(list("abcdefgh"[:k]), len(X)) for k in (2, 3, 4, 5, 8)}
    )


METHODS = {
    "Ours, as read": lambda X, y, rng: ours(X, y),
    "By hand": lambda X, y, rng: ours(by_hand(X), y),
    "By hand, Euclidean": lambda X, y, rng: ours(by_hand(X), y, metric="euclidean"),
    "Idle numbers": lambda X, y, rng: ours(with_numbers(X, rng), y),
    "Idle categories": lambda X, y, rng: ours(with_categories(X, rng), y),
    "Logistic": lambda X, y, rng: supervised(LogisticRegression(), X, y),
    "Extra trees": lambda X, y, rng: supervised(ExtraTreesClassifier(random_state=0), X, y),
}


def agreement(X, y, rng):
    """The least share of labels that stay if a column is scaled or shifted, or rows shuffled."""
    column, order = rng.choice(X.select_dtypes("number").columns), rng.permutation(len(X))
    changed = [ours(X.assign(**{column: new}), y) for new in (X[column] * 1000, X[column] + 1000)]
    changed.append(ours(X.iloc[order], y[order])[order.argsort()])
    return 100 * (np.array(changed) == ours(X, y)).mean(1).min()


def accuracy(folder, names):
    common.header("Error, %", *METHODS, "The same labels, %")
    table = []
    for name in names:
        (X, y), results = load(folder, name), []
        for seed, given in enumerate(common.draws(torch.tensor(y), 10, DRAWS)):
            few, rng = common.hide(torch.tensor(y), given), np.random.default_rng(seed)
            errors = [100 * (f(X, few, rng) != y)[few < 0].mean() for f in METHODS.values()]
            results.append([*errors, agreement(X, few, rng)])
        table.append(np.mean(results, 0)[:-1])
        common.row(name, *table[-1], np.min(results, 0)[-1])
    common.row("Mean", *np.mean(table, 0), "")
    common.row("Geometric mean", *gmean(table), "")


def cost(count):
    """20 columns of numbers and 10 of categories, one of which has a tenth as many as rows."""
    rng = np.random.default_rng(0)
    with common.PeakMemory() as memory:
        y = rng.integers(3, size=count)
        X = pd.DataFrame(rng.normal(size=(count, 20)) + np.eye(3, 20)[y] * 3).add_prefix("x")
        for place, size in enumerate([count // 10, 2, 3, 5, 8, 12, 20, 50, 100, 1000]):
            codes = np.where(rng.random(count) < 0.5, rng.integers(size, size=count), y % size)
            X[f"category {place}"] = pd.Series(codes).astype(str).radd("c")
        start = time.perf_counter()
        right = ours(X, np.where(np.arange(count) < 100, y, -1)) == y
    return time.perf_counter() - start, memory.gigabytes, 100 - 100 * right.mean()


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--only", choices=[*SETS, "cost"])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for group in SETS:
        if args.only in (None, group):
            accuracy(args.data, SETS[group].split())
    if args.only in (None, "cost"):
        common.header("Rows", "s", "GB", "Error, %")
        sizes, peaks = (12_500, 25_000, 50_000, 100_000), []
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            for size in sizes:
                common.row(f"{size:,}", *(figures := pool.apply(cost, [size])), digits=2)
                peaks.append(figures[1])
        print(f"The log-log slope of memory is {common.slope(sizes, peaks):.2f}")
