"""Labels from a model's predictions and from the names of the classes, beside tuned peers."""

import itertools
import warnings

import catalog
import common
import numpy as np
import torch
from sklearn.preprocessing import normalize
from torch_geometric.nn import GCN, MLP, CorrectAndSmooth, LabelPropagation

from pyg_ctxdiff.estimator import ContextDiffusionClassifier
from pyg_ctxdiff.models import ContextLabelPropagation


def trained(model, data, *graph):
    """The probabilities at the best epoch on the validation nodes."""
    x = torch.nn.functional.normalize(data.x, p=1)
    optimizer, best = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4), (-1, None)
    for epoch in range(200):
        optimizer.zero_grad()
        out = model.train()(x, *graph) if graph else model.train()(x[data.train_mask])
        out = out[data.train_mask] if graph else out
        torch.nn.functional.cross_entropy(out, data.y[data.train_mask]).backward()
        optimizer.step()
        if epoch % 10 == 9:
            p = model.eval()(x, *graph).detach().softmax(1)
            best = max(best, (accuracy(p, data, "val"), p), key=lambda found: found[0])
    return best[1]


def accuracy(scores, data, part="test"):
    return 100 * float((scores.argmax(1) == data.y)[data[f"{part}_mask"]].float().mean())


def tuned_peers(p, data):
    mask, edges, alphas = data.train_mask, data.edge_index, (0.5, 0.8, 0.9, 0.99)
    smoothed = []
    for first, second, autoscale in itertools.product(alphas[::2], alphas, (True, False)):
        peer = CorrectAndSmooth(50, first, 50, second, autoscale)
        corrected = peer.correct(p, data.y[mask], mask, edges)
        smoothed.append(peer.smooth(corrected, data.y[mask], mask, edges))
    spread = [LabelPropagation(50, alpha)(data.y, edges, mask) for alpha in alphas]
    return [max(found, key=lambda s: accuracy(s, data, "val")) for found in (smoothed, spread)]


def citations(folder, draws):
    columns = "Its own", "CorrectAndSmooth", "LabelPropagation", "Ours, without `x`", "With `x`"
    common.header("Accuracy", *columns)
    for name, kind in itertools.product(("Cora", "CiteSeer"), ("MLP", "GCN")):
        data, figures, ours = common.load_planetoid(folder, name), [], ContextLabelPropagation()
        sizes = data.num_features, 64, int(data.y.max()) + 1
        for seed in range(draws):
            torch.manual_seed(seed)
            if kind == "MLP":
                p = trained(MLP(list(sizes), dropout=0.5, norm=None), data)
            else:
                model = GCN(*sizes[:2], 2, sizes[2], dropout=0.5, cached=True)
                p = trained(model, data, data.edge_index)
            bare = ours(data.y, data.edge_index, data.train_mask, y_soft=p)
            found = p, *tuned_peers(p, data), bare, ours(data, y_soft=p)
            figures.append([accuracy(scores, data) for scores in found])
        common.row(f"{name}, {kind}", *np.mean(figures, 0))


def names(folder, sets):
    columns = "Nearest name", "Ours from names", "Its confidence", "From hard guesses"
    common.header("Accuracy", *columns, "Names and 50 suggested rows", "Wrong guesses in those")
    figures = []
    for name in sets:
        X, y, vectors = catalog.load_named(folder, name)
        X, y = X[:4000], y[:4000]
        nearest = (X @ normalize(vectors).T).argmax(1)
        model = ContextDiffusionClassifier(class_embeddings=dict(enumerate(vectors))).fit(X)
        hard = ContextDiffusionClassifier().fit_predict(X, y_soft=nearest)
        found = [nearest == y, model.transduction_ == y, model.confidence_, hard == y]
        asked = []
        for _ in range(2):
            asked.extend(rows := model.suggest(25))
            model.update(rows, y[rows])
        found += [np.delete(model.transduction_ == y, asked), (nearest != y)[asked]]
        figures.append([100 * float(np.mean(part)) for part in found])
        common.row(name, *figures[-1])
    common.row("Mean", *np.mean(figures, 0))


def useless(folder, sets, draws):
    common.header("Accuracy from 5 labels a class", "Alone", "Random classes", "Random chances")
    figures = []
    for name in sets:
        (X, y), own = catalog.load(folder, name, 2000), []
        truth, count = torch.tensor(y), y.max() + 1
        for seed, given in enumerate(common.draws(truth, 5, draws)):
            rng, labels = np.random.default_rng(seed), common.hide(truth, given)
            guesses = None, rng.integers(count, size=len(y)), rng.dirichlet(np.ones(count), len(y))
            found = (ContextDiffusionClassifier().fit_predict(X, labels, y_soft=g) for g in guesses)
            own.append([100 * np.mean((classes == y)[labels < 0]) for classes in found])
        figures.append(np.mean(own, 0))
        common.row(name, *figures[-1])
    common.row("Mean", *np.mean(figures, 0))


if __name__ == "__main__":
    parser, parts = common.parser(__doc__), ["citations", "names", "useless"]
    parser.add_argument("--parts", nargs="+", choices=[*parts, "trained"], default=parts)
    parser.add_argument("--draws", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    held_out = "snippets", "emotion", "cifar25_dinov2", "sslbook_coil", "hawks", "phoneme"
    runs = {
        "citations": lambda: citations(args.data, args.draws),
        "names": lambda: names(args.data, catalog.NAMED_HELD_OUT),
        "trained": lambda: names(args.data, ["banking77_minilm", "ag_news_minilm", "trec"]),
        "useless": lambda: useless(args.data, held_out, args.draws),
    }
    for part in args.parts:
        runs[part]()
