"""Places for the nodes of a graph that has none."""

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, shortest_path

from pyg_ctxdiff.inspection.edges import Edges

_SMALL = 500  # From here on, networkx's spring layout takes seconds.
_PIVOTS, _STEPS, _SAMPLES = 24, 150, 6


def layout(graph: nx.Graph) -> np.ndarray:
    """`[N, 2]`, the same in every call. A large graph takes O(N + E) time.

    It starts from pivot MDS (Brandes and Pich, 2006). Then edges pull their ends together, and
    each node is pushed away from a few random ones, as in LargeVis (Tang et al., 2016).
    """
    if len(graph) < _SMALL:
        return np.reshape(list(nx.spring_layout(graph, weight=None, seed=0).values()), (-1, 2))
    ends, count, rng = Edges.of(graph).ends, len(graph), np.random.default_rng(0)
    matrix = sparse.csr_array((np.ones(ends.shape[1]), ends.astype(np.int32)), (count, count))
    matrix = (matrix + matrix.T).tocsr()
    _, component = connected_components(matrix, directed=False)
    members = np.split(component.argsort(kind="stable"), np.bincount(component).cumsum()[:-1])
    z = 0.02 * (
        rng.normal(size=count) + 1j * rng.normal(size=count)
    )  # A place is a complex number.
    for nodes in members:
        if len(nodes) > _PIVOTS:
            z[nodes] += 0.25 * len(nodes) ** 0.5 * _pivot_mds(matrix[nodes][:, nodes])
    z = _pack(_relax(z.astype(np.complex64), matrix, component, rng), members)
    return np.stack([z.real, z.imag], axis=1).astype(float)


def _relax(
    z: np.ndarray, matrix: sparse.csr_array, component: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    source, target = sparse.triu(matrix, 1).nonzero()
    signs, edges = (
        np.array([1, -1], np.float32).repeat(len(source)),
        np.tile(np.arange(len(source)), 2),
    )
    incidence = sparse.csr_array((signs, (np.r_[source, target], edges)), (len(z), len(source)))
    degree = np.diff(incidence.indptr).clip(min=1).astype(np.float32)
    order, sizes = component.argsort(kind="stable"), np.bincount(component)
    first, size = (sizes.cumsum() - sizes)[component], sizes[component]
    for rate in np.linspace(1, 0.02, _STEPS, dtype=np.float32):
        along = z[target] - z[source]
        away = z - z[order[first + (rng.random((_SAMPLES, len(z))) * size).astype(int)]]
        near = np.abs(away) ** 2
        pull = incidence @ (along / (1 + np.abs(along) ** 2) ** 0.5) / degree
        z += rate * (pull + (away / ((0.1 + near) * (1 + near))).mean(0))
    return z


def _pack(z: np.ndarray, members: list[np.ndarray]) -> np.ndarray:
    """Each component in a square whose area grows with its nodes, and the squares in rows."""
    members = sorted(members, key=len, reverse=True)
    width, left, top, height = max(len(members[0]), 0.8 * len(z)) ** 0.5, 0.0, 0.0, 0.0
    for nodes in members:
        side, xy = len(nodes) ** 0.5, np.stack([z[nodes].real, z[nodes].imag], axis=1)
        low, high = xy.min(0), xy.max(0)
        x, y = (xy - (low + high) / 2).T * (side - 0.7) / ((high - low).max() or 1)
        if left + side > width:
            left, top, height = 0.0, top + height, 0.0
        z[nodes] = x + 1j * y + complex(left + side / 2, -top - side / 2)
        left, height = left + side, max(height, side)
    return z


def _pivot_mds(matrix: sparse.csr_array) -> np.ndarray:
    """Places in the unit disc that keep the distances to a few nodes far from each other."""
    distances, nearest = [], np.full(matrix.shape[0], np.inf)
    for _ in range(_PIVOTS):
        distances.append(shortest_path(matrix, "D", unweighted=True, indices=nearest.argmax()))
        nearest = np.minimum(nearest, distances[-1])
    squares = np.square(distances)
    squares -= squares.mean(0)
    squares -= squares.mean(1, keepdims=True)
    x, y = np.linalg.eigh(squares @ squares.T)[1][:, :-3:-1].T @ squares
    return (x + 1j * y) / np.hypot(x, y).max()
