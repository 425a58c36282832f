"""Input that is valid in form, but that the data shows to mean something else."""

import numpy as np
from scipy.sparse import csgraph, csr_array

from pyg_ctxdiff.exceptions import InputWarning, warn

_FEWEST = 30  # Rows of a class that is taken for a marker.
_ROWS, _ENTRIES = 64, 12  # The sample of a matrix.


def check_marker_is_no_class(graph: csr_array, codes: np.ndarray, classes: np.ndarray) -> None:
    """Refuse a class that is strewn among the others as unlabelled rows would be.

    `codes` are the points' classes, or -1. It applies only if every point has one.
    """
    if len(classes) < 3 or (codes < 0).any() or graph.nnz == 0:
        return
    edges, sizes = graph.tocoo(), np.bincount(codes, minlength=len(classes))
    own = np.bincount(codes[edges.row], codes[edges.row] == codes[edges.col], len(classes))
    # A marker's rows are each other's neighbours no more often than chance has it.
    share, degree = sizes / len(codes), np.bincount(codes[edges.row], minlength=len(classes))
    strewn = (own / degree.clip(min=1) - share < 0.2 * (1 - share)) & (share > 0.15)
    marker = (sizes * strewn).argmax()
    rest = codes != marker
    if not strewn[marker] or sizes[marker] < _FEWEST or not rest.any():
        return
    # Without that class, do the others lie apart? Each point goes to the nearest of their rows.
    counts = np.bincount(codes[rest])
    _, _, nearest = csgraph.dijkstra(
        graph, indices=rest.nonzero()[0], unweighted=True, min_only=True, return_predecessors=True
    )
    a, b = nearest[edges.row], nearest[edges.col]
    same = (codes[a[a != b]] == codes[b[a != b]]).mean() if (a != b).any() else 1
    chance = (counts * (counts - 1)).sum() / max(rest.sum() * (rest.sum() - 1), 1)
    message = (
        f"The class {classes.tolist()[marker]!r} is strewn evenly among the "
        "other classes, as unlabelled rows are. Mark those with -1, None or NaN. "
        "cross_val_predict and VotingClassifier encode such a marker as a class, so use "
        "LabeledKFold or call fit yourself. If it is a class, give the sizes as 'class_prior'"
    )
    few, apart = rest.sum() < 3 * (len(classes) - 1), _beyond_chance(same, chance)
    if share[marker] > 0.5 and not few and apart > 0.3:
        raise ValueError(message)
    if few or apart > 0.6:  # The others may just be rare, or this one may hold what fits nowhere.
        warn(message, InputWarning)


def check_are_affinities(matrix: csr_array) -> None:
    """Refuse distances, which show in that the larger entries of a row join less alike rows."""
    size, counts = matrix.shape[0], np.diff(matrix.indptr)
    if matrix.diagonal().max() > 0.01 * matrix.max():  # Nothing is far from itself.
        return
    rows, trends = np.flatnonzero(counts >= 3), []
    for row in rows[:: max(len(rows) // _ROWS, 1)]:
        entries = np.arange(matrix.indptr[row], matrix.indptr[row + 1])
        entries = entries[:: -(-len(entries) // _ENTRIES)]
        columns, values = matrix.indices[entries], matrix.data[entries] / matrix.max()
        sample = matrix[np.append(row, columns)]
        used = np.setdiff1d(sample.indices, row)
        sample = sample[:, used].toarray() / matrix.max()
        if np.ptp(values) > 1e-6 and len(used) > 3:
            sample -= sample.sum(1, keepdims=True) / size
            trends.append(_cosine(_centred(_cosine(sample[1:], sample[0])), _centred(values)))
    if len(trends) >= 10 and np.mean(trends) < -max(0.25, 4 * np.std(trends) / len(trends) ** 0.5):
        raise ValueError(
            "'X' looks like distances: its diagonal is 0, and larger entries join less alike rows. "
            "affinity='precomputed' needs larger to mean more alike, as in "
            "exp(-(X / X.mean())**2). If it does, set the diagonal to the largest entry"
        )


def _beyond_chance(share: float, chance: float) -> float:
    return (share - chance) / max(1 - chance, 1e-9)


def _centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean()


def _cosine(rows: np.ndarray, other: np.ndarray) -> np.ndarray:
    return rows @ other / (np.linalg.norm(rows, axis=-1) * np.linalg.norm(other) + 1e-30)
