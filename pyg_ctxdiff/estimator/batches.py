"""A labelled reference set and an unlabelled query set that lie apart, as batches of cells do."""

import numpy as np
import torch
from torch import Tensor

from pyg_ctxdiff.estimator.neighbors import Neighbors, search

FEWEST = 50  # Rows in each set. Fewer labels cannot show where their classes lie.
_SAMPLE_OF_QUERIES, _SAMPLE_OF_REFERENCES = 1000, 10_000


def mixing(neighbors: Neighbors, given: np.ndarray) -> float:
    """The smaller set's share of neighbours in the other set, over what chance would give."""
    if min(given.sum(), (~given).sum()) < FEWEST:
        return 1.0
    other = ~given if given.mean() < 0.5 else given
    return other[neighbors.points.numpy()[~other, :10]].mean() / other.mean()


def find_shift(reference: Tensor, query: Tensor) -> Tensor:
    """The vector that the queries are off by, found by iterated closest points.

    It starts from no shift and from the difference of the means. The latter misleads where the
    sets have other shares of the classes, so it must end clearly better.
    """
    reference = reference[:: -(-len(reference) // _SAMPLE_OF_REFERENCES)]
    query = query[:: -(-len(query) // _SAMPLE_OF_QUERIES)]
    found = []
    for shift in (torch.zeros_like(query[0]), query.mean(0) - reference.mean(0)):
        for _ in range(20):
            nearest, before = search(reference, query - shift, 1), shift
            shift = (query - reference[nearest.points[:, 0].to(query.device)]).mean(0)
            if (shift - before).double().square().sum() <= 1e-4 * nearest.sqdist.mean():
                break
        found.append((shift, nearest.sqdist[:, 0]))
    (small, left), (large, other) = found
    gain = left - other
    return large if gain.mean() > 3 * gain.std() / len(gain) ** 0.5 else small
