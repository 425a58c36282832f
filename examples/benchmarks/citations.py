"""An MLP with ContextDiffusion against APPNP, on clean and on noisy citation graphs."""

import statistics
import sys
import warnings
from functools import partial
from itertools import product

import common
import torch
from recipes.citations import BagOfWordsMLP, Net, similarity, train
from torch.nn.functional import normalize
from torch_geometric.nn import APPNP
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import remove_self_loops, to_undirected

from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.nn import ContextDiffusion, PlainDiffusivity


class PageRank(torch.nn.Module):
    def __init__(self, num_words, num_classes, alpha):
        super().__init__()
        self.mlp, self.conv = (
            BagOfWordsMLP(num_words, num_classes),
            APPNP(10, alpha, normalize=False),
        )

    def forward(self, x, *edges):
        return self.conv(self.mlp(x), *edges)


def appnp(power, alpha, edge_index, weight, n):
    weight = weight**power
    return partial(PageRank, alpha=alpha), gcn_norm(edge_index, weight / weight.mean(), n)


def ours(power, teleport, sigma, edge_index, weight, n):
    net = partial(Net, teleport=teleport, diffusivity=PlainDiffusivity(sigma, relative=True))
    return net, (prepare(edge_index, n), weight**power)


# The validation nodes choose among the settings. Ours has as many as both APPNPs together.
UNWEIGHTED = [(0, 0.05), (0, 0.1), (0, 0.2), (0, 0.3)]
WEIGHTED = [(0.5, 0.1, 4), (1, 0.1, 4), (1, 0.1, 2), (1.5, 0.15, 2)]
MODELS = {
    "APPNP": (appnp, UNWEIGHTED),
    "APPNP on our weights": (appnp, [(0.5, 0.1), (1, 0.1), (1, 0.2), (2, 0.1)]),
    "Ours": (ours, [(*setting, 4) for setting in UNWEIGHTED] + WEIGHTED),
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
        make, edges = build(*option, *graphs[seed])
        return train(make(x.size(1), int(data.y.max()) + 1), data, (x, *edges))

    for build, options in MODELS.values():
        trials = {option: [run(build, option, seed) for seed in (0, 1)] for option in options}
        best = max(options, key=lambda option: sum(trial[0] for trial in trials[option]))
        runs = trials[best] + [run(build, best, seed) for seed in range(2, 10)]
        scores = [100 * test for _, test in runs]
        yield f"{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}"


class QuickStart(torch.nn.Module):
    def __init__(self, data, spread):
        super().__init__()
        self.linear, self.spread = torch.nn.Linear(data.num_features, int(data.y.max()) + 1), spread

    def forward(self, x, edge_index):
        return self.spread(self.linear(x), edge_index)


def quick_start(data):
    """The quick start's network as it stands, with nothing tuned, on the words as they come."""
    layers = {
        "APPNP": partial(APPNP, alpha=0.1),
        "Ours": lambda n: ContextDiffusion(num_steps=n),
        "With teleport": lambda n: ContextDiffusion(num_steps=n, teleport=0.1),
    }
    common.header("Steps", *layers)
    for num_steps, seeds in ((10, 5), (256, 1)):
        scores = []
        for layer, seed in product(layers.values(), range(seeds)):
            torch.manual_seed(seed)
            model = QuickStart(data, layer(num_steps))
            scores.append(100 * train(model, data, (data.x, data.edge_index), epochs=50)[1])
        common.row(num_steps, *torch.tensor(scores).view(-1, seeds).mean(1).tolist())


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument(
        "--quick-start", action="store_true", help="try its network on Cora instead"
    )
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    datasets = {name: common.load_planetoid(args.data, name) for name in ("Cora", "CiteSeer")}
    if args.quick_start:
        sys.exit(quick_start(datasets["Cora"]))
    common.header("Test accuracy, %", *MODELS)
    for name, data in datasets.items():
        common.row(name, *compare(data, 0))
        common.row(f"{name}, 50% more edges at random", *compare(data, 0.5))
