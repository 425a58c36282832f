"""Labelling, converting and drawing networkx graphs, against networkx's and PyG's own functions."""

import multiprocessing
import warnings
from functools import partial

import common
import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import torch
from networkx.algorithms.node_classification import (
    harmonic_function,
    local_and_global_consistency,
)
from torch_geometric import utils
from torch_geometric.data import Data

from pyg_ctxdiff import inspection
from pyg_ctxdiff.exceptions import UnreachedWarning

# A peer gets its default, and the best of these on the very draws that are reported.
HARMONIC = [partial(harmonic_function, max_iter=steps) for steps in (30, 5, 10, 300)]
CONSISTENCY = [
    partial(local_and_global_consistency, alpha=alpha, max_iter=steps)
    for alpha, steps in ((0.99, 30), (0.99, 10), (0.99, 300), (0.9, 30), (0.5, 30))
]


def tasks(folder):
    cora = common.load_planetoid(folder, "Cora")
    yield "Cora", nx.Graph(inspection.to_networkx(cora, include=[])), cora.y
    karate = nx.karate_club_graph()
    yield (
        "Karate club",
        karate,
        torch.tensor([c == "Officer" for _, c in karate.nodes("club")]).long(),
    )
    for name, sizes in (("Equal blocks", [250] * 4), ("Unequal blocks", [100, 200, 300, 400])):
        blocks = nx.stochastic_block_model(sizes, 0.004 + 0.026 * np.eye(4), seed=0)
        yield name, blocks, torch.tensor([block for _, block in blocks.nodes("block")])


def ours(graph):
    return [-1 if c is None else c for c in inspection.label_nodes(graph, "label").values()]


def run(method, graph, y, given):
    graph = graph.copy()
    nx.set_node_attributes(
        graph, dict(zip(given.tolist(), y[given].tolist(), strict=True)), "label"
    )
    return method(graph)


def accuracy(folder):
    common.header("Error, %", "Harmonic", "Tuned", "Consistency", "Tuned", "label_nodes")
    for name, graph, y in tasks(folder):
        for per_class in (1, 5):
            draws = common.draws(y, per_class, 20)
            errors = [
                [common.mean_error(partial(run, method, graph, y), y, draws) for method in methods]
                for methods in (HARMONIC, CONSISTENCY, [ours])
            ]
            cells = [cell for found in errors for cell in (found[0], min(found))]
            common.row(f"{name}, {per_class}", *cells[:-1])


def random_data(num_edges, directed, weighted):
    generator, count = torch.manual_seed(0), num_edges // 10
    edges = torch.randint(count, (2, num_edges), generator=generator)
    weight = torch.rand(num_edges, generator=generator) if weighted else None
    edges, weight = (utils.coalesce if directed else utils.to_undirected)(edges, weight)
    return Data(edge_index=edges, edge_weight=weight, num_nodes=count)


def conversion():
    common.header("1M edges, s", "to_networkx", "PyG's", "from_networkx", "PyG's")
    for directed, weighted in ((True, False), (True, True), (False, False), (False, True)):
        data = random_data(10**6, directed, weighted)
        options = {
            "edge_attrs": ["edge_weight"] * weighted,
            "to_undirected": not directed and "upper",
        }
        exports = partial(inspection.to_networkx, data), partial(utils.to_networkx, data, **options)
        times = [common.seconds(call, 3) for call in exports]
        graph = inspection.to_networkx(data)
        times += [common.seconds(partial(m.from_networkx, graph), 1) for m in (inspection, utils)]
        common.row(f"{type(graph).__name__}{', weighted' * weighted}", *times, digits=2)
        del graph


def peaks(num_edges):
    data = random_data(num_edges, False, True)
    with common.PeakMemory() as export:
        graph = inspection.to_networkx(data)
    with common.PeakMemory() as load:
        inspection.from_networkx(graph)
    return export.gigabytes, load.gigabytes


def memory():
    sizes = (250_000, 500_000, 1_000_000, 2_000_000)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        columns = zip(*(pool.apply(peaks, (size,)) for size in sizes), strict=True)
    common.header("GB", *sizes, "Slope")
    for name, column in zip(("to_networkx", "from_networkx"), columns, strict=True):
        common.row(name, *column, common.slope(sizes, column), digits=2)


def drawing():
    graph = nx.planted_partition_graph(5, 1000, 0.008, 0.0004, seed=0)
    inspection.label_nodes(graph, {node: node // 1000 for node in range(0, 5000, 200)}, write=True)

    def draw(function):
        figure, ax = plt.subplots()
        function(graph, ax=ax)
        figure.canvas.draw()
        plt.close(figure)

    times = [common.seconds(partial(draw, f), 1) for f in (inspection.plot_graph, nx.draw)]
    common.header("5,000 nodes, s", "plot_graph", "nx.draw")
    common.row("Layout and drawing", *times, digits=2)


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("part", choices=["accuracy", "speed"])
    args = parser.parse_args()
    warnings.simplefilter("ignore", UnreachedWarning)
    if args.part == "accuracy":
        accuracy(args.data)
    else:
        conversion()
        memory()
        drawing()
