"""Cases at the edge of the usual ones. Each comes with the rule that picks its labelled rows."""

import networkx as nx
import numpy as np
from scipy.sparse import coo_array, csgraph

from training import clear, labels


def so_many_each(count):
    def pick(y, rng):
        members = (rng.permutation(np.flatnonzero(y == c)) for c in range(y.max() + 1))
        return np.concatenate([rows[: max(min(count, len(rows) // 2), 1)] for rows in members])

    return pick


def a_share(share):
    def pick(y, rng):
        return np.union1d(so_many_each(1)(y, rng), np.flatnonzero(rng.random(len(y)) < share))

    return pick


def clumped(rng):
    """Each class has its labels in one spot."""
    X, y = clear.shapes(rng)
    rows, y = labels.draw_rows(y, rng)
    X, count = X[rows], 3 * 25 ** rng.random()

    def pick(y, rng):
        chosen = []
        for c in range(y.max() + 1):
            rows = np.flatnonzero(y == c)
            distance = np.linalg.norm(X[rows] - X[rng.choice(rows)], axis=1)
            size = min(count * rng.uniform(0.7, 1.3), len(rows) / 5)
            chosen += [*rows[distance.argsort()[: int(size) + 1]]]
        return np.array(chosen)

    return X, y, pick, 0


def wide_clusters(rng):
    """Gaussian classes in many dimensions: of one size, or with rare ones."""
    count, width = rng.choice([2, 2, 3, 4, 8]), rng.choice([20, 60, 100, 128, 200])
    sizes = np.full(count, int(300 * 6 ** rng.random() / count))
    if rng.random() < 0.5:
        sizes[0], sizes[1:] = sizes.sum(), 10 * 6 ** rng.random(count - 1)
    y = rng.permutation(np.repeat(np.arange(count), sizes))
    X = rng.normal(size=(len(y), width)) + 2.5 * 3.5 ** rng.random() * np.eye(width)[y]
    pick = so_many_each(rng.choice([1, 3, 5, 8, 15])) if rng.random() < 0.8 else a_share(0.1)
    return X, y, pick, min(len(y) // 6, 100)


def tiny(rng):
    """A handful of rows, each of the class of its nearest label; and then many new ones."""
    size, count = int(3 * 10 ** rng.random()), rng.choice([2, 2, 2, 3])
    X = rng.normal(size=(size + 40, rng.choice([1, 1, 2, 3])))
    X[rng.integers(size)] *= rng.choice([1, 1, 1, 10])
    known = np.arange(rng.integers(count, min(size, count + 3) + 1))
    y = np.linalg.norm(X[:, None] - X[known], axis=2).argmin(1) % count
    return X, y, lambda y, rng: known, 40


def pieces(rng):
    """Paths and small graphs side by side, whose nodes are of the class of their nearest label."""
    parts, known = [], []
    for _ in range(rng.choice([1, 1, 2, 3, 6])):
        size, first = int(3 * 60 ** rng.random() ** 2), sum(map(len, parts))
        ends = [0, size - 1] if rng.random() < 0.6 else rng.permutation(size)[: rng.integers(1, 5)]
        shapes = [nx.path_graph(size)] * 4 + [nx.cycle_graph(size), nx.full_rary_tree(2, size)]
        parts.append(shapes[rng.integers(6)])
        known += [first + end for end in ends]
    graph, known = nx.disjoint_union_all(parts), np.array(known)
    edges, weight, mode = np.array(graph.edges).T, None, rng.random()
    lengths = rng.lognormal(sigma=0.2, size=edges.shape[1])
    if mode < 0.45:  # A border may lie anywhere. A weak edge shows it, or the sizes may.
        border = rng.random(len(lengths)) < 1.5 * len(parts) / len(lengths)
        lengths[border] *= 1e4
        if mode < 0.3:
            weight = np.where(border, 10 ** rng.uniform(-20, -2), 1)
            strong = rng.integers(len(weight), size=rng.integers(5))
            weight[strong[~border[strong]]] = 10 ** rng.uniform(0, 13)
    matrix = coo_array((lengths, tuple(edges)), (len(graph),) * 2)
    nearest = csgraph.dijkstra(matrix, directed=False, indices=known).argmin(0)
    y = rng.permutation(np.arange(len(known)) % rng.choice([2, 2, 3]))[nearest]
    return edges, weight, y, lambda y, rng: known, 0.9 if 0.3 <= mode < 0.45 else 0.05


def idle_edges(rng):
    """Many labels, on a grid or a random graph that says nothing of them."""
    side, seed = int(15 * 4 ** rng.random()), int(rng.integers(1 << 30))
    graph = [
        lambda: nx.grid_2d_graph(side, side),
        lambda: nx.strong_product(nx.path_graph(side), nx.path_graph(side)),
        lambda: nx.gnm_random_graph(side**2, int(side**2 * rng.uniform(2, 10)), seed=seed),
        lambda: nx.powerlaw_cluster_graph(side**2, int(rng.integers(2, 8)), 0.5, seed=seed),
    ][rng.integers(4)]()
    shares = rng.dirichlet(np.ones(rng.choice([2, 2, 2, 3, 5]))) + 0.05
    y = rng.choice(len(shares), len(graph), p=shares / shares.sum())
    edges = np.array(nx.convert_node_labels_to_integers(graph).edges).T
    return edges, None, y, a_share(0.03 * 22 ** rng.random() ** 0.6), 0.05
