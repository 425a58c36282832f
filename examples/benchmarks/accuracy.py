"""Label propagation error against GraphLearning, scikit-learn and PyG, on the same graphs."""

import warnings
from functools import partial
from itertools import product
from statistics import geometric_mean

import common
import numpy as np
import peers
import torch
from torch_geometric.nn import LabelPropagation

from pyg_ctxdiff.estimator import ContextDiffusionClassifier
from pyg_ctxdiff.models import ContextLabelPropagation
from pyg_ctxdiff.nn import KNNAffinity

COLUMNS = ("LabelSpreading", "Laplace", "Poisson", "Ours", "PoissonMBO (sizes)", "Ours (sizes)")


def compare(title, graph, y, draws):
    """Print a row of errors. A peer with variants gets the best of them, on these very draws."""

    def ours(**options):
        model = ContextLabelPropagation()
        return lambda given: model.predict(y, graph[0], given, graph[1], **options)

    solvers = peers.solvers(graph, y)
    variants = (
        [peers.label_spreading(graph, y, alpha) for alpha in (0.9, 0.99)],
        [peers.laplace(graph, y)],
        [peers.poisson(graph, y, solver) for solver in solvers],
        [ours()],
        [peers.poisson_mbo(graph, y, solvers[0])],
        [ours(class_prior=y.bincount())],
    )
    errors = [min(common.mean_error(label, y, draws) for label in group) for group in variants]
    common.row(title, *errors)
    return errors


def images(folder):
    common.header("Error, %", *COLUMNS)
    errors = np.array([compare(*task) for task in common.image_tasks(folder)])
    print(f"\nOurs / Poisson: {geometric_mean(errors[:, 3] / errors[:, 2]):.3f}")
    print(f"Ours / PoissonMBO, given the sizes: {geometric_mean(errors[:, 5] / errors[:, 4]):.3f}")


def ssl_book(folder):
    common.header("Error, %", *COLUMNS)
    for name in ("usps", "coil", "digit1"):
        x, y = common.load(folder, f"sslbook_{name}")
        for count in (10, 100):
            splits = np.load(folder / f"sslbook_{name}.npz")[f"labeled_{count}"]
            compare(
                f"SSL book {name}, {count} labels", KNNAffinity()(x), y, torch.tensor(splits).long()
            )


def unbalanced(folder):
    """Class sizes fall geometrically from 890 to 89."""
    x, y = common.load(folder, "mnist_10k")
    rng, sizes = np.random.default_rng(0), np.geomspace(890, 89, 10).round().astype(int)
    keep = torch.cat([(y == c).nonzero()[:n, 0] for c, n in enumerate(rng.permutation(sizes))])
    graph, y = KNNAffinity()(x[keep]), y[keep]
    draws = []
    while len(draws) < 10:  # GraphLearning needs a label of every class.
        given = torch.tensor(rng.choice(len(y), 100, replace=False))
        draws += [given] if len(y[given].unique()) == 10 else []
    common.header("Error, %", *COLUMNS)
    compare("MNIST at 10:1, 100 random labels", graph, y, draws)
    compare("MNIST at 10:1, 1 a class", graph, y, common.draws(y, 1))


def estimator(folder):
    """The estimator, on the graph that it chooses. Poisson learning gets either graph."""
    common.header("Error, %", "Poisson", "Poisson, our graph", "Estimator", "Metric")
    errors = []
    for name, per_class in product(common.IMAGE_SETS, (1, 5)):
        x, y = common.load(folder, name)
        draws = common.draws(y, per_class)
        ours, model = estimate(x, y, draws)
        edges = model.graph_.tocoo()
        chosen = torch.tensor(np.stack(edges.coords)), torch.tensor(edges.data)
        theirs = [
            min(
                common.mean_error(peers.poisson(graph, y, solver), y, draws)
                for solver in peers.solvers(graph, y)
            )
            for graph in (KNNAffinity()(x), chosen)
        ]
        common.row(f"{name}, {per_class} a class", *theirs, ours, model.metric_)
        errors.append([ours / error for error in theirs])
    print("\nOurs / Poisson, on either graph:", *np.exp(np.log(errors).mean(0)).round(3))


def ssl_estimator(folder):
    common.header("Error, %", "Estimator", "Metric")
    for name, count in product(("usps", "coil", "digit1"), (10, 100)):
        splits = torch.tensor(np.load(folder / f"sslbook_{name}.npz")[f"labeled_{count}"]).long()
        error, model = estimate(*common.load(folder, f"sslbook_{name}"), splits)
        common.row(f"SSL book {name}, {count} labels", error, model.metric_)


def estimate(x, y, draws):
    model = ContextDiffusionClassifier()
    label = partial(model.fit_predict, x.numpy())
    return common.mean_error(lambda given: label(common.hide(y, given)), y, draws), model


def citations(folder):
    common.header(
        "Test accuracy, %",
        "PyG",
        "Ours",
        "PyG, unreached wrong",
        "Ours, unreached wrong",
        "Ours, with x",
    )
    for name in ("Cora", "CiteSeer"):
        data = common.load_planetoid(folder, name)
        ours = ContextLabelPropagation(feature_weight=0)(data)
        pyg = max(
            (
                LabelPropagation(layers, alpha)(data.y, data.edge_index, data.train_mask)
                for layers in (10, 50)
                for alpha in (0.8, 0.9, 0.99)
            ),
            key=lambda scores, data=data: (scores.argmax(1) == data.y)[data.val_mask].sum(),
        )
        right = [scores.argmax(1) == data.y for scores in (pyg, ours)]
        right += [right[0] & pyg.any(1), right[1] & ours.any(1)]
        right += [ContextLabelPropagation().predict(data) == data.y]
        common.row(name, *(100 * hit[data.test_mask].float().mean().item() for hit in right))


def unlike_neighbors(folder):
    """Half of the nodes are labelled, as in the sets' first split."""
    common.header("Accuracy, %", "The largest class", "Ours", "Ours, with x")
    for name in ("minesweeper", "tolokers", "chameleon_filtered"):
        arrays = np.load(folder / "heterophilous" / f"{name}.npz")
        edges, x, y = (
            torch.tensor(arrays[key]) for key in ("edges", "node_features", "node_labels")
        )
        given, test = (torch.tensor(arrays[key][0]) for key in ("train_masks", "test_masks"))
        found = [ContextLabelPropagation().predict(y, edges.T, given, x=v) for v in (None, x)]
        found = y[given].mode().values, *found
        common.row(name, *(100 * (labels == y)[test].float().mean().item() for labels in found))


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (
            images,
            ssl_book,
            unbalanced,
            estimator,
            ssl_estimator,
            citations,
            unlike_neighbors,
        )
    }
    parser = common.parser(__doc__)
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in [args.only] if args.only else parts:
        parts[name](args.data)
