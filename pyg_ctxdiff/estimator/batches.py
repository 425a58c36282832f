"""A labelled reference set and an unlabelled query set that lie apart, as batches of cells do."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from pyg_ctxdiff.estimator.metrics import Metric
from pyg_ctxdiff.estimator.neighbors import search
from pyg_ctxdiff.estimator.points import as_dense, as_tensor
from pyg_ctxdiff.estimator.space import Space
from pyg_ctxdiff.estimator.tables.metric import TableMetric
from pyg_ctxdiff.exceptions import InputWarning, warn

FEWEST = 50  # Rows in each set. Fewer labels cannot show where their classes lie.
_SAMPLE_OF_QUERIES, _SAMPLE_OF_REFERENCES = 1000, 10_000


class Alignment(NamedTuple):
    """A metric, the rows, and the points that it makes of them.

    Attributes:
        shift: What was subtracted from the unlabelled rows first.
        apart: Whether those are a batch that still hardly touches the labelled rows.
    """

    metric: Metric | TableMetric
    rows: Any
    points: Any
    shift: np.ndarray | None = None
    apart: bool = False


def align(
    plain: Alignment,
    codes: np.ndarray,
    fit: Callable[..., Metric | TableMetric],
    device: Any,
) -> Alignment:
    """Remove the shift of the rows without a class in `codes`, if the data shows one.

    Some vector lays any cluster on some class, be it a new class or one that just lacks labels.
    So only several clusters show a batch, by lying to each other as the classes that they land on.
    """
    given = codes >= 0
    if min(given.sum(), (~given).sum()) < FEWEST:
        return plain
    if (mixed := _mixing(plain.points, given, device)) >= 0.5:
        return plain
    sample = _sample(given, _SAMPLE_OF_REFERENCES)
    amid = np.bincount(codes[sample], (~given[_nearest(plain.points, sample, device)]).mean(1))
    if (amid > 0.7 * np.bincount(codes[sample])).any():  # Such labels say where the rows belong.
        return plain

    X = as_dense(plain.rows)
    own = fit(X[given])  # A shift can make vectors look like a table.
    numbers, unit = own.in_one_unit(X, codes)
    reference, query = numbers[sample], numbers[_sample(~given, _SAMPLE_OF_QUERIES)]
    if (found := _shift(reference, codes[sample], query, device)) is None:
        return plain
    shift = (found * unit).astype(X.dtype)
    metric = fit(moved := X - shift * ~given[:, None], may_be_table=isinstance(own, TableMetric))
    after = _mixing(points := metric(moved), given, device)
    if after > min(0.7, 0.2 + 3 * mixed):  # Otherwise the labels just clump.
        return Alignment(metric, moved, points, shift)
    return plain._replace(apart=mixed < 0.1)


def bridges(space: Space, given: np.ndarray, device: Any) -> csr_array:
    """The affinities of the unlabelled points to the nearest labelled ones."""
    message = "The unlabelled rows lie apart from the labelled ones, and no one shift joins them"
    warn(f"{message}; each is tied to its nearest labelled rows", InputWarning)
    reference, query = np.flatnonzero(given), np.flatnonzero(~given)
    found = replace(space, points=space.points[reference]).neighbors(space.points[query], device)
    ties = found.affinities(space.scales).tocoo()
    return csr_array((ties.data, (query[ties.row], reference[ties.col])), (len(given),) * 2)


def _mixing(points: np.ndarray, given: np.ndarray, device: Any) -> float:
    """The smaller set's share of neighbours in the other set, over what chance would give."""
    other = ~given if given.mean() < 0.5 else given
    return (
        other[_nearest(points, _sample(~other, _SAMPLE_OF_QUERIES // 4), device)].mean()
        / other.mean()
    )


def _nearest(points: np.ndarray, rows: np.ndarray, device: Any) -> np.ndarray:
    found = search(as_tensor(points, device), as_tensor(points[rows], device), 11)
    return found.points.numpy()[:, 1:]


def _sample(mask: np.ndarray, most: int) -> np.ndarray:
    return np.flatnonzero(mask)[:: -(-mask.sum() // most)]


def _shift(
    reference: np.ndarray, codes: np.ndarray, query: np.ndarray, device: Any
) -> np.ndarray | None:
    """One after which the queries lie as the classes do, or None.

    Amid much noise all queries close in on the same few references. The classes' means have none.
    """
    classes = np.unique(codes)
    means = np.stack([reference[codes == code].mean(0) for code in classes])
    for anchors, known in ((reference, codes), (means, classes)):
        found, nearest = _closest_points(as_tensor(anchors, device), as_tensor(query, device))
        shift = found.cpu().numpy()
        if _repeats_the_spread(reference, codes, query, known[nearest]) or _lands_within_classes(
            reference, codes, query - shift, device
        ):
            return shift
    return None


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


def _repeats_the_spread(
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
    excess = (found.var(0).sum() - within) / between
    by_chance = within / between * (2 / len(query)) ** 0.5
    return bool(by_chance < 0.2 and abs(excess - 1) < 0.4)


def _lands_within_classes(
    reference: np.ndarray, codes: np.ndarray, query: np.ndarray, device: Any
) -> bool:
    """Whether the queries lie inside several classes, as closely as those classes' own rows do.

    That shows classes whose means do not differ, such as rings.
    """
    points = as_tensor(reference, device)
    own = search(points, points[:: -(-len(points) // _SAMPLE_OF_QUERIES)], 6)
    new = search(points, as_tensor(query, device), 5)
    usual, found = codes[own.points.numpy()[:, 1:]], codes[new.points.numpy()]
    purity = [(near == near[:, :1]).mean() for near in (usual, found)]
    close = new.sqdist.mean() < 1.5 * own.sqdist[:, 1:].mean()
    several = np.bincount(found[:, 0]).max() < 0.9 * len(found)
    return bool(close and several and purity[1] > max(purity[0] - 0.03, 0.9))
