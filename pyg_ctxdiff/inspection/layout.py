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
    z = _start(matrix, rng).astype(np.complex64)  # A place is a complex number.
    source, target = sparse.triu(matrix, 1).nonzero()
    signs, edges = np.float32([[1], [-1]]).repeat(len(source), 1), np.tile(range(len(source)), 2)
    incidence = sparse.csr_array(
        (signs.ravel(), (np.r_[source, target], edges)), (count, len(source))
    )
    degree = np.diff(incidence.indptr).clip(min=1).astype(np.float32)
    for rate in np.linspace(1, 0.02, _STEPS, dtype=np.float32):
        along = z[target] - z[source]
        away = z - z[rng.integers(count, size=(_SAMPLES, count))]
        near = np.abs(away) ** 2
        pull = incidence @ (along / (1 + np.abs(along) ** 2) ** 0.5) / degree
        z += rate * (pull + (away / ((0.1 + near) * (1 + near))).mean(0))
    return np.stack([z.real, z.imag], axis=1).astype(float)


def _start(matrix: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Each component in a disc whose area grows with its nodes, and the discs in rows."""
    _, component = connected_components(matrix, directed=False)
    sizes, z = np.bincount(component), np.zeros(len(component), complex)
    members = np.split(component.argsort(kind="stable"), sizes.cumsum()[:-1])
    radii = 0.25 * np.sqrt(sizes)
    width, left, top, height = 2.6 * np.linalg.norm(radii), 0.0, 0.0, 0.0
    for part in np.argsort(-sizes, kind="stable"):
        nodes, side = members[part], 2.2 * radii[part]
        own = 0.02 * (rng.normal(size=len(nodes)) + 1j * rng.normal(size=len(nodes)))
        if len(nodes) > _PIVOTS:
            own += radii[part] * _pivot_mds(matrix[nodes][:, nodes])
        if left + side > width:
            left, top, height = 0.0, top + height, 0.0
        z[nodes] = own + complex(left + side / 2, -top - side / 2)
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
