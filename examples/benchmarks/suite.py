"""The estimator against the best of several simple peers, over many sets and kinds of labels.

Another script can score any estimator:

    results = [run(case, make) for case in cases(folder, names)]
    print(score(results))
"""

import warnings
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import catalog
import common
import numpy as np
import pandas as pd
import tables
from scipy.sparse import csr_array, diags_array, issparse
from scipy.sparse.linalg import splu
from scipy.stats import gmean
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

from pyg_ctxdiff.estimator import ContextDiffusionClassifier

KINDS = ("1 each", "5 each", "3 at random", "10 at random", "a third")
SUMMARY = (
    *("Error / the peer's", "The same for 1 - macro F1", "Cells above 1.1, %"),
    *("Calibration error", "From 10 labels a class", "New rows", "New rows, from 10 a class"),
)


class Peers:
    """The simple methods on one set. Its graph and factorisations serve all draws."""

    def __init__(self, X, group, fitted):
        if group == "tables":
            X = tables.by_hand(pd.DataFrame(X))
        else:
            X = normalize(X - X[:fitted].mean(0) if group == "embeddings" else X)
        self.X, self.X_new, self.is_table = X[:fitted], X[fitted:], group == "tables"

    @cached_property
    def solvers(self):
        """Label spreading's two systems and Poisson learning's, on a Gaussian 10-NN graph."""
        distance, neighbor = NearestNeighbors(n_neighbors=10).fit(self.X).kneighbors()
        weight = np.exp(-4 * (distance / np.maximum(distance[:, -1:], 1e-12)) ** 2, dtype=float)
        count = len(weight)
        graph = csr_array(
            (weight.ravel(), neighbor.ravel(), 10 * np.arange(count + 1)), [count] * 2
        )
        graph = (graph + graph.T) / 2
        degree = graph.sum(1)
        # Poisson learning needs a connected graph. A tiny leak stands in for that.
        systems = [diags_array(degree) - alpha * graph for alpha in (0.9, 0.99, 1 - 1e-8)]
        options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0}
        return degree, [splu(system.tocsc(), **options).solve for system in systems]

    def logistic(self, y):
        # Unit rows are so short that the default penalty would leave the model underfitted.
        model = LogisticRegression(C=1 if self.is_table else 30, max_iter=200)
        return model.fit(self.X[y >= 0], y[y >= 0])

    def labels(self, y, svm):
        """Each peer's labels for the fitted rows."""
        X, given = self.X, y >= 0
        one_hot = np.eye(y.max() + 1)[y] * given[:, None]
        degree, (near, far, poisson) = self.solvers
        # (I - a D^-1/2 W D^-1/2)^-1 Y is (D - a W)^-1 D^1/2 Y, up to a factor for each row.
        sources = np.sqrt(degree)[:, None] * one_hot
        labels = {
            "spreading 0.9": near(sources).argmax(1),
            "spreading 0.99": far(sources).argmax(1),
            "Poisson": poisson(one_hot - given[:, None] * one_hot[given].mean(0)).argmax(1),
            "logistic": self.logistic(y).predict(X),
        }
        if self.is_table:
            labels["trees"] = (
                ExtraTreesClassifier(random_state=0).fit(X[given], y[given]).predict(X)
            )
        else:
            labels["means"] = (X @ normalize(X.T @ one_hot, axis=0)).argmax(1)
        if svm:
            # An RBF kernel with scikit-learn's default width. One product is faster than libsvm.
            gram = X @ X[given].T
            gram = gram.toarray() if issparse(gram) else gram
            squares = (X * X).sum(1)
            distance = squares[:, None] + squares[given] - 2 * gram
            variance = squares[given].mean() - X.shape[1] * X[given].mean() ** 2
            kernel = np.exp(-distance / variance)
            labels["SVM"] = (
                SVC(C=10, kernel="precomputed").fit(kernel[given], y[given]).predict(kernel)
            )
        return labels


@dataclass
class Case:
    """One draw of labels. `y` is -1 where `truth` is hidden; the new rows take no part in `fit`."""

    name: str
    group: str
    kind: str
    X: Any
    y: np.ndarray
    truth: np.ndarray
    X_new: Any
    y_new: np.ndarray
    peers: Peers

    @cached_property
    def peer_errors(self):
        labels = self.peers.labels(self.y, svm=self.kind == "a third")
        return {peer: self.errors(labels[peer]) for peer in labels}

    def errors(self, labels):
        """The error and 1 - macro F1 on the unlabelled rows, in %."""
        truth, labels = self.truth[self.y < 0], labels[self.y < 0]
        f1 = f1_score(truth, labels, labels=np.unique(truth), average="macro", zero_division=0)
        return 100 * (labels != truth).mean(), 100 * (1 - f1)


@dataclass
class Result:
    """`fitted` and `new` hold two rows: the top probabilities, and whether they were right."""

    name: str
    group: str
    kind: str
    labels_a_class: float
    errors: tuple
    peer_errors: dict
    fitted: np.ndarray
    new: np.ndarray


