"""Given graphs. Each function returns edges `[2, E]`, weights or None, and classes."""

import networkx as nx
import numpy as np
from scipy.sparse import coo_array, csgraph

from training.labels import size


def blocks(y, rng):
    """Edges that favour their own class, no class, or other classes; often with hubs."""
    count, classes, kind = len(y), y.max() + 1, rng.random()
    liking = 1 + np.exp(rng.uniform(0.7, 3.3)) * (classes / 2) ** 0.8 * np.eye(classes)
    if kind < 0.1:
        liking = np.ones((classes, classes))
    elif kind < 0.2:
        liking = np.exp(rng.uniform(0.3, 1.5) * rng.normal(size=(classes, classes)))
        liking = (liking + liking.T) * (1 - rng.random() * np.eye(classes))
    activity = np.exp(rng.choice([0, 0, 0.5, 1]) * rng.normal(size=count))
    chance = liking[y][:, y] * activity * activity[:, None]
    if rng.random() < 0.45:  # Small communities inside the classes, with many triangles.
        group = y * count + rng.integers(1 + np.bincount(y)[y] // rng.integers(8, 60))
        same = group[:, None] == group
        chance *= 1 + same * rng.uniform(0.3, 3) / same.mean() / classes
    degree = min(2.5 * 12 ** rng.random() ** 1.3, count / 4 + 1)
    chance *= degree * count / chance.sum()
    edges = np.array(np.triu(rng.random(chance.shape) < chance, 1).nonzero())
    return edges, rng.lognormal(size=edges.shape[1]) if rng.random() < 0.15 else None, y


def regions(rng):
    """A path, ring, tree, grid or mesh, whose classes are regions, or are strewn over it."""
    count, seed = int(size(rng)) + 2, int(rng.integers(1 << 30))
    side = max(int(count ** rng.uniform(0.2, 0.5)), 2)
    graph = [
        lambda: nx.path_graph(count),
        lambda: nx.path_graph(min(count, int(rng.integers(4, 60)))),
        lambda: nx.watts_strogatz_graph(count, 4, 0.02, seed=seed),
        lambda: nx.barabasi_albert_graph(count, 1, seed=seed),
        lambda: nx.grid_2d_graph(side, count // side),
        lambda: nx.strong_product(nx.path_graph(side), nx.path_graph(count // side)),
        lambda: nx.random_geometric_graph(count, (3 / count) ** 0.5, seed=seed),
    ][rng.integers(7)]()
    count, edges = len(graph), np.array(nx.convert_node_labels_to_integers(graph).edges).T
    seeds = rng.permutation(count)[: rng.integers(2, 3 + min(count // 15, 6))]
    lengths = coo_array((rng.lognormal(size=edges.shape[1]), tuple(edges)), (count, count))
    distance = csgraph.dijkstra(lengths, directed=False, indices=seeds)
    y, weight = distance.argmin(0), None
    if rng.random() < 0.35:  # The borders lie on weak edges.
        weakness = np.where(y[edges[0]] != y[edges[1]], 10 ** rng.uniform(-6, -0.5), 1)
        weight = weakness * rng.lognormal(sigma=rng.random(), size=len(weakness))
    if count > 100 and rng.random() < 0.25:
        strewn = rng.random(count) < rng.uniform(0.1, 2)
        y[strewn] = rng.choice(len(seeds), strewn.sum(), p=rng.dirichlet(np.full(len(seeds), 2)))
    return edges, weight, y


def part_of(edges, y, rng):
    """Some nodes of a real graph, with their edges."""
    kept = rng.random(len(y)) < min(rng.uniform(0.6, 1.3), 2500 * rng.uniform(0.4, 1.2) / len(y))
    if y.max() > 2 and rng.random() < 0.5:
        kept &= np.isin(y, [-1, *rng.permutation(y.max() + 1)[: rng.integers(2, y.max() + 1)]])
    return (kept.cumsum() - 1)[edges[:, kept[edges].all(0)]], np.flatnonzero(kept)


def made_up_features(y, rng):
    """A few numbers or many, which tell of the class more or less, or not at all."""
    width = int(np.exp(rng.uniform(0, 5.5)))
    means = rng.normal(size=(y.max() + 1, width)) * (rng.random(width) < rng.uniform(0.3, 2))
    strength = rng.uniform(0.3, 3) / width**0.4 * (rng.random() < 0.65)
    return rng.normal(size=(len(y), width)) + strength * means[y]
