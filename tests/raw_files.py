"""Small data sets with planted classes, written as the raw files that PyG would download."""

import json
import pickle
from itertools import product

import networkx as nx
import numpy as np
from scipy.sparse import csr_matrix


def folder(*parts):
    path = parts[0].joinpath(*parts[1:])
    path.mkdir(parents=True, exist_ok=True)
    return path


def communities(num_nodes, num_classes, seed=0):
    """Words that hint at a node's class, and edges that mostly stay within it."""
    rng, y = np.random.default_rng(seed), np.arange(num_nodes) % num_classes
    own = np.arange(10 * num_classes) % num_classes == y[:, None]
    x = (rng.random(own.shape) < 0.1 + 0.2 * own).astype("f")
    chance = np.where(y == y[:, None], 8 * num_classes, 1) / num_nodes
    return x, y, np.argwhere(np.triu(rng.random(chance.shape) < chance, 1))


def planetoid(root, name):
    """The format fixes 500 validation nodes, between the training nodes and the test nodes."""
    raw, (x, y, edges) = folder(root, name, "raw"), communities(700, 4)
    parts = {"graph": nx.to_dict_of_lists(nx.Graph(edges.tolist()))}
    for prefix, rows in {"": slice(20), "all": slice(520), "t": slice(520, None)}.items():
        parts |= {f"{prefix}x": csr_matrix(x[rows]), f"{prefix}y": np.eye(4)[y[rows]]}
    for key, value in parts.items():
        (raw / f"ind.{name.lower()}.{key}").write_bytes(pickle.dumps(value))
    np.savetxt(raw / f"ind.{name.lower()}.test.index", np.arange(520, 700), fmt="%d")


def heterophilous(root, name, num_classes, num_nodes=300, degree=8):
    """Each node is joined to other classes' nodes, whose features say more than its own."""
    rng, y = np.random.default_rng(0), np.arange(num_nodes) % num_classes
    x = (rng.normal(size=(num_nodes, 6)) + 1.2 * np.eye(6)[y]).astype("f")
    unlike = y[:, None] == y ^ 1
    edges = np.argwhere(np.triu(unlike & (rng.random(unlike.shape) < degree / unlike.sum(1))))
    part = rng.integers(3, size=(10, num_nodes))
    masks = {f"{key}_masks": part == n for n, key in enumerate(["train", "val", "test"])}
    path = folder(root, name, "raw") / f"{name}.npz"
    np.savez(path, node_features=x, node_labels=y, edges=edges, **masks)


def amazon(root):
    """It has no split. Its last class has only two nodes."""
    x, y, edges = communities(330, 11)
    y[-2:] = 11
    arrays = {"labels": y}
    adjacency = csr_matrix((np.ones(len(edges)), edges.T), shape=(len(y), len(y)))
    for key, matrix in {"attr": csr_matrix(x), "adj": adjacency}.items():
        fields = "data", "indices", "indptr", "shape"
        arrays |= {f"{key}_{field}": getattr(matrix, field) for field in fields}
    np.savez(folder(root, "Photo", "raw") / "amazon_electronics_photo.npz", **arrays)


def polblogs(root):
    """It has neither a split nor features."""
    raw, (_, y, edges) = folder(root, "raw"), communities(200, 2)
    np.savetxt(raw / "adjacency.tsv", [*edges, *edges[:, ::-1]], fmt="%d", delimiter="\t")
    np.savetxt(raw / "labels.tsv", y, fmt="%d")


def tu(root, name, node_labels):
    """Rings, stars and wheels of 6 to 10 nodes. A node's label says whether it is a hub or leaf."""
    kinds = nx.cycle_graph, nx.star_graph, nx.wheel_graph
    graphs = [kinds[number % 3](6 + number % 5) for number in range(90)]
    union = nx.disjoint_union_all(graphs).to_directed()
    files = {
        "A": np.array(union.edges) + 1,
        "graph_indicator": np.repeat(np.arange(90) + 1, [len(graph) for graph in graphs]),
        "graph_labels": np.arange(90) % 3 - 1,
    }
    if node_labels:
        files["node_labels"] = [min(degree, 4) for _, degree in union.out_degree]
    raw = folder(root, name, "raw")
    for key, values in files.items():
        np.savetxt(raw / f"{name}_{key}.txt", values, fmt="%d", delimiter=", ")


def ppi(root):
    """Three graphs a split. The two tags are the two bits of a node's community."""
    raw, graphs = folder(root, "raw"), [communities(200, 4, seed) for seed in range(3)]
    x, y = (np.concatenate([graph[part] for graph in graphs]) for part in (0, 1))
    edges = np.concatenate([graph[2] + 200 * number for number, graph in enumerate(graphs)])
    nodes = [{"id": node} for node in range(len(y))]
    links = [{"source": u, "target": v} for u, v in edges.tolist()]
    graph = {"directed": False, "multigraph": False, "graph": {}, "nodes": nodes, "links": links}
    for split in ("train", "valid", "test"):
        (raw / f"{split}_graph.json").write_text(json.dumps(graph))
        np.save(raw / f"{split}_feats.npy", x)
        np.save(raw / f"{split}_labels.npy", np.column_stack([y % 2, y // 2]))
        np.save(raw / f"{split}_graph_id.npy", np.arange(len(y)) // 200 + 21)


def meshes(root, classes):
    """Octahedra, which each class stretches along other axes."""
    rng, corners = np.random.default_rng(0), np.vstack([np.eye(3), -np.eye(3)])
    faces = [f"3 {a} {b} {c}" for a, b, c in product((0, 3), (1, 4), (2, 5))]
    stretches = list(product((1, 5, 0.2), repeat=3))[1:]
    for (kind, name), split, number in product(enumerate(classes), ("train", "test"), range(3)):
        pos = corners * stretches[kind] * rng.uniform(0.95, 1.05, 3)
        lines = ["OFF", "6 8 0", *(" ".join(map(str, point)) for point in pos), *faces, ""]
        (folder(root, "raw", name, split) / f"{name}_{number}.off").write_text("\n".join(lines))
