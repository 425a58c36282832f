"""Cases whose answer is plain to see. Real data seldom have them, and users try them first."""

import networkx as nx
import numpy as np
from sklearn import datasets

from training import labels


def shapes(rng):
    """Classes with a gap between them: curves, rods, or balls of any size."""
    count, seed, kind = 3000, int(rng.integers(1 << 30)), rng.random()
    if kind < 0.2:
        return datasets.make_moons(count, noise=rng.uniform(0.02, 0.09), random_state=seed)
    y = rng.integers(rng.choice([2, 2, 2, 3, 4, 6]), size=count)
    along, noise = rng.random(count), rng.normal(size=(count, 2)) * rng.uniform(0.03, 0.13)
    if kind < 0.55:  # Rings, or the arms of a spiral.
        y, turn = y % 3, 2 * np.pi * along
        arms = (y.max() + 1) * (0.3 + along) * np.exp(1j * (turn + 2 * np.pi * y / (y.max() + 1)))
        z = (1 + y) * np.exp(1j * turn) if kind < 0.43 else 1.3 * arms
        return np.c_[z.real, z.imag] + noise, y
    if kind < 0.65:
        return (np.c_[along * rng.uniform(1, 8), y] + noise) @ np.linalg.qr(noise[:2])[0], y
    width = rng.choice([1, 2, 2, 3, 5, 10, 30, 128])
    centres = rng.normal(size=(y.max() + 1, width))
    nearest = np.sort(np.linalg.norm(centres - centres[:, None], axis=2))[:, 1].min()
    return centres[y] / nearest * rng.uniform(4.5, 12) + rng.normal(size=(count, width)), y


def graph(rng):
    """A path or a grid that is cut across, or edges that join only like or only unlike classes."""
    if rng.random() < 0.3:
        y = labels.draw_rows(np.arange(2000) % rng.choice([2, 2, 3, 5]), rng)[1][:800]
        edges = rng.integers(len(y), size=(2, int(len(y) * rng.uniform(4, 16))))
        kept = (y[edges[0]] == y[edges[1]]) == (rng.random() < 0.4)
        kept |= rng.random(len(kept)) < 0.1 * rng.random() ** 2
        return edges[:, kept], None, np.unique(y, return_inverse=True)[1]
    length, width = int(6 * 200 ** rng.random() ** 1.3), rng.choice([1, 1, 1, 3, 10])
    length = max(length // width, 6)
    edges = np.array(nx.convert_node_labels_to_integers(nx.grid_2d_graph(length, width)).edges).T
    cuts = np.unique(rng.integers(1, length, rng.choice([1, 1, 1, 2, 3])))
    y, weight = np.searchsorted(cuts, np.arange(length * width) // width, "right"), None
    if rng.random() < 0.35:
        weight = np.where(y[edges[0]] != y[edges[1]], 10 ** rng.uniform(-8, -1), 1)
        weight[rng.integers(len(weight), size=rng.integers(4))] *= 10 ** rng.uniform(0, 8)
    return edges, weight, y