def draw(truth, kind, rng):
    """The labelled rows. Every kind has at least one of each class."""
    order, classes = rng.permutation(len(truth)), truth.max() + 1
    each = 5 if kind == "5 each" else 1
    first = np.concatenate([order[truth[order] == c][:each] for c in range(classes)])
    totals = {"3 at random": 3 * classes, "10 at random": 10 * classes, "a third": len(truth) // 3}
    more = max(totals.get(kind, 0) - len(first), 0)
    return np.r_[first, rng.permutation(np.setdiff1d(order, first))[:more]]


def split(folder, name, most):
    """The rows, their classes, and how many are fitted. The last rows are a fifth of each class."""
    X, y = catalog.load(folder, name, most)
    new = pd.Series(y).groupby(y).cumcount().to_numpy() % 5 == 4
    order = np.argsort(new, kind="stable")
    X = X.iloc[order].reset_index(drop=True) if hasattr(X, "iloc") else X[order]
    return X, y[order], (~new).sum()


def cases(folder, names, draws=3, most=3000, kinds=KINDS):
    """Yield each draw of each kind of labels on each set, unless it labels over 60% of the rows."""
    for name in names:
        (X, y, fitted), group = split(folder, name, most), catalog.GROUP[name]
        peers, truth = Peers(X, group, fitted), y[:fitted]
        for kind in kinds:
            for seed in range(draws):
                given = draw(truth, kind, np.random.default_rng([seed, KINDS.index(kind)]))
                if len(given) <= 0.6 * fitted:
                    few = np.full(fitted, -1)
                    few[given] = truth[given]
                    yield Case(
                        name, group, kind, X[:fitted], few, truth, X[fitted:], y[fitted:], peers
                    )


def run(case, make=ContextDiffusionClassifier):
    """Fit `make()` to a case. The case keeps its peers' errors, for the next estimator."""
    model, hidden = make().fit(case.X, case.y), case.y < 0
    labels, new = model.transduction_, model.predict_proba(case.X_new)
    return Result(
        *(case.name, case.group, case.kind),
        labels_a_class=(~hidden).sum() / (case.truth.max() + 1),
        errors=case.errors(labels),
        peer_errors=case.peer_errors,
        fitted=np.array([model.label_distributions_.max(1), labels == case.truth])[:, hidden],
        new=np.array([new.max(1), model.classes_[new.argmax(1)] == case.y_new]),
    )


def calibration(parts):
    """The mean gap between the top probability and the share right, over 10 bins, in points."""
    top, right = np.hstack(parts)
    bins = np.minimum(10 * top, 9).astype(int)
    return 100 * abs(np.bincount(bins, top - right)).sum() / len(top)


def cells(results):
    """A row for each set and kind. Each of its two ratios is to the peer that is best at that."""
    draws, rows = defaultdict(list), []
    for result in results:
        draws[result.name, result.group, result.kind].append(result)
    for key, cell in draws.items():
        ours = np.mean([result.errors for result in cell], 0)
        best = np.mean([list(result.peer_errors.values()) for result in cell], 0).min(0)
        gaps = calibration([r.fitted for r in cell]), calibration([r.new for r in cell])
        rows.append([*key, cell[0].labels_a_class >= 10, *(ours + 0.5) / (best + 0.5), *gaps])
    columns = ["name", "group", "kind", "many", "ratio", "f1_ratio", "fitted", "new"]
    return pd.DataFrame(rows, columns=columns)


def score(results):
    """A row of `SUMMARY` for each group, and one for all."""
    table, rows = cells(results), {}
    for group, part in [*table.groupby("group"), ("all", table)]:
        ratios = gmean(part.ratio), gmean(part.f1_ratio), 100 * (part.ratio > 1.1).mean()
        gaps = [some[key].mean() for key in ("fitted", "new") for some in (part, part[part.many])]
        rows[group] = [*ratios, *gaps]
    return pd.DataFrame.from_dict(rows, orient="index", columns=SUMMARY)


def few_labels(folder, names, draws, most, make=ContextDiffusionClassifier):
    common.header("Error / the best peer's", *KINDS)
    results = []
    for name in names:
        results += (latest := [run(case, make) for case in cases(folder, [name], draws, most)])
        ratios = cells(latest).set_index("kind").ratio
        common.row(name, *(ratios.get(kind, "") for kind in KINDS), digits=2)
    common.header("Sets", *SUMMARY)
    for figures in score(results).itertuples():
        common.row(*figures, digits=2)


def supervised(folder, names, most, make=ContextDiffusionClassifier):
    common.header("Every row labelled: error on new rows, %", "Ours", "Logistic")
    table = []
    for name in names:
        X, y, fitted = split(folder, name, most)
        peers = Peers(X, "embeddings", fitted)
        ours = make().fit(X[:fitted], y[:fitted]).predict(X[fitted:])
        theirs = peers.logistic(y[:fitted]).predict(peers.X_new)
        table.append([100 * (labels != y[fitted:]).mean() for labels in (ours, theirs)])
        common.row(name, *table[-1])
    common.row("Mean", *np.mean(table, 0))


if __name__ == "__main__":
    parts = {"held_out": catalog.HELD_OUT, "training": catalog.TRAINING}
    parts = {
        key: [name for group in part.values() for name in group] for key, part in parts.items()
    }
    parser = common.parser(__doc__.splitlines()[0])
    parser.add_argument(
        "--sets",
        nargs="+",
        choices=[*parts, *catalog.GROUP],
        default=["held_out"],
        metavar="NAME",
        help="held_out, training, or names from catalog.py",
    )
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--most", type=int, default=3000, help="rows of a set")
    parser.add_argument("--only", choices=["few_labels", "supervised"])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    names = [name for key in args.sets for name in parts.get(key, [key])]
    if args.only in (None, "few_labels"):
        few_labels(args.data, names, args.draws, args.most)
    embeddings = [name for name in names if catalog.GROUP[name] == "embeddings"]
    if args.only in (None, "supervised") and embeddings:
        supervised(args.data, embeddings, args.most)
