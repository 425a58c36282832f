"""From opinions to probabilities, by how the opinions of held-out labels turned out."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_ctxdiff.models.labeling.opinion import Opinion

# The prior's means and deviations of the slope, the intercept and the log-odds of a wrong label.
_MEAN, _DEVIATION = np.array([1, 0, -2.7]), np.array([0.35, 0.5, 1.5])


class Calibration(NamedTuple):
    """A best class is right with the chance sigmoid(`slope` × log-odds + `intercept`).

    A given label is wrong with the chance `noise`, and then any of the `num_others` alike.
    """

    slope: float
    intercept: float
    noise: float
    num_others: int

    @staticmethod
    def fit(opinion: Opinion, labels: Tensor, num_classes: int, noisy: bool) -> "Calibration":
        """The most probable one, given held-out `labels` `[L, C]`."""
        from scipy.optimize import minimize
        from scipy.special import expit

        agree = labels.gather(1, opinion.best[:, None])[:, 0]
        parts = torch.stack([opinion.log_odds, agree, (labels * opinion.rivals).sum(1)])
        (log_odds, hit, miss), others = parts.cpu().double().numpy(), max(num_classes - 1, 1)

        def loss(values: np.ndarray) -> float:
            logit, noise = values[0] * log_odds + values[1], noisy * expit(values[2])
            right = expit(logit) * hit + expit(-logit) * miss
            likelihood = (1 - noise) * right + noise * (1 - right) / others
            return (((values - _MEAN) / _DEVIATION) ** 2).sum() / 2 - np.log(
                likelihood + 1e-30
            ).sum()

        bounds = (0.05, None), (None, None), (None, math.log(others))  # Labels beat chance.
        slope, intercept, noise = minimize(loss, _MEAN, bounds=bounds).x.tolist()
        return Calibration(slope, intercept, noisy * float(expit(noise)), others)

    def probabilities(self, opinion: Opinion) -> Tensor:
        """`[n, C]`, and zeros for a node without a class."""
        logit = (self.slope * opinion.log_odds + self.intercept)[:, None]
        best = logit.sigmoid().where(opinion.rivals.any(1, keepdim=True), 1)
        out = (opinion.rivals * logit.neg().sigmoid()).scatter_(
            1, opinion.best.clamp(min=0)[:, None], best
        )
        return out * (opinion.best >= 0)[:, None]

    def posterior(self, before: Tensor, labels: Tensor) -> Tensor:
        """The classes' probabilities after the `labels` were seen, by Bayes' rule."""
        likelihood = (1 - self.noise) * labels + self.noise * (1 - labels) / self.num_others
        joint = before * likelihood
        return joint / joint.sum(1, keepdim=True)
