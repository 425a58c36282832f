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


def find_shift(X: Tensor, codes: np.ndarray, neighbors: Neighbors) -> np.ndarray | None:
    """The vector that the unlabelled rows are off by, or None if the data shows no such batch.

    Some vector lays any cluster on some class, be it a new class or one that just lacks labels.
    So only several clusters show a batch, by lying to each other as the classes that they land on.
    """
    given, unlabelled = np.flatnonzero(codes >= 0), np.flatnonzero(codes < 0)
    # Labels amid the unlabelled rows say where those belong already.
    amid = np.bincount(codes[given], (codes[neighbors.points.numpy()[given, :10]] < 0).mean(1))
    if (amid > 0.7 * np.bincount(codes[given])).any():
        return None
    sample = given[:: -(-len(given) // _SAMPLE_OF_REFERENCES)]
    reference, query = X[sample], X[unlabelled[:: -(-len(unlabelled) // _SAMPLE_OF_QUERIES)]]
    shift, nearest = _closest_points(reference, query)
    known = codes[sample]
    shown = _repeats_the_classes(
        reference.cpu().numpy(), known, query.cpu().numpy(), known[nearest]
    )
    return shift.cpu().numpy() if shown else None


def _closest_points(reference: Tensor, query: Tensor) -> tuple[Tensor, np.ndarray]:
    """The shift by iterated closest points, and each query's nearest reference after it.

    It starts from no shift and from the difference of the means. The latter misleads where the
    sets have other shares of the classes, so it must end clearly better.
    """
    found = []
    for shift in (torch.zeros_like(query[0]), query.mean(0) - reference.mean(0)):
        for _ in range(20):
            nearest, before = search(reference, query - shift, 1), shift
            shift = (query - reference[nearest.points[:, 0].to(query.device)]).mean(0)
            if (shift - before).double().square().sum() <= 1e-4 * nearest.sqdist.mean():
                break
        found.append((shift, nearest))
    gain = found[0][1].sqdist - found[1][1].sqdist
    shift, nearest = found[int(gain.mean() > 3 * gain.std() / len(gain) ** 0.5)]
    return shift, nearest.points[:, 0].numpy()


def _repeats_the_classes(
    reference: np.ndarray, codes: np.ndarray, query: np.ndarray, landed: np.ndarray
) -> bool:
    """Whether the queries spread, along the lines between their classes, as those classes do."""
    classes, index = np.unique(landed, return_inverse=True)
    members = [reference[codes == code].astype(float) for code in classes]
    means, shares = np.stack([rows.mean(0) for rows in members]), np.bincount(index) / len(index)
    offsets = means - shares @ means
    if len(classes) < 2 or not offsets.any():
        return False
    # These columns weigh each direction by how far the classes lie apart along it.
    axes = offsets.T * np.sqrt(shares) / np.abs(offsets).max()
    between = shares @ np.square(offsets @ axes).sum(1)
    within = shares @ [(rows @ axes).var(0).sum() for rows in members]
    found = (query - query.mean(0)) @ axes
    slope = (found * (offsets @ axes)[index]).sum(1).mean() / between
    excess = (found.var(0).sum() - within) / between
    return bool(between > within / 2 and 0.75 < slope < 1.33 and excess > 0.6)
