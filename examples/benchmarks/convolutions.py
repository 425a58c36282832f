"""The two convolutions against PyG's: accuracy where neighbours differ in class, and cost."""

import multiprocessing
import statistics
from functools import partial
from itertools import product

import common
import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch.nn import LayerNorm, Linear, ModuleList
from torch.nn.functional import cross_entropy, dropout
from torch_geometric.nn import GATv2Conv, GCNConv, SAGEConv, TransformerConv
from torch_geometric.utils import to_undirected

from pyg_ctxdiff import ops
from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.nn import ContextDiffusionConv, OffsetAttentionConv

SETS = "chameleon_filtered", "minesweeper", "tolokers"


# The peers sum with our kernels, to save hours. `accuracy` checks that they give PyG's results.
class GCN(GCNConv):
    def forward(self, x, graph):
        scale = (1 + ops.neighbor_sum(torch.ones(len(x), 1), None, graph)).rsqrt()
        x = self.lin(x) * scale
        return (x + ops.neighbor_sum(x, None, graph)) * scale + self.bias


class SAGE(SAGEConv):
    def forward(self, x, graph):
        scale = ops.inverse_degree(torch.ones(graph.num_edges), graph)[:, None]
        total = ops.neighbor_sum(x @ self.lin_l.weight.T, None, graph)
        return total * scale + self.lin_l.bias + self.lin_r(x)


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
        data, cells = (x.float(), y.long(), graph, masks), []
        for peer in (GCN(x.size(1), 8), SAGE(x.size(1), 8)):
            expected = type(peer).__base__.forward(peer, data[0], graph.edge_index)
            torch.testing.assert_close(peer(data[0], graph), expected, atol=1e-4, rtol=1e-4)
        # A small graph's validation is noisy, and its runs are quick.
        searched, rates = (range(10), (0.2, 0.5)) if len(x) < 1000 else (range(1), (0.2,))
        for conv in (GCN, SAGE, ContextDiffusionConv):
            trials = {o: [run(data, conv, o, s) for s in searched] for o in product(NETS, rates)}
            best = max(trials, key=lambda option: sum(trial[0] for trial in trials[option]))
            runs = trials[best] + [run(data, conv, best, s) for s in range(len(searched), 10)]
            scores = [test for _, test in runs]
            cells.append(f"{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f} {best}")
        common.row(name, *cells)


def cora(folder):
    """Two layers on Cora, with the usual settings of PyG's examples."""
    data = common.load_planetoid(folder, "Cora")
    convs = GCNConv, SAGEConv, ContextDiffusionConv, GATv2Conv, TransformerConv, OffsetAttentionConv
    common.header("Cora", "Test accuracy, %")
    for conv in convs:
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


LAYERS = {
    "ContextDiffusionConv": partial(ContextDiffusionConv, 64, 64),
    "OffsetAttentionConv": partial(OffsetAttentionConv, 64, 64),
    "OffsetAttentionConv, 4 heads": partial(OffsetAttentionConv, 64, 64, heads=4),
    "GATv2Conv": partial(GATv2Conv, 64, 64),
    "GATv2Conv, 4 heads": partial(GATv2Conv, 64, 16, heads=4),
    "TransformerConv": partial(TransformerConv, 64, 64),
    "TransformerConv, 4 heads": partial(TransformerConv, 64, 16, heads=4),
}


def step_cost(name):
    """Seconds and GB of a training step on 1M random edges, given as a plain `edge_index`."""
    torch.manual_seed(0)
    layer = LAYERS[name]()
    optimizer = torch.optim.Adam(layer.parameters())

    def step(x, edge_index):
        optimizer.zero_grad()
        layer(x.detach().requires_grad_(), edge_index).square().mean().backward()
        optimizer.step()

    with common.PeakMemory() as memory:
        inputs = torch.randn(50_000, 64), torch.randint(50_000, (2, 1_000_000))
        seconds = common.seconds(partial(step, *inputs))
    return seconds, memory.gigabytes


def cost():
    common.header("A training step", "s", "GB")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in LAYERS:
            common.row(name, *pool.apply(step_cost, [name]), digits=2)


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--only", choices=["accuracy", "cora", "cost"])
    parser.add_argument("--sets", nargs="+", default=SETS)
    args = parser.parse_args()
    if args.only in (None, "accuracy"):
        accuracy(args.data, args.sets)
    if args.only in (None, "cora"):
        cora(args.data)
    if args.only in (None, "cost"):
        cost()
