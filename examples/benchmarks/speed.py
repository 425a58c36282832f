"""Time label propagation and exact neighbour search beside their peers."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from itertools import cycle
from pathlib import Path

import common
import faiss
import numpy as np
import peers
import torch
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

from pyg_ctxdiff.graph import knn_graph, prepare
from pyg_ctxdiff.models import ContextLabelPropagation
from pyg_ctxdiff.nn import AnisotropicLaplacian, KNNAffinity

FIRST_CALL = """
import time, torch
from pyg_ctxdiff import models, nn
x, y = torch.randn(3000, 32), torch.arange(3000)
start = time.perf_counter()
edge_index, weight = nn.KNNAffinity()(x)
models.ContextLabelPropagation()(y, edge_index, y < 3, weight)
print(time.perf_counter() - start)
"""


def race(task, ours, rivals, repeats):
    time = common.seconds(ours, repeats)
    for name, rival in rivals.items():
        other = common.seconds(rival, repeats)
        common.row(task, f"{1e3 * time:.1f}", name, f"{1e3 * other:.1f}", f"{other / time:.1f}×")


def propagation(folder):
    x, y = common.load(folder, "mnist_10k")
    graph, model = KNNAffinity()(x), ContextLabelPropagation()

    def over_draws(label):
        draws = cycle(common.draws(y, 1))
        return lambda: label(next(draws))

    ours = over_draws(lambda given: model.predict(y, graph[0], given, graph[1]))
    rivals = {"Poisson": peers.poisson(graph, y), "PoissonMBO": peers.poisson_mbo(graph, y)}
    race("Label MNIST 10k", ours, {name: over_draws(peer) for name, peer in rivals.items()}, 10)
    sizes = y.bincount()
    ours = over_draws(lambda given: model.predict(y, graph[0], given, graph[1], class_prior=sizes))
    race("The same, given the sizes", ours, {"PoissonMBO": over_draws(rivals["PoissonMBO"])}, 10)


def warm_start(folder):
    """One more label at random, on the prepared graph."""
    x, y = common.load(folder, "mnist_10k")
    edge_index, weight = KNNAffinity()(x)
    solve = partial(
        ContextLabelPropagation().solve, y, prepare(edge_index, len(x)), edge_weight=weight
    )
    common.header(
        "Labels a class",
        "Cold, ms",
        "Warm, ms",
        "Mean ratio",
        "Median ratio",
        "Same labels, %",
        "At least",
    )
    for per_class in (1, 5):
        cold, warm, same = [], [], []
        for given in common.draws(y, per_class):
            first, more = solve(given), torch.cat([given, torch.randint(len(y), (1,))])
            calls = partial(solve, more), partial(solve, more, init=first)
            cold.append(1e3 * common.seconds(calls[0], 3))
            warm.append(1e3 * common.seconds(calls[1], 3))
            same.append(100 * (calls[0]().labels == calls[1]().labels).double().mean().item())
        ratios = np.divide(warm, cold)
        common.row(
            per_class,
            np.mean(cold),
            np.mean(warm),
            ratios.mean(),
            np.median(ratios),
            np.mean(same),
            min(same),
            digits=2,
        )


def own_layer():
    """The layer of the guide, beside ours that does as much work."""
    guide = (Path(__file__).parents[2] / "docs" / "own-layers.md").read_text(encoding="utf-8")
    exec(guide.split("```python")[1].split("```")[0], names := {})
    edge_index, weight = KNNAffinity()(torch.randn(60_000, 4))
    inputs = torch.rand(60_000, 16), prepare(edge_index, 60_000), weight
    rival = {"AnisotropicLaplacian": partial(AnisotropicLaplacian(), *inputs)}
    race("The guide's layer", partial(names["NeighborMean"](), *inputs), rival, 50)


def search_images(folder):
    x = torch.cat([common.load(folder, name)[0] for name in ("mnist_10k", "fashion_mnist_10k")])
    rivals = {
        "faiss flat": lambda: faiss.knn(x.numpy(), x.numpy(), 11),
        "scikit-learn": lambda: NearestNeighbors(n_neighbors=10).fit(x.numpy()).kneighbors(),
    }
    race("Exact kNN, 20k × 784", lambda: knn_graph(x, 10), rivals, 3)


def search_space():
    x, workers = torch.rand(1_000_000, 3), torch.get_num_threads()

    def tuned():
        tree = KDTree(x.numpy(), leafsize=16, balanced_tree=False, compact_nodes=False)
        index = np.empty((len(x), 11), dtype=np.int64)
        index[tree.indices] = tree.query(tree.data[tree.indices], 11, workers=workers)[1]

    rivals = {
        "SciPy's k-d tree": lambda: KDTree(x.numpy()).query(x.numpy(), 11, workers=workers),
        "The tree, queried in leaf order": tuned,
    }
    race("Exact kNN, 1M × 3", lambda: knn_graph(x, 10), rivals, 3)


def search_ties():
    x = torch.randn(20_000, 32)
    kinds = {
        "Random": x,
        "Bits": (x > 0).float(),
        "Rare bits": (x > 1.5).float(),
        "Four one-hot codes": torch.eye(8)[torch.randint(8, (len(x), 4))].flatten(1),
        "100 distinct rows": x[torch.randint(100, (len(x),))],
        "Half of the rows 0": x * (x[:, :1] > 0),
        "Rare bits, times 0.3": 0.3 * (x > 1.5),
    }
    times = [common.seconds(partial(knn_graph, rows, 10), 9) for rows in kinds.values()]
    common.header("Exact kNN, 20k × 32", "ms", "Times random")
    for name, time in zip(kinds, times, strict=True):
        common.row(name, 1e3 * time, time / times[0])


def first_call():
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        for title in ("First call on a machine", "First call in a later process"):
            output = subprocess.check_output([sys.executable, "-c", FIRST_CALL], env=environment)
            print(f"{title}: {float(output):.1f} s")


if __name__ == "__main__":
    folder = common.parser(__doc__).parse_args().data
    torch.manual_seed(0)
    common.header("Task", "Ours, ms", "Peer", "Peer, ms", "Speed-up")
    propagation(folder)
    own_layer()
    search_images(folder)
    search_space()
    search_ties()
    warm_start(folder)
    print()
    first_call()
