from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_ctxdiff._checks import check_count, check_edge_values, check_positive, require_range
from pyg_ctxdiff._devices import rounds_products
from pyg_ctxdiff._features import check_points
from pyg_ctxdiff._waits import one_wait
from pyg_ctxdiff.exceptions import InputWarning, warn
from pyg_ctxdiff.graph.adjacency import Adjacency, Graph, edge_weights, prepare_for, require_simple
from pyg_ctxdiff.graph.derived import neighbor_lists
from pyg_ctxdiff.nn.base import FusedMessagePassing
from pyg_ctxdiff.nn.diffusion.metric.fit import fit_metrics
from pyg_ctxdiff.nn.diffusion.metric.tangent import Patches, tangent_patches

_LIGHTEST = 1e-8  # q^C may reach 1 / w, and one such edge would swamp its node's loss.


class MetricFit(NamedTuple):
    """What `ConsistentDiffusivity.fit` returns.

    Attributes:
        frames: Each node's orthonormal tangent frame U `[N, F, dim]`.
        metrics: Its positive-definite metric Q in that frame `[N, dim, dim]`.
        diffusivity: The restored, symmetric diffusivities `[E]`.
    """

    frames: Tensor
    metrics: Tensor
    diffusivity: Tensor


class ConsistentDiffusivity(FusedMessagePassing):
    r"""Replace edge diffusivities by the nearest that a metric on the data's manifold explains,
    after the supplement to Kim et al., *Context-guided diffusion for label propagation on graphs*.

    PCA of node i and its neighbours gives a tangent frame :math:`U_i`. A metric :math:`Q_i` on it
    gives each edge, with :math:`r = x_j - x_i` and :math:`u = U_i^\top r`, the diffusivity

    .. math:: q^C_{ij} = \exp\big((\|r\|^2 - u^\top Q_i u) / \sigma^2\big),
        \qquad \sigma^2 = -\|r\|^2 / \log w_{ij}.

    Projected gradient descent fits :math:`Q_i \succeq 0.001 I` to
    :math:`\sum_j (q_{ij} - q^C_{ij})^2`, and Gauss-Newton steps finish the descent. The result is
    :math:`(q^C_{ij} + q^C_{ji}) / 2`, which may exceed 1. A larger metric means less flow.

    The graph must be undirected, with no self-loops or repeated edges, and with weights of at most
    1, such as `KNNAffinity` gives. An edge keeps its q if r = 0, w = 1 or w < 10⁻⁸. Gradients reach
    the diffusivities and the weights, but not `pos`. A node with k neighbours costs
    O(k F min(k, F) + k dim⁴ + dim⁶) time, and memory is O((N F + E) dim), so `dim` should be small.

    Paper: https://arxiv.org/abs/1602.06439. The optimiser and its gradients are ours.

    Args:
        dim: The dimension of the manifold.
        tol: A node is done when a step would lower its loss by less than the share `tol²`.
        max_iter: The most steps of the descent. None of them raises the loss.
        fuse: Take q^C from the fit, not from `edge_update`.

    Shapes:
        - **input:** `pos` `[N, F]`, `edge_index` `[2, E]`, `edge_weight` `[E]`, `diffusivity` `[E]`
        - **output:** `[E]`

    Example:
        >>> pos, path = torch.arange(3.0), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
        >>> q = torch.tensor([1.0, 1.0, 0.2, 0.2])  # No metric at node 1 tells left from right.
        >>> ConsistentDiffusivity(1)(pos, path, torch.full((4,), 0.5), q).round(decimals=2)
        tensor([0.8000, 0.8000, 0.4000, 0.4000])
    """

    returns_edges = True

    def __init__(
        self, dim: int, *, tol: float = 1e-2, max_iter: int = 40, fuse: bool = True
    ) -> None:
        super().__init__(fuse)
        self.dim = check_count("dim", dim)
        self.tol = check_positive("tol", tol)
        self.max_iter = check_count("max_iter", max_iter, minimum=0)

    def forward(
        self, pos: Tensor, edge_index: Adjacency, edge_weight: Tensor | None, diffusivity: Tensor
    ) -> Tensor:
        return self.fit(pos, edge_index, edge_weight, diffusivity).diffusivity

    def fit(
        self, pos: Tensor, edge_index: Adjacency, edge_weight: Tensor | None, diffusivity: Tensor
    ) -> MetricFit:
        """Return the frames and the metrics beside the diffusivities. Called like `forward`."""
        with one_wait():
            x = check_points("pos", pos)
            graph = prepare_for(x, edge_index)
            q = check_edge_values("diffusivity", diffusivity, x, graph.num_edges)
            w = edge_weights(graph, edge_weight, x)
        fit = self._on(x, graph, w)(q)
        dtype = pos.dtype if pos.is_floating_point() else x.dtype
        return MetricFit(fit.frames.to(x.dtype), fit.metrics.to(x.dtype), fit.diffusivity.to(dtype))

    def edge_update(
        self, pos_i: Tensor, pos_j: Tensor, frames_i: Tensor, metrics_i: Tensor, w: Tensor
    ) -> Tensor:
        r = torch.nn.functional.normalize(pos_j - pos_i, eps=1e-30)  # So that σ² = −1 / log w.
        u = frames_i.mT @ r[..., None]
        return torch.exp(-w.log() * (1 - (u.mT @ metrics_i @ u).flatten()))

    def fused_edge_update(self, graph: Graph, restored: Tensor) -> Tensor:
        return restored  # The fit has found it on its way.

    def _check(self, pos: Tensor | None, w: Tensor, graph: Graph) -> Tensor:
        if pos is None:
            raise ValueError("'consistent' needs 'pos', the points that the graph was built on")
        x = check_points("pos", pos, w.device).detach()
        if len(x) != graph.num_nodes:
            raise ValueError(f"'pos' must have {graph.num_nodes} rows, one a node (got {len(x)})")
        if self.dim > x.size(1):
            raise ValueError(f"'dim' is {self.dim}, but 'pos' has only {x.size(1)} coordinates")
        require_range(1 - w, 0, "a consistent diffusivity needs 'edge_weight' ≤ 1 (see edge {})")
        require_simple(graph, "A consistent diffusivity")
        return x

    @torch.compiler.disable
    def _on(self, pos: Tensor | None, graph: Graph, w: Tensor) -> Callable[[Tensor], MetricFit]:
        """Find the frames once, and return the fit as a function of q."""
        with one_wait():
            x = self._check(pos, w, graph)
        if len(w) and (w == 1).all() and not torch.equal(*x[graph.edge_index[:, 0]]):
            warn(
                "A consistent diffusivity changes nothing where 'edge_weight' is 1; "
                "pass the weights that KNNAffinity gives",
                InputWarning,
            )
        # The descent compares losses to their last digits, which TF32 would round away.
        x = x.to(torch.float64 if rounds_products(x.device) else torch.result_type(x, w))
        with torch.autocast(x.device.type, enabled=False):
            blocks = tangent_patches(x, neighbor_lists(graph), self.dim)
        return partial(self._fit, x, graph, w.to(x.dtype), blocks)

    @torch.compiler.disable
    def _fit(
        self, x: Tensor, graph: Graph, w: Tensor, blocks: list[Patches], q: Tensor
    ) -> MetricFit:
        frames, metrics = x.new_empty(*x.shape, self.dim), x.new_empty(len(x), self.dim, self.dim)
        fitted = torch.nn.functional.pad((w >= _LIGHTEST) & (w < 1), (0, 1))
        for block in blocks:
            fitted[block.edges] &= block.distinct
        # With w = q = 1, the other edges and the padding play no part.
        w, target = (
            torch.nn.functional.pad(t.to(x.dtype), (0, 1)).where(fitted, 1) for t in (w, q)
        )
        a = -w.log()
        restored = a.clone()  # The blocks overwrite it.

        with torch.autocast(x.device.type, enabled=False):
            for block in blocks:
                frames[block.nodes] = block.frames
                metrics[block.nodes], restored[block.edges] = fit_metrics(
                    block.directions,
                    a[block.edges],
                    target[block.edges],
                    tol=self.tol,
                    max_iter=self.max_iter,
                )
            inputs = {"pos": x, "frames": frames, "metrics": metrics, "w": w[:-1]}
            restored = self.edge_updater(graph, **inputs, restored=restored[:-1])
        restored = restored.to(q.dtype).where(fitted[:-1], q)
        return MetricFit(frames, metrics, (restored + restored[graph.reverse()]) / 2)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(dim={self.dim})"
