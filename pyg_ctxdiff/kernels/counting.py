"""A histogram of known size, for which the host need not wait."""

from torch import Tensor

from pyg_ctxdiff.kernels.dispatch import on_cpu


def add_counts_(counts: Tensor, bins: Tensor, weight: Tensor) -> Tensor:
    """Add the integer `weight` `[]` to `counts[bin]`, for each of the `bins`."""
    if on_cpu(bins):
        return counts.addcmul_(bins.flatten().bincount(minlength=len(counts)), weight)
    return counts.index_add_(0, bins.flatten(), weight.expand(bins.numel()))
