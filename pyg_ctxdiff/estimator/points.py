"""From rows to points: repeated rows are one point, and some rows are none."""

from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array, issparse
from torch import Tensor

from pyg_ctxdiff._devices import is_limited


class Points(NamedTuple):
    """The distinct rows that count.

    Attributes:
        rows: A row of each `[n]`.
        of_row: Each row's point `[N]`, or −1.
        keys: The fingerprints of the distinct rows.
        of_key: The point of each of those, if some were merged.
    """

    rows: np.ndarray
    of_row: np.ndarray
    keys: np.ndarray
    of_key: np.ndarray | None = None

    def find(self, keys: np.ndarray, order: np.ndarray) -> np.ndarray:
        """The point of each fingerprint, or −1. `order` sorts those of the points."""
        place = look_up(keys, self.keys, order)
        return place if self.of_key is None else np.where(place < 0, -1, self.of_key[place])

    def extended(self, keys: np.ndarray, counted: np.ndarray) -> tuple["Points", np.ndarray]:
        """After more rows, with these fingerprints; and those of them that became points."""
        known = self.find(keys, self.keys.argsort())
        new, count = find_points(keys, counted & (known < 0)), len(self.rows)
        of_row = np.where(new.of_row < 0, known, count + new.of_row)
        numbers = count + np.arange(len(new.rows))
        points = Points(
            np.append(self.rows, len(self.of_row) + new.rows),
            np.append(self.of_row, of_row),
            np.append(self.keys, new.keys),
            None if self.of_key is None else np.append(self.of_key, numbers),
        )
        return points, new.rows

    def merged(self, group: np.ndarray) -> tuple["Points", np.ndarray]:
        """One point for each value in `group` `[n]`, in their order; and the old ones that stay."""
        _, first, new = np.unique(group, return_index=True, return_inverse=True)
        of_key = new if self.of_key is None else new[self.of_key]
        return Points(self.rows[first], np.append(new, -1)[self.of_row], self.keys, of_key), first


def find_points(keys: np.ndarray, counted: np.ndarray) -> Points:
    """Rows with equal `keys` are one point."""
    rows = np.flatnonzero(counted)
    first = rows[np.sort(np.unique(keys[rows], return_index=True)[1])]
    return Points(first, look_up(keys, keys[first], keys[first].argsort()), keys[first])


def look_up(keys: np.ndarray, known: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Each key's place among the distinct `known` ones, which `order` sorts, or −1."""
    if len(known) == 0:
        return np.full(len(keys), -1)
    place = order[np.searchsorted(known, keys, sorter=order).clip(max=len(known) - 1)]
    return np.where(known[place] == keys, place, -1)


def fingerprints(X: Any) -> np.ndarray:
    """128 bits for each row, which depend on its values alone: not on its dtype or format."""
    keys = []
    for row in range(X.shape[0]):
        if issparse(X):
            entries = slice(X.indptr[row], X.indptr[row + 1])
            columns, values = X.indices[entries], X.data[entries]
        else:
            values = X[row, columns := X[row].nonzero()[0]]
        content = columns.astype(np.int32).tobytes() + values.astype(np.float64).tobytes()
        keys.append(blake2b(content, digest_size=16).digest())
    return np.array(keys, dtype="S16")


def entries_per_row(X: Any) -> np.ndarray:
    return np.diff(X.indptr) if issparse(X) else np.count_nonzero(X, axis=1)


def magnitude(X: Any) -> float:
    values = X.data if issparse(X) else X
    return float(max(np.nanmax(values, initial=0), -np.nanmin(values, initial=0)))


def pool_labels(
    points: Points, codes: np.ndarray, weight: np.ndarray, num_classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's class weights `[n, C]`, and what its label counts for `[n]`.

    That is its rows' total weight over the median point's. Above 1 it grows only with the
    logarithm, so that a row with a thousand copies does not outvote the rest of its class.
    """
    given = (codes >= 0) & (points.of_row >= 0) & (weight > 0)
    shape = len(points.rows), num_classes
    table = csr_array((weight[given] / weight.max(), (points.of_row[given], codes[given])), shape)
    total = table.sum(1)
    if not total.any():
        return np.zeros(shape, np.float32), np.ones(len(total))
    table.data /= np.repeat(total, np.diff(table.indptr))
    relative = (total / np.median(total[total > 0])).clip(min=1e-6)
    return table.astype(np.float32).toarray(), np.where(
        relative > 1, 1 + np.log(relative), relative
    )


def as_dense(X: Any) -> np.ndarray:
    return X.toarray() if issparse(X) else X


def as_tensor(array: Any, device: str | torch.device) -> Tensor:
    """A dense or sparse array on the device."""
    if array.dtype == np.float64 and is_limited(torch.device(device)):
        array = array.astype(np.float32)
    if not issparse(array):
        return torch.as_tensor(np.require(array, requirements=["C", "W"]), device=device)
    entries = array.tocoo()
    index, values = (as_tensor(part, device) for part in (np.stack(entries.coords), entries.data))
    return torch.sparse_coo_tensor(
        index, values, array.shape, device=device, check_invariants=False
    ).coalesce()


def as_edges(affinities: csr_array, device: str | torch.device) -> tuple[Tensor, Tensor]:
    """Edges from the columns to the rows, and their weights."""
    edges = affinities.tocoo()
    edge_index = np.stack([edges.col, edges.row]).astype(np.int64)
    return as_tensor(edge_index, device), as_tensor(edges.data, device)
