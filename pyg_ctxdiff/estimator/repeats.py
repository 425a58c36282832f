"""What a label says about the other copies of its row."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import gammaln, softmax

from pyg_ctxdiff.estimator.points import Points
from pyg_ctxdiff.estimator.request import Request
from pyg_ctxdiff.models import PropagationResult

_DOUBTS = np.geomspace(0.003, 30, 25)[:, None]
_VAGUENESS = 1.5  # The deviation of the prior on the doubt's logarithm.


def with_own_labels(
    request: Request, result: PropagationResult, points: Points, out: np.ndarray
) -> None:
    """Give each row its own label, whatever its copies have, unless that was set aside."""
    kept = request.given & ((points.of_row < 0) | result.mask.cpu().numpy()[points.of_row])
    out[kept] = 0
    out[kept, request.codes[kept]] = 1


def scores_of_points(
    request: Request, result: PropagationResult, points: Points, graph: csr_array
) -> np.ndarray:
    """Those of the result, with the chances of one more copy at the points that have a label.

    Equal rows can differ in class, as they do among a few coarse columns. So a point's classes
    follow a Dirichlet distribution about its neighbours' mean, which counts as a number of labels:
    the doubt. That is fitted to how often labelled copies agree, and is 0 if no row repeats.
    """
    scores, believed = result.scores.cpu().numpy(), result.mask.cpu().numpy()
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
