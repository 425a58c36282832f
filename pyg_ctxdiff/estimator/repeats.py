"""What a label says about the other copies of its row."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import gammaln, softmax

from pyg_ctxdiff.estimator.points import Points
from pyg_ctxdiff.estimator.solver import Request

_DOUBTS = np.geomspace(0.003, 30, 25)[:, None]
_VAGUENESS = 1.5  # The deviation of the prior on the doubt's logarithm.


def of_further_copies(
    scores: np.ndarray, believed: np.ndarray, points: Points, request: Request, graph: csr_array
) -> np.ndarray:
    """The points' `scores`, with the chances of one more copy at those whose label is `believed`.

    Equal rows can differ in class, as they do among a few coarse columns. So a point's classes
    follow a Dirichlet distribution about its neighbours' mean, which counts as a number of labels:
    the doubt. That is fitted to how often labelled copies agree, and is 0 if no row repeats.
    """
    counted = (points.of_row >= 0) & (request.weight > 0)
    copies = request.weight / min(request.weight[counted].max(), 1)
    if (repeated := 1 - len(scores) / copies[counted].clip(min=1).sum()) <= 0:
        return scores
    given, nodes = request.given & counted, np.flatnonzero(believed)
    ends = points.of_row[given], request.codes[given]
    counts = csr_array((copies[given], ends), scores.shape)[nodes].toarray()
    around = graph[nodes] @ scores.astype(float)
    around += 0.1 * around.sum(1, keepdims=True) / scores.shape[1] + 1e-30
    around /= around.sum(1, keepdims=True)

    total, seen = counts.sum(1), counts.nonzero()
    fits = (gammaln(_DOUBTS * around[seen] + counts[seen]) - gammaln(_DOUBTS * around[seen])).sum(1)
    fits -= (gammaln(_DOUBTS + total) - gammaln(_DOUBTS)).sum(1)
    logs = np.log(_DOUBTS[:, 0])
    doubt = np.exp(softmax(fits - np.square((logs - np.log(repeated)) / _VAGUENESS) / 2) @ logs)
    scores = scores.copy()
    scores[nodes] = (counts + doubt * around) / (total[:, None] + doubt)
    return scores
