"""The labelling loop with its defaults: choosing, updating, checking, calibration and novelty."""

import multiprocessing
import time
import warnings
from statistics import geometric_mean

import active_peers
import common
import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from pyg_ctxdiff.estimator import ContextDiffusionClassifier, LabeledKFold, choose_rows

SETS = ("banking77_minilm", "ag_news_minilm", "cifar25_dinov2", "usps", "mnist_10k")


def fit(x, y, given, **options):
    return ContextDiffusionClassifier(**options).fit(x, hide(y, given))


def hide(y, given):
    return np.where(np.isin(np.arange(len(y)), given), y, -1)


def draw(y, per_class, rng):
    members = (np.flatnonzero(y == c) for c in np.unique(y[y >= 0]))
    return np.concatenate([rng.choice(rows, per_class, replace=False) for rows in members])


def error(labels, y, given):
    return 100 * np.delete(labels != y, given).mean()


def loop(x, y):
    """Yield the model and the labelled rows, after each batch of as many rows as classes."""
    batch = y.max() + 1
    given = choose_rows(x, batch)
    model = fit(x, y, given)
    while True:
        yield model, given
        rows = model.suggest(batch)
        model.update(rows, y[rows])
        given = np.append(given, rows)


def choosing(x, y, rng):
    """Our choice depends on the data alone, so each draw takes a random nine tenths of it."""
    kept = rng.permutation(len(y))[: len(y) * 9 // 10]
    x, y, budgets = x[kept], y[kept], np.array([2, 5]) * (y.max() + 1)
    rounds = zip(range(5), loop(x, y), strict=False)
    ours = [error(model.transduction_, y, given) for _, (model, given) in rounds][1::3]
    model = fit(x, y, draw(y, 1, rng))

    def errors(choices):
        every = np.arange(len(y))
        return [error(model.update(every, hide(y, c)).transduction_, y, c) for c in choices]

    random = [errors(rng.choice(len(y), b, replace=False) for b in budgets) for _ in range(4)]
    unit = normalize(x - x.mean(0))
    medoids = errors(active_peers.medoids(unit, budgets, rng.integers(1000)))
    # Copies of a row have no edges. A faint ring connects the graph, as GraphLearning needs.
    graph = model.graph_.tolil()
    graph[np.arange(len(y)), np.arange(len(y)) - 1] += 1e-5 * np.ones(len(y))
    peers = []
    for found in active_peers.graphlearning_choices(
        graph / 2 + graph.T / 2, y, draw(y, 1, rng), budgets
    ):
        peers += [[error(labels, y, rows) for rows, labels in found], errors(r for r, _ in found)]
    return [np.mean(random, 0), medoids, *peers, ours]


def report_choosing(results):
    common.header("Error, %: data, labels", "Random", "Medoids", "GraphLearning", "Ours", "Ratio")
    cells = []
    for name, table in results:
        for budget, (random, medoids, *peers, ours) in zip(("2C", "5C"), table.T, strict=True):
            cells.append(np.array([medoids, min(peers), ours]) / random)
            common.row(
                f"{name}, {budget}", random, medoids, min(peers), ours, f"{ours / random:.2f}"
            )
    common.row("Geometric mean", "", *map(geometric_mean, np.transpose(cells)), digits=3)


def updating(x, y, rng):
    """From 5 labels a class, with C more at random, and with C suggested ones."""
    given, out = draw(y, 5, rng), []
    for suggested in (False, True):
        model = fit(x, y, given)
        free = np.setdiff1d(np.arange(len(y)), given)
        rows = model.suggest(y.max() + 1) if suggested else rng.permutation(free)[: y.max() + 1]
        start = time.perf_counter()
        model.update(rows, y[rows])
        middle = time.perf_counter()
        fresh = fit(x, y, np.append(given, rows))
        speedup = (time.perf_counter() - middle) / (middle - start)
        out += [speedup, 100 * (fresh.transduction_ == model.transduction_).mean()]
    return out


def wrong_labels(x, y, rng):
    """Ten labels a class, of which a fifth are changed to another class."""
    given, classes = np.sort(draw(y, 10, rng)), y.max() + 1
    flipped, noisy = rng.permutation(given)[: len(given) // 5], y.copy()
    noisy[flipped] = (y[flipped] + rng.integers(1, classes, len(flipped))) % classes
    right, labels = noisy[given] == y[given], noisy[given]
    models = [fit(x, t, given, distrust=d) for t in (y, noisy) for d in (False, True)]

    # cleanlab needs held-out probabilities. It gets those of two models, and counts at its best.
    logistic = cross_val_predict(
        LogisticRegression(C=20, max_iter=500),
        normalize(x - x.mean(0))[given],
        labels,
        cv=LabeledKFold(),
        method="predict_proba",
    )
    held_out, model = np.zeros_like(logistic), fit(x, noisy, given)
    for train, test in LabeledKFold().split(labels, labels):
        model.update(given, hide(labels, train))
        held_out[test] = model.label_distributions_[given[test]]
    qualities = [
        get_label_quality_scores(labels, probabilities, method=method)
        for probabilities in (logistic, held_out)
        for method in ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
    ]
    areas = [100 * roc_auc_score(right, q) for q in (*qualities, models[2].label_quality_[given])]
    errors = [error(m.transduction_, y, given) for m in models]
    for kept in (~find_label_issues(labels, held_out, n_jobs=1), right):
        errors.append(
            error(model.update(given, np.where(kept, labels, -1)).transduction_, y, given)
        )
    return [*areas, *errors]


def report_wrong_labels(results):
    names = "cleanlab, logistic", "cleanlab, our scores", "Ours", "Error: clean", "Distrusted"
    more = "Flipped", "Distrusted", "cleanlab drops", "Flipped ones dropped", "Won back"
    common.header("AUROC, %", *names, *more)
    for name, row in results:
        clean, _, noisy, mended = row[7:11]
        won = f"{(noisy - mended) / (noisy - clean):.2f}"
        common.row(name, row[:3].max(), row[3:6].max(), *row[6:], won)


def calibration_error(confidence, right):
    bins = np.minimum(confidence * 10, 9).astype(int)
    return 100 * np.abs(np.bincount(bins, confidence - right)).sum() / len(right)


def calibration(x, y, rng):
    def measure(model, given):
        right, confidence = (
            np.delete(v, given) for v in (model.transduction_ == y, model.confidence_)
        )
        sure = confidence > 0.95
        shares = 100 * sure.mean(), 100 * right[sure].sum() / max(sure.sum(), 1)
        return calibration_error(confidence, right), *shares

    few, more, given = (draw(y, per_class, rng) for per_class in (1, 3, 10))
    out = [*measure(fit(x, y, given), given)]
    out += [measure(fit(x, y, rows), rows)[0] for rows in (more, few)]
    kept = rng.permutation(len(y))[: len(y) * 9 // 10]
    x, y = x[kept], y[kept]
    chosen = next(state for state in loop(x, y) if len(state[1]) == 5 * (y.max() + 1))
    return [*out, measure(*chosen)[0]]


def novelty(x, y, rng):
    """A fifth of the classes has no label. A quarter of the rows are new."""
    unknown = np.isin(y, rng.permutation(y.max() + 1)[: max(round((y.max() + 1) / 5), 1)])
    new, out = rng.random(len(y)) < 0.25, []
    for fitted in (~new & ~unknown, ~new):
        known = np.where(unknown, -1, y)[fitted]
        model = fit(x[fitted], known, draw(known, 5, rng))
        distances = [
            NearestNeighbors(n_neighbors=10).fit(rows[fitted]).kneighbors(rows[new])[0]
            for rows in (x, normalize(x - x[fitted].mean(0)))
        ]
        peers = [d[:, :k].mean(1) for d in distances for k in (1, 3, 10)]
        out += [100 * roc_auc_score(unknown[new], s) for s in (*peers, model.novelty(x[new]))]
    return [*out, 100 * roc_auc_score(unknown[fitted], model.novelty(x[fitted]))]


def report_novelty(results):
    names = "Classes absent: distance", "Ours", "Present: distance", "Ours", "Ours, fitted rows"
    common.header("AUROC, %", *names)
    for name, row in results:
        common.row(name, row[:6].max(), row[6], row[7:13].max(), *row[13:])


def report(*names):
    def show(results):
        common.header("Data", *names)
        for name, row in results:
            common.row(name, *row)

    return show


def scale(size, columns):
    """The seconds of `fit` and of `suggest(100)` on ten Gaussian clusters, and the peak memory."""
    warnings.simplefilter("ignore")
    with common.PeakMemory() as memory:
        x, y = make_blobs(size, columns, centers=10, cluster_std=columns**0.5, random_state=0)
        x, given = x.astype(np.float32), np.arange(100)
        fit(x[:2000], y[:2000], given).suggest(1)
        start = time.perf_counter()
        model = fit(x, y, given)
        middle = time.perf_counter()
        model.suggest(100)
    return middle - start, time.perf_counter() - middle, memory.gigabytes


def report_scale():
    common.header("Rows × columns", "fit, s", "suggest(100), s", "GB")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for shape in ((100_000, 64), (100_000, 5), (300_000, 5), (1_000_000, 5)):
            common.row(f"{shape[0]:,} × {shape[1]}", *pool.apply(scale, shape), digits=2)


PARTS = {
    choosing: report_choosing,
    updating: report("Random: speed-up", "Same, %", "Suggested: speed-up", "Same, %"),
    wrong_labels: report_wrong_labels,
    calibration: report("10 a class", "Above 0.95, %", "Right, %", "3 a class", "1", "5 chosen"),
    novelty: report_novelty,
}

if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=[*(p.__name__ for p in PARTS), "scale"])
    parser.add_argument("--sets", nargs="+", default=SETS, help="files in the folder, without .npz")
    parser.add_argument("--draws", type=int, default=5)
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    def results(part):
        for name in args.sets:
            x, y = (values.numpy() for values in common.load(args.data, name))
            draws = map(np.random.default_rng, range(args.draws))
            yield name, np.mean([part(x, y, rng) for rng in draws], 0)

    for part, show in PARTS.items():
        if not args.only or part.__name__ in args.only:
            show(results(part))
    if not args.only or "scale" in args.only:
        report_scale()
