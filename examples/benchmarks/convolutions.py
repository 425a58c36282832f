"""The two convolutions against PyG's: where neighbours differ in class, and where they agree."""

import statistics
from functools import partial
from itertools import product

import common
import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch.nn import LayerNorm, Linear, ModuleList
from torch.nn.functional import cross_entropy, dropout
from torch_geometric.datasets import KarateClub
from torch_geometric.nn import GATv2Conv, GCNConv, SAGEConv, TransformerConv
from torch_geometric.utils import to_undirected

from pyg_ctxdiff import accelerate
from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.nn import ContextDiffusionConv, OffsetAttentionConv

SETS = "chameleon_filtered", "minesweeper", "tolokers"
CONVS = GCNConv, SAGEConv, ContextDiffusionConv, GATv2Conv, TransformerConv, OffsetAttentionConv


def accelerated(conv):
    """PyG's layers run on our kernels, to save hours."""
    return lambda *sizes: accelerate(conv(*sizes))


class Plain(torch.nn.Module):
    """Two layers, as `BasicGNN` stacks them."""

    def __init__(self, conv, num_features, num_classes, p):
        super().__init__()
        self.first, self.second, self.p = conv(num_features, 64), conv(64, num_classes), p

    def forward(self, x, graph):
        return self.second(dropout(self.first(x, graph).relu(), self.p, self.training), graph)


class Residual(torch.nn.Module):
    def __init__(self, conv, num_features, num_classes, p, depth):
        super().__init__()
        self.embed, self.head, self.p = Linear(num_features, 32), Linear(32, num_classes), p
        self.convs = ModuleList(conv(32, 32) for _ in range(depth))
        self.norms = ModuleList(LayerNorm(32) for _ in range(depth))

    def forward(self, x, graph):
        x = dropout(self.embed(x), self.p, self.training).relu()
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = x + dropout(conv(norm(x), graph).relu(), self.p, self.training)
        return self.head(x)


NETS = {"plain": Plain, "2 blocks": partial(Residual, depth=2), "5": partial(Residual, depth=5)}


def score(logits, y):
    if logits.size(1) == 2:
        return 100 * roc_auc_score(y, logits[:, 1] - logits[:, 0])
    return 100 * (logits.argmax(1) == y).float().mean().item()


def run(data, conv, option, split):
    """The scores on validation and test nodes, at the best of up to 200 epochs on validation."""
    (x, y, graph, masks), (net, p) = data, option
    train, *held_out = (mask[split] for mask in masks)
    torch.manual_seed(split)
    model = NETS[net](conv, x.size(1), int(y.max()) + 1, p)
    optimizer, best, last = torch.optim.Adam(model.parameters(), lr=0.01, fused=True), (0, 0), 0
    for epoch in range(1, 201):
        optimizer.zero_grad()
        cross_entropy(model.train()(x, graph)[train], y[train]).backward()
        optimizer.step()
        if epoch < 20 or epoch % 10 == 0:
            with torch.no_grad():
                logits = model.eval()(x, graph)
            scores = tuple(score(logits[mask], y[mask]) for mask in held_out)
            best, last = (scores, epoch) if scores[0] > best[0] else (best, last)
            if epoch >= last + 40:
                break
    return best


def accuracy(folder, sets):
    torch.set_flush_denormal(True)
    common.header("Test score, %", "GCN", "SAGE", "ContextDiffusionConv")
    for name in sets:
        arrays = np.load(folder / "heterophilous" / f"{name}.npz")
        x, y = (torch.tensor(arrays[key]) for key in ("node_features", "node_labels"))
        graph = prepare(to_undirected(torch.tensor(arrays["edges"]).long().T).flip(0), len(x))
        masks = [torch.tensor(arrays[f"{part}_masks"]) for part in ("train", "val", "test")]
        cells = []
        # A small graph's validation is noisy, and its runs are quick.
        searched, rates = (range(10), (0.2, 0.5)) if len(x) < 1000 else (range(1), (0.2,))
        for conv in (accelerated(GCNConv), accelerated(SAGEConv), ContextDiffusionConv):
            on = graph if conv is ContextDiffusionConv else graph.edge_index
            data = x.float(), y.long(), on, masks
            trials = {o: [run(data, conv, o, s) for s in searched] for o in product(NETS, rates)}
            best = max(trials, key=lambda option: sum(trial[0] for trial in trials[option]))
            runs = trials[best] + [run(data, conv, best, s) for s in range(len(searched), 10)]
            scores = [test for _, test in runs]
            cells.append(f"{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f} {best}")
        common.row(name, *cells)


def cora(folder):
    """Two layers on Cora, with the usual settings of PyG's examples."""
    data = common.load_planetoid(folder, "Cora")
    common.header("Cora", "Test accuracy, %")
    for conv in CONVS:
        scores = []
        for seed in range(5):
            torch.manual_seed(seed)
            model, history = Plain(conv, data.num_features, 7, 0.5), []
            optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
            for _ in range(50):
                optimizer.zero_grad()
                logits = model.train()(data.x, data.edge_index)
                cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
                optimizer.step()
                with torch.no_grad():
                    logits = model.eval()(data.x, data.edge_index)
                history.append(
                    [score(logits[m], data.y[m]) for m in (data.val_mask, data.test_mask)]
                )
            scores.append(max(history, key=lambda pair: pair[0])[1])
        common.row(conv.__name__, f"{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}")


def karate():
    """One label a class, and features that only name the nodes. There is nothing to stop by."""
    data = KarateClub()[0]
    common.header("The karate club", "Accuracy, %")
    for conv in CONVS:
        scores = []
        for seed in range(10):
            torch.manual_seed(seed)
            model = Plain(conv, data.num_features, 4, 0.5)
            optimizer, train = torch.optim.Adam(model.parameters(), lr=0.01), data.train_mask
            for _ in range(100):
                optimizer.zero_grad()
                cross_entropy(model(data.x, data.edge_index)[train], data.y[train]).backward()
                optimizer.step()
            scores.append(score(model.eval()(data.x, data.edge_index)[~train], data.y[~train]))
        common.row(conv.__name__, f"{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}")


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--only", choices=["accuracy", "cora", "karate"])
    parser.add_argument("--sets", nargs="+", default=SETS)
    args = parser.parse_args()
    if args.only in (None, "accuracy"):
        accuracy(args.data, args.sets)
    if args.only in (None, "cora"):
        cora(args.data)
    if args.only in (None, "karate"):
        karate()
