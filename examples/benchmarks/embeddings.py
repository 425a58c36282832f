"""The estimator with its defaults on embeddings, against the best of four peers in each cell."""

import warnings
from statistics import geometric_mean

import common
import numpy as np
import peers
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from pyg_ctxdiff.estimator import ContextDiffusionClassifier
from pyg_ctxdiff.graph import knn
from pyg_ctxdiff.nn import KNNAffinity

SETS = ("banking77_minilm", "ag_news_minilm", "cifar25_dinov2")
PEERS = ("LabelSpreading", "Poisson", "Class mean", "Logistic")


def methods(x, y, new):
    """Each maps the labelled rows to the labels of `x`, followed by those of the `new` rows.

    The peers get centred unit rows. The graph methods label a new row by its neighbours' votes.
    """
    unit = torch.tensor(normalize(torch.cat([x, new]) - x.mean(0))).float()
    fitted, classes = unit[: len(x)], int(y.max()) + 1
    graph = KNNAffinity()(fitted)
    (source, target), sqdist = knn(fitted, unit[len(x) :], 10, return_sqdist=True)
    weight = KNNAffinity().weigh(sqdist, target).float()

    def extended(label):
        def run(given):
            labels, votes = torch.as_tensor(label(given)).long(), torch.zeros(len(new), classes)
            votes.index_put_((target, labels[source]), weight, accumulate=True)
            return torch.cat([labels, votes.argmax(1)])

        return run

    def class_mean(given):
        sums = torch.zeros(classes, unit.size(1)).index_add_(0, y[given], unit[given])
        return (unit @ torch.nn.functional.normalize(sums).T).argmax(1)

    def logistic(given):
        return LogisticRegression(C=20, max_iter=500).fit(unit[given], y[given]).predict(unit)

    def ours(given):
        model = ContextDiffusionClassifier().fit(x.numpy(), common.hide(y, given))
        return np.append(model.transduction_, model.predict(new.numpy()) if len(new) else [])

    spreading = [extended(peers.label_spreading(graph, y, alpha)) for alpha in (0.9, 0.99)]
    return spreading, [extended(peers.poisson_direct(graph, y))], [class_mean], [logistic], [ours]


def compare(title, groups, truth, draws, scored=slice(None)):
    """Print a row of errors, and return ours over the best peer's."""

    def error(label, given):
        wrong = np.asarray(label(given)) != truth.numpy()
        return 100 * np.delete(wrong, given)[scored].mean()

    errors = [min(np.mean([error(f, given) for given in draws]) for f in group) for group in groups]
    common.row(title, *errors, f"{errors[-1] / min(errors[:-1]):.2f}")
    return errors[-1] / min(errors[:-1])


def transductive(name, x, y, count):
    groups = methods(x, y, x[:0])
    for per_class in (1, 5, 20):
        yield compare(f"{name}, {per_class}", groups, y, common.draws(y, per_class, count))


def held_out(name, x, y, count):
    """A fifth of the rows are kept from `fit`, and labelled by `predict`."""
    order = torch.tensor(np.random.default_rng(0).permutation(len(y)))
    x, y, size = x[order], y[order], len(y) * 4 // 5
    groups = methods(x[:size], y[:size], x[size:])
    for per_class in (1, 5, 20):
        draws = common.draws(y[:size], per_class, count)
        yield compare(f"{name}, {per_class}", groups, y, draws, slice(size - len(y), None))


def unbalanced(name, x, y, count):
    """Class sizes fall geometrically by ten. Each class gets one label, and the rest are random."""
    rng, sizes = np.random.default_rng(0), y.bincount().numpy()
    ranks = sizes.argsort()[::-1].argsort()
    limits = (sizes.max() * np.geomspace(1, 0.1, len(sizes))).round().astype(int)[ranks]
    keep = torch.cat([(y == c).nonzero()[:limit, 0] for c, limit in enumerate(limits)])
    x, y = x[keep], y[keep]
    groups = methods(x, y, x[:0])
    for per_class in (2, 5, 20):
        draws = []
        for first in common.draws(y, 1, count):
            others = rng.permutation(np.setdiff1d(np.arange(len(y)), first))
            draws.append(torch.cat([first, torch.tensor(others[: (per_class - 1) * len(sizes)])]))
        yield compare(f"{name} at 10:1, {per_class}", groups, y, draws)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (transductive, held_out, unbalanced)}
    parser = common.parser(__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--sets", nargs="+", default=SETS, help="files in the folder, without .npz")
    parser.add_argument("--draws", type=int, default=5)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in [args.only] if args.only else parts:
        common.header(f"Error, % ({part}): data, labels a class", *PEERS, "Ours", "Ratio")
        tasks = ((name, *common.load(args.data, name), args.draws) for name in args.sets)
        ratios = [ratio for task in tasks for ratio in parts[part](*task)]
        print(f"\nGeometric mean {geometric_mean(ratios):.3f}, largest {max(ratios):.2f}")
