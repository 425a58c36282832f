"""Reducing dense or sparse features to their principal directions."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pyg_ctxdiff._devices import on_host_if_limited
from pyg_ctxdiff.models.label_propagation.nodes import Nodes

_WIDEST_COVARIANCE = 1024  # Wider features go through subspace iteration.
_SPARE_DIRECTIONS, _ITERATIONS = 16, 3
_MOST_COLUMNS = 1 << 15  # Of sparse features, the most frequent.


class Projection(NamedTuple):
    """x ↦ (x[:, columns] / scale − mean) basis. Sparse rows without an entry stay zero."""

    columns: Tensor
    scale: Tensor
    mean: Tensor
    basis: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        if x.is_sparse:
            rows = SparseRows.of(x, self.columns)
            out = (rows @ self.basis).div_(self.scale) - self.mean @ self.basis
            return out * (rows.ptr.diff() > 0)[:, None]
        x = x if len(self.columns) == x.size(1) else x[:, self.columns]
        return (x / self.scale).sub_(self.mean) @ self.basis


class SparseRows(NamedTuple):
    """A sparse matrix that multiplies dense ones on any device, in memory like its entries'."""

    ptr: Tensor
    column: Tensor
    value: Tensor
    width: int

    @staticmethod
    def of(x: Tensor, columns: Tensor) -> "SparseRows":
        """Some `columns`, in rising order, of a coalesced COO matrix."""
        row, column = x.indices()
        kept = torch.isin(column, columns)
        column = torch.searchsorted(columns, column[kept])
        return SparseRows(_starts(row[kept], len(x)), column, x.values()[kept], len(columns))

    def t(self) -> "SparseRows":
        column, order = self.column.sort(stable=True)
        row = torch.repeat_interleave(self.ptr.diff(), output_size=len(order))
        return SparseRows(
            _starts(column, self.width), row[order], self.value[order], len(self.ptr) - 1
        )

    def __matmul__(self, dense: Tensor) -> Tensor:
        options = {"mode": "sum", "per_sample_weights": self.value, "include_last_offset": True}
        return embedding_bag(self.column, dense.contiguous(), self.ptr, **options)  # type: ignore[arg-type]


def principal_directions(x: Tensor, nodes: Nodes, rank: int) -> tuple[Projection, Tensor] | None:
    """The projection on up to `rank` directions and their variances, or None if nothing varies."""
    columns = _shared_columns(x) if x.is_sparse else torch.arange(x.size(1), device=x.device)
    scale = nodes.largest(x.values() if x.is_sparse else x)
    if scale == 0 or len(columns) == 0:
        return None
    if x.is_sparse:
        rows = SparseRows.of(x / scale, columns)
        transposed = rows.t()
        mean = (transposed @ scale.new_ones(len(x), 1))[:, 0] / nodes.count

        def scatter(basis: Tensor) -> Tensor:
            return transposed @ (rows @ basis - mean @ basis)
    else:
        centred = x / scale
        mean = nodes.sum(centred) / nodes.count
        centred -= mean

        def scatter(basis: Tensor) -> Tensor:
            return nodes.cross(centred, centred @ basis)

    if not x.is_sparse and len(columns) <= _WIDEST_COVARIANCE:
        variance, basis = _eigen(nodes.cross(centred, centred))
    else:
        size = len(columns), min(rank + _SPARE_DIRECTIONS, len(columns), nodes.count)
        start = torch.randn(size, generator=torch.Generator().manual_seed(0), device="cpu")
        basis = start.to(mean.device, mean.dtype)
        for _ in range(_ITERATIONS):
            basis = _orthonormal(scatter(basis))
        variance, vectors = _eigen(basis.T @ scatter(basis))
        basis = basis @ vectors
    kept = min(int((nodes.agree(variance) > 1e-6 * variance[0]).sum()), rank)
    projection = Projection(columns, scale, mean, nodes.agree(basis[:, :kept].contiguous()))
    return (projection, variance[:kept] / nodes.count) if kept else None


def _shared_columns(x: Tensor) -> Tensor:
    """A column with a single entry relates no two rows."""
    columns, count = x.indices()[1].unique(return_counts=True)
    frequent = count.argsort(descending=True, stable=True)[:_MOST_COLUMNS]
    return columns[frequent[count[frequent] > 1]].sort().values


@on_host_if_limited
def _eigen(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The largest first."""
    values, vectors = torch.linalg.eigh(matrix.double())
    return values.flip(0).to(matrix.dtype), vectors.flip(1).to(matrix.dtype)


@on_host_if_limited
def _orthonormal(vectors: Tensor) -> Tensor:
    return torch.linalg.qr(vectors).Q


def _starts(index: Tensor, count: int) -> Tensor:
    return torch.searchsorted(index, torch.arange(count + 1, device=index.device))
