"""The graph as the back ends see it."""

from typing import NamedTuple

from torch import Tensor


class Rows(NamedTuple):
    """Node i's neighbours are `col[ptr[i] : ptr[i + 1]]`, in rising order. All are int32.

    `edge` gives each entry's place in the caller's edge order, which is where its per-edge values
    are read and written.
    """

    ptr: Tensor
    col: Tensor
    edge: Tensor
