"""Features as evidence, on one graph: the steps of the guide's section of that name."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_ctxdiff import ops
from pyg_ctxdiff._devices import on_host_if_limited
from pyg_ctxdiff.models.label_propagation.class_model import (
    ClassModel,
    kernel,
    kernel_sum,
    softmax,
)
from pyg_ctxdiff.models.label_propagation.reduced import Reduced
from pyg_ctxdiff.models.label_propagation.settings import PropagationSettings
from pyg_ctxdiff.models.labels import Labels


class Evidence:
    """The features of a simple graph that has labels of several classes.

    Args:
        first: The flow's directions after its first solve, and zeros where no label reaches.
        prior: Known class proportions.
    """

    def __init__(
        self,
        reduced: Reduced,
        labels: Labels,
        first: Tensor,
        prior: Tensor | None,
        settings: PropagationSettings,
    ) -> None:
        self.reduced, self.labels, self.first, self.settings = reduced, labels, first, settings
        self.graph, self.nodes = reduced.graph, reduced.nodes
        self.counts, self.insist = (
            self.nodes.collect(labels.nodes, labels.rows).sum(0),
            prior is not None,
        )
        self.hint = self.nodes.count * normalize(
            self.counts + 0.5 if prior is None else prior, 1, 0
        )
        self.roughness, self.dimensions, self.echo = self._survey()

    def trust(self) -> float:
        """How much the features count: from 0 to 1."""
        settings = self.settings
        slack = self.dimensions / settings.dimensions_per_slack
        clean = _ramp(self.roughness - slack, settings.roughness_range)
        news = _ramp(self.echo, settings.echo_range) * _ramp(self.echo, settings.noise_range)
        return max(clean, news) * _ramp(self.dimensions, settings.dimensions_range)

    def needs_flow(self) -> bool:
        """Whether there are too many labels for kernel regression, which the flow then replaces."""
        return round(float(self.counts.sum())) > self.settings.most_anchors

    def informed(self) -> Tensor:
        """Whether a label reaches a node, or it or a neighbour has features: `[n, 1]`."""
        return (self.first.any(1) | self.reduced.present)[:, None]

    def fit(self, flow: Tensor | None, trust: float) -> tuple[Tensor, ClassModel]:
        """Scores `[n, C]` by the features, and the model that gives them to new rows too."""
        settings, reduced = self.settings, self.reduced
        z, second = normalize(reduced.smooth), reduced.smooth_moment
        anchors, coefficients, fixed = self._regress(z, flow)
        fixed += settings.flow_weight * max(self.roughness - 1, 0) * self.first

        p, _ = self._settle(settings.start_sharpness * self.first)
        for _ in range(settings.mean_steps):
            weight, offset, _ = self._discriminant(z, second, p)
            weight *= settings.mean_weight
            offset = settings.mean_weight * offset + settings.size_weight * self.nodes.sum(p).log()
            logits = torch.addmm(fixed, z, weight).add_(offset)
            p, shift = self._settle(logits)
        sharpness, vote_weight = settings.final_sharpness, settings.neighbor_weight
        for _ in range(settings.neighbor_steps):
            votes = reduced.average(p).mul_(vote_weight)
            p, shift = self._settle(votes.add_(logits).mul_(sharpness))

        state: dict[str, Any] = reduced.projection._asdict()
        state |= {"width": reduced.width, "classes": self.labels.classes}
        state |= {"num_classes": self.labels.num_classes, "smooth": reduced.smooth}
        state |= {"weight": sharpness * weight, "offset": sharpness * offset + shift}
        state |= {"anchors": anchors}
        state |= {"coefficients": sharpness * coefficients, "vote_weight": sharpness * vote_weight}
        state |= {"gamma": settings.kernel_gamma, "smoothing": settings.smoothing, "trust": trust}
        return p, ClassModel({name: _as_tensor(value, z) for name, value in state.items()})

    def _survey(self) -> tuple[float, float, float]:
        """How rough the class means' borders are beside the flow's, how many dimensions a class
        spans, and how far neighbours merely repeat a node's features."""
        reduced, own, reached = self.reduced, self.reduced.own, self.first.any(1)
        p = softmax(self.settings.start_sharpness * self.first)
        p[self.labels.nodes] = self.labels.rows
        weight, offset, within = self._discriminant(own, reduced.own_moment, p)
        within = within * reduced.damping * reduced.damping[:, None]
        dimensions = within.trace() ** 2 / within.square().sum().clamp(min=1e-30)

        def cut(scores: Tensor) -> Tensor:
            crossing = torch.ne(*scores.argmax(1)[self.graph.edge_index])
            return 1 + self.nodes.sum(ops.edge_sum(reduced.share * crossing, self.graph) * reached)

        roughness = cut(torch.addmm(offset, own, weight)) / cut(p)
        echo = self.nodes.sum(reduced.echo * reached) / self.nodes.sum(reached)
        return float(roughness), float(dimensions), float(echo)

    def _regress(self, z: Tensor, flow: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Kernel ridge regression: the labelled rows, their coefficients, and its values."""
        settings, labels, per_class = self.settings, self.labels, self.counts.mean()
        strength = settings.kernel_weight * per_class / (per_class + settings.kernel_labels)
        if self.needs_flow():
            assert flow is not None
            return z[:0].clone(), labels.rows[:0], strength / 2 * flow
        anchors, rows, weight = (
            self.nodes.collect(labels.nodes, values)
            for values in (z[labels.nodes], labels.rows, labels.weight)
        )
        gram = kernel(anchors, anchors, settings.kernel_gamma)
        gram.diagonal().add_(settings.kernel_ridge / weight)
        coefficients = strength * _solve(gram, rows - rows.mean(0))
        return anchors, coefficients, kernel_sum(z, anchors, settings.kernel_gamma, coefficients)

    def _discriminant(self, z: Tensor, second: Tensor, p: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The weights and offsets of scores near 1 at a class's mean, and the shared covariance."""
        total = self.nodes.cross(p, z)
        means = total / self.nodes.sum(p)[:, None]
        within = (second - total.T @ means) / self.nodes.count
        shrunk = within.clone()
        shrunk.diagonal().add_(self.settings.shrinkage * within.diagonal().mean() + 1e-5)
        centre = means.mean(0)  # Not the mean of the rows, which lies inside a large class.
        weight = _solve(shrunk, (means - centre).T)
        length = ((means - centre).T * weight).sum(0).clamp(min=1e-12).sqrt()
        weight = weight / (length * length.mean())
        return weight, -centre @ weight, within

    def _settle(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Probabilities, and the shift that took them towards the class sizes.

        A mere hint at those counts only as far as the scores already agree with it.
        """
        p, hint = softmax(logits), self.hint
        miss = ((self.nodes.sum(p) + 1) / (hint + 1)).log().abs().mean()
        belief = 1 if self.insist else 1 / (1 + (miss / self.settings.hint_tolerance) ** 4)
        factor = torch.ones_like(hint)
        for _ in range(20 if self.insist else 5):
            factor = (hint / self.nodes.cross(p, (p @ factor).reciprocal_())) ** belief
        p = softmax(logits + factor.log())
        p[self.labels.nodes] = self.labels.rows
        return p, factor.log()


@on_host_if_limited
def _solve(matrix: Tensor, right: Tensor) -> Tensor:
    factor, failed = torch.linalg.cholesky_ex(matrix)  # Rounding, as of TF32, can make it fail.
    return torch.linalg.solve(matrix, right) if failed else torch.cholesky_solve(right, factor)


def _ramp(value: float, ends: tuple[float, float]) -> float:
    return min(max((value - ends[0]) / (ends[1] - ends[0]), 0), 1)


def _as_tensor(value: Any, like: Tensor) -> Tensor:
    dtype = like.dtype if isinstance(value, float) else None
    return torch.as_tensor(value, dtype=dtype, device=like.device)
