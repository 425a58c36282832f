"""The features of one graph, in the steps that need no label: reduced, and smoothed."""

from functools import cached_property

from torch import Tensor
from torch.nn.functional import normalize

from pyg_ctxdiff import ops
from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.models.label_propagation.nodes import Nodes
from pyg_ctxdiff.models.label_propagation.projection import Projection
from pyg_ctxdiff.models.label_propagation.settings import PropagationSettings


class Reduced:
    """The features of a simple graph.

    Args:
        principal: The projection of `x` on its principal directions, and their variances.

    Attributes:
        own: The reduced rows `[n, r]`, of length 1 or 0.
        echo: Each one's product with the mean of its neighbours' `[n]`.
        present: Whether a node or a neighbour has features `[n]`.
    """

    def __init__(
        self,
        x: Tensor,
        principal: tuple[Projection, Tensor],
        graph: Graph,
        weight: Tensor,
        nodes: Nodes,
        settings: PropagationSettings,
    ) -> None:
        self.graph, self.nodes, self.width = graph, nodes, x.size(1)
        self.smoothing = settings.smoothing
        weight = weight / nodes.largest(weight)
        self.share = weight * ops.inverse_degree(weight, graph).index_select(0, graph.edge_index[1])

        projection, variance = principal
        self.damping = (variance / variance[0]) ** (settings.whitening_power / 2)
        basis = projection.basis / (self.damping * variance[0].sqrt())
        self.projection = projection._replace(basis=basis)
        self.own = self.projection(x)
        self.own_moment = nodes.cross(self.own, self.own)
        near = self.average(self.own)
        self.echo, self.present = (self.own * near).sum(1), self.own.any(1) | near.any(1)

    @cached_property
    def smooth(self) -> Tensor:
        smooth = self.own
        for _ in range(3):
            smooth = self.average(smooth).lerp_(self.own, 1 - self.smoothing)
        return smooth

    @cached_property
    def smooth_moment(self) -> Tensor:
        """That of the smooth rows, scaled to length 1."""
        z = normalize(self.smooth)
        return self.nodes.cross(z, z)

    def average(self, values: Tensor) -> Tensor:
        """The weighted mean over each node's neighbours. An isolated node is its own."""
        return ops.difference_sum(values, self.share, self.graph).neg_().add_(values)
