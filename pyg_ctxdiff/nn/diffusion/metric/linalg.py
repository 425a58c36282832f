"""Decomposing many small matrices, in ways that suit a GPU too."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

# CUDA's batched eigensolver is reported to take a workspace of 270 kB a matrix, however small.
_MOST_MATRICES = 512


def eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """The rising eigenvalues `[n, k]` and the eigenvectors of symmetric matrices `[n, k, k]`."""
    values, vectors = zip(*map(torch.linalg.eigh, matrices.split(_MOST_MATRICES)), strict=True)
    return torch.cat(values), torch.cat(vectors)


def pseudo_inverse(matrices: Tensor, atol: float, rtol: float) -> Tensor:
    """Of symmetric matrices `[n, k, k]`. Eigenvalues within either tolerance count as 0."""
    parts = matrices.split(_MOST_MATRICES)
    return torch.cat([torch.linalg.pinv(p, atol=atol, rtol=rtol, hermitian=True) for p in parts])


def orthonormal(columns: Tensor) -> Tensor:
    """Q of the QR decomposition of `[n, F, k]`, which is orthonormal even where the rank is low.

    It applies Householder's reflections to all matrices together. On CUDA, torch's own QR makes a
    call for each matrix.
    """
    axes = torch.eye(*columns.shape[1:], dtype=columns.dtype, device=columns.device)
    mirrors, q = [], axes.expand_as(columns)
    for k in range(columns.size(2)):
        mirror = columns[..., k : k + 1].clone()
        mirror[:, :k] = 0
        mirror = normalize(mirror)
        mirrors.append(normalize(mirror + axes[:, k : k + 1].copysign(mirror[:, k : k + 1])))
        columns = _reflect(columns, mirrors[-1])
    for mirror in reversed(mirrors):
        q = _reflect(q, mirror)
    return q


def _reflect(columns: Tensor, mirror: Tensor) -> Tensor:
    return columns.addcmul(mirror, mirror.mT @ columns, value=-2)
