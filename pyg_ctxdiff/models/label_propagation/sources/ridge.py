"""Ridge regression of the labels, whose value without a row's own label has a closed form."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_ctxdiff._devices import on_host_if_limited
from pyg_ctxdiff.models.label_propagation.sources.base import Rows, Sample, cholesky

_JITTER = 1e-3  # It bounds the coefficients of anchors that nearly coincide.


class Ridge(NamedTuple):
    """Scores are inputs `[n, m]` times `coefficients`, and have about length 2 on typical rows.

    Attributes:
        mean: That of the labels `[C]`, which is taken from them.
        leverage: How much of each sampled label comes back in its own fitted value `[L]`.
        own_share: The same, less what that label takes away by being part of the `mean` `[L]`.
        gain: The factor that brings the scores to their length.
    """

    coefficients: Tensor
    mean: Tensor
    leverage: Tensor
    own_share: Tensor
    gain: Tensor

    @staticmethod
    def fit(
        inputs: Tensor, probes: Tensor, sample: Sample, penalty: float, gram: Tensor | None = None
    ) -> "Ridge":
        """If the inputs are a kernel's values at some anchors, `gram` is that of the anchors.

        With every label as an anchor, this is kernel ridge regression. With fewer, it is the
        subset of regressors (Rasmussen and Williams, 2006, section 8.3.1).
        """
        weight, total = sample.weight, sample.weight.sum()
        mean, root = weight @ sample.labels / total, weight.sqrt()[:, None]
        targets = pad(sample.labels - mean, (0, 1), value=1)
        both, leverage = _regress(inputs * root, targets * root, penalty, gram)
        coefficients, leverage = both[:, :-1].contiguous(), leverage.clamp(max=0.999)
        of_mean = (inputs @ both[:, -1] - leverage) * weight / (total - weight).clamp(min=1e-6)
        length = torch.linalg.vector_norm(probes @ coefficients, dim=1).mean()
        return Ridge(coefficients, mean, leverage, leverage - of_mean, 2 / length.clamp(min=1e-3))

    def __call__(self, inputs: Tensor, rows: Rows) -> Tensor:
        sampled = (rows.place >= 0)[:, None]
        leverage, share = (v[rows.place, None] * sampled for v in (self.leverage, self.own_share))
        values = (inputs @ self.coefficients).addcmul_(self.mean - rows.labels, share)
        return values.mul_(self.gain / (1 - leverage)).clamp_(-6, 6)


@on_host_if_limited
def _regress(
    inputs: Tensor, targets: Tensor, penalty: float, gram: Tensor | None
) -> tuple[Tensor, Tensor]:
    divide = torch.linalg.solve_triangular
    if gram is not None:
        basis = cholesky(gram.diagonal_scatter(gram.diagonal() + _JITTER)).T
        inputs = divide(basis, inputs, upper=True, left=False)
    moment = inputs.T @ inputs
    factor = cholesky(moment.diagonal_scatter(moment.diagonal() + penalty)).T
    inputs = divide(factor, inputs, upper=True, left=False)
    coefficients = divide(factor, inputs.T @ targets, upper=True)
    if gram is not None:
        coefficients = divide(basis, coefficients, upper=True)
    return coefficients, torch.linalg.vector_norm(inputs, dim=1).square_()
