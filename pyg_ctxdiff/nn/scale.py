"""Measuring each graph's own scale, so that a kernel's width does not depend on the units."""

import torch
from torch import Tensor

from pyg_ctxdiff import ops
from pyg_ctxdiff._foreign import is_exported
from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.graph.derived import gathering
from pyg_ctxdiff.graph.halo import reduced
from pyg_ctxdiff.nn.numerics import safe_sqrt
from pyg_ctxdiff.ops.steps import CAP


class Scale:
    """Statistics of each graph of a batch, given at each of its nodes.

    Args:
        constant: Pass no gradient through them. An `Explainer` would take it for an influence of
            every edge on every node.
    """

    def __init__(self, graph: Graph, batch: Tensor | None, constant: bool) -> None:
        self._graph, self._constant, self._heads = graph, constant, None
        if batch is not None and graph.halo is None:  # A sharded graph is one graph.
            # One node gathers each graph's sums. That keeps all shapes fixed, for torch.compile.
            # ONNX cannot search, so there the graphs' numbers must be below the number of nodes.
            head = (
                batch
                if is_exported()
                else torch.searchsorted(batch.sort().values, batch.contiguous())
            )
            self._heads = gathering(head)

    def in_range(self, x: Tensor) -> Tensor:
        """`x` times a power of 2, after which sums of squares neither overflow nor vanish."""
        largest = x.detach().abs().max() if x.numel() else x.new_zeros(())
        largest = reduced(largest, self._graph.halo, "max")
        return x * 2 ** (16 - largest.log2().ceil()).clamp(-120, 120)

    def standardize(self, x: Tensor) -> Tensor:
        """Rows `[N, C]` less their mean, with a root mean square of 1."""
        x, ones = self.in_range(x), x.new_ones(x.size(0), 1)
        x = x - self._mean(x, ones)
        return x * _inverse_root(self._mean(x.square().mean(1, keepdim=True), ones))

    def per_typical_difference(self, sqdist: Tensor, robust: bool = False) -> tuple[Tensor, Tensor]:
        """One over the root of the mean of `sqdist` `[E]`, loops aside; and `sqdist` in that unit.

        The first broadcasts to `[N, 1]`. If `robust`, a few huge values count only up to a cap.
        """
        source, target = self._graph.edge_index
        counted, capped = (source != target).to(sqdist), sqdist
        if robust:  # A mean of fourth roots hardly sees the huge values.
            usual = self._over_edges(safe_sqrt(safe_sqrt(sqdist)), counted).square().square()
            capped = sqdist.minimum(CAP * self._on_edges(usual))
        unit = _inverse_root(self._over_edges(capped, counted))
        return unit, sqdist * self._on_edges(unit.square())

    def _over_edges(self, values: Tensor, counted: Tensor) -> Tensor:
        """Each graph's mean: one number, or `[N, 1]` if there are several graphs or processes."""
        if self._heads is None and self._graph.halo is None:
            return self._held(values).sum() / counted.sum().clamp(min=1)
        return self._mean(*(ops.edge_sum(t, self._graph)[:, None] for t in (values, counted)))

    def _on_edges(self, mean: Tensor) -> Tensor:
        return mean[:, 0].index_select(0, self._graph.edge_index[1]) if mean.dim() else mean

    def _held(self, values: Tensor) -> Tensor:
        return values.detach() if self._constant else values

    def _mean(self, total: Tensor, count: Tensor) -> Tensor:
        sums, halo = torch.cat([self._held(total), count], 1), self._graph.halo
        if self._heads is None:
            sums = reduced(sums[: None if halo is None else halo.num_own].sum(0), halo).expand_as(
                sums
            )
        else:
            sums = ops.neighbor_sum(sums, None, self._heads)[self._heads.edge_index[1]]
        return sums[:, :-1] / sums[:, -1:].clamp(min=1)


def _inverse_root(square: Tensor) -> Tensor:
    """Where nothing varies, any unit serves."""
    return square.where(square > torch.finfo(square.dtype).tiny ** 0.5, 1).rsqrt()
