"""The features of one graph, in the forms that the sources read. None of this needs a label."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_ctxdiff.models.label_propagation.nodes import Nodes
from pyg_ctxdiff.models.label_propagation.projection import Projection, principal_directions

_RANK, SMOOTH_RANK = 256, 128
_WHITENING = 0.4  # Each principal direction is divided by this power of its deviation.
_MOST_COLUMNS = 128  # Of more, no single one says much.
_PROBES = 256


class Views(NamedTuple):
    """Some rows in each form.

    Attributes:
        plain: Their principal components `[n, r]`, with a mean squared length of 1.
        even: Those partly whitened, and drawn towards length 1 `[n, r]`.
        smooth: The first of these, mixed with the neighbours' and drawn again `[n, s]`.
        columns: The columns themselves `[n, F]`, or none of them if they are many.
        key: A number that tells rows apart `[n]`. Its digits stand in for random numbers, which
            would depend on the order of the rows.
    """

    plain: Tensor
    even: Tensor
    smooth: Tensor
    columns: Tensor
    key: Tensor

    def of(self, rows: Tensor | slice) -> "Views":
        return Views(*(view[rows] for view in self))

    def chance(self, factor: float = 37) -> Tensor:
        """As good as uniform on [0, 1). Another `factor` gives another draw."""
        return self.key * factor % 1


class Lens(NamedTuple):
    """The map from rows to their views. It starts with the fields of a `Projection`.

    Attributes:
        gain: What turns each plain component into a whitened one `[r]`.
        softness: Rows well below this squared length keep their differences in length.
    """

    columns: Tensor
    scale: Tensor
    mean: Tensor
    basis: Tensor
    gain: Tensor
    softness: Tensor

    def __call__(self, x: Tensor, smoothed: Callable[[Tensor], Tensor]) -> tuple[Views, Tensor]:
        """The views of `x`, and its smoothed rows before they were drawn towards length 1."""
        projected = Projection(*self[:4])(x)
        plain, key = projected[:, :-1].contiguous(), projected[:, -1].clone()
        even = self.drawn(plain * self.gain)
        mixed = smoothed(even[:, :SMOOTH_RANK].contiguous())
        columns = plain[:, :0]
        if len(self.columns) <= _MOST_COLUMNS:
            columns = x.index_select(1, self.columns).to_dense() / self.scale - self.mean
        return Views(plain, even, self.drawn(mixed), columns, key), mixed

    def drawn(self, rows: Tensor) -> Tensor:
        """In many dimensions only a row's direction matters. In few, its length does too."""
        square = torch.linalg.vector_norm(rows, dim=1, keepdim=True).square_()
        return rows * ((1 + self.softness) / (square + self.softness)).sqrt_()


class Space(NamedTuple):
    """A view `[n, s]` in which to fit class means, and the sum of its rows' outer products."""

    rows: Tensor
    moment: Tensor


class Features(NamedTuple):
    """The features of one graph.

    Attributes:
        mixed: The smoothed rows, which a new row mixes with its own `[N, s]`.
        spaces: The first components of the even view, and the smooth view.
        probes: A sample of the rows, the same on every process.
        dimensions: The number of directions in which the rows really vary.
        width: The number of columns of `x`.
    """

    lens: Lens
    views: Views
    mixed: Tensor
    spaces: tuple[Space, Space]
    probes: Views
    dimensions: Tensor
    width: int

    @staticmethod
    def of(x: Tensor, nodes: Nodes, average: Callable[[Tensor], Tensor]) -> "Features | None":
        """None if nothing varies. `average` takes the mean over each node's neighbours."""
        if (principal := principal_directions(x, nodes, _RANK)) is None:
            return None
        projection, variance = principal
        share = variance / variance.sum()
        dimensions = share.square().sum().reciprocal()
        gain = share ** (-_WHITENING / 2) / (share ** (1 - _WHITENING)).sum().sqrt()
        for_key = torch.arange(1, len(projection.columns) + 1, device=share.device).sin()
        basis = torch.cat([projection.basis, for_key[:, None].to(share.dtype)], 1)
        lens = Lens(*projection[:3], basis / variance.sum().sqrt(), gain, 4 / dimensions)

        def smoothed(own: Tensor) -> Tensor:
            rows = own
            for _ in range(3):
                rows = average(rows).lerp_(own, 0.5)
            return rows

        views, mixed = lens(x, smoothed)
        even, smooth = (
            Space(rows, nodes.cross(rows, rows))
            for rows in (views.even[:, :SMOOTH_RANK], views.smooth)
        )
        every = torch.arange(len(x), device=share.device)
        probes = views.of(nodes.sample(every, views.chance(), _PROBES))
        probes = Views(*map(nodes.gather, probes))
        probes = probes.of(probes.chance().argsort(stable=True)[:_PROBES])
        return Features(lens, views, mixed, (even, smooth), probes, dimensions, x.size(1))
