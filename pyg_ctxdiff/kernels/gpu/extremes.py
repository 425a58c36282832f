"""Maxima and minima of floats that keep NaN, as torch's do. Triton's own drop it."""

import triton
import triton.language as tl


@triton.jit
def larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def smaller(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def largest_of_rows(values: tl.tensor) -> tl.tensor:
    """`tl.max` has no option for NaN, so a sum carries it."""
    return tl.max(values, 1) + tl.sum(tl.where(values == values, 0.0, values), 1)
