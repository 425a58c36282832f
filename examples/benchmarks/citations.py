"""An MLP with ContextDiffusion against GCN and APPNP, on clean and on noisy citation graphs."""

import statistics
import sys
import warnings
from functools import partial
from pathlib import Path

import common
import torch
from torch.nn.functional import dropout, normalize
from torch_geometric.nn import APPNP, SimpleConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import remove_self_loops, to_undirected

from pyg_ctxdiff.graph import prepare

sys.path.append(str(Path(__file__).parents[1]))
from classify_citations import BagOfWordsMLP, Net, similarity, train


class GCN(torch.nn.Module):
    """GCNConv's two layers, with the first product sparse as in the other models."""

    def __init__(self, num_words, num_classes, hidden):
        super().__init__()
        self.mlp, self.conv = BagOfWordsMLP(num_words, num_classes, hidden), SimpleConv()

    def forward(self, x, *edges):
        hidden = self.conv(self.mlp.embed(x), *edges).relu()
        return self.conv(self.mlp.out(dropout(hidden, 0.5, self.training)), *edges)


class PageRank(torch.nn.Module):
    def __init__(self, num_words, num_classes, alpha):
        super().__init__()
        self.mlp, self.conv = (
            BagOfWordsMLP(num_words, num_classes),
            APPNP(10, alpha, normalize=False),
        )

    def forward(self, x, *edges):
        return self.conv(self.mlp(x), *edges)


def gcn(hidden, edge_index, weight, n):
    return partial(GCN, hidden=hidden), gcn_norm(edge_index, None, n)


def appnp(alpha, edge_index, weight, n, weighted=False):
    weight = weight / weight.mean() if weighted else None
    return partial(PageRank, alpha=alpha), gcn_norm(edge_index, weight, n)


def ours(power, edge_index, weight, n):
    return Net, (prepare(edge_index, n), weight**power)


# Each model has one option, which the validation nodes choose.
MODELS = {
    "GCN": (gcn, (16, 64)),
    "APPNP": (appnp, (0.1, 0.25)),
    "APPNP on our weights": (partial(appnp, weighted=True), (0.1, 0.25)),
    "Ours": (ours, (1, 2)),
}


def compare(data, noise):
    x, n, graphs = normalize(data.x, p=1).to_sparse_csr(), data.num_nodes, []
    for seed in range(10):
        shape = (2, round(noise * data.num_edges / 2))
        extra = torch.randint(n, shape, generator=torch.manual_seed(seed))
        edge_index = to_undirected(remove_self_loops(torch.cat([data.edge_index, extra], dim=1))[0])
        graphs.append((edge_index, similarity(data.x, edge_index), n))

    def run(build, option, seed):
        torch.manual_seed(seed)
        make, edges = build(option, *graphs[seed])
        return train(make(x.size(1), int(data.y.max()) + 1), data, (x, *edges))

    for build, options in MODELS.values():
        trials = {option: [run(build, option, seed) for seed in (0, 1)] for option in options}
        best = max(options, key=lambda option: sum(trial[0] for trial in trials[option]))
        runs = trials[best] + [run(build, best, seed) for seed in range(2, 10)]
        scores = [100 * test for _, test in runs]
        yield f"{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}"


if __name__ == "__main__":
    folder = common.parser(__doc__).parse_args().data
    warnings.simplefilter("ignore")
    datasets = {name: common.load_planetoid(folder, name) for name in ("Cora", "CiteSeer")}
    common.header("Test accuracy, %", *MODELS)
    for name, data in datasets.items():
        common.row(name, *compare(data, 0))
        common.row(f"{name}, 50% more edges at random", *compare(data, 0.5))
