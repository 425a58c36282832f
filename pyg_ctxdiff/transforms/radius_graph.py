from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from pyg_ctxdiff._checks import check_positive
from pyg_ctxdiff._features import check_points
from pyg_ctxdiff.graph.within import MAX_EDGES, radius_graph
from pyg_ctxdiff.transforms.edges import drop_edges, refuse_batch


class RadiusGraph(BaseTransform):
    """Set `edge_index` to the `radius_graph` of `pos`, whose arguments it takes.

    The old edges are replaced, and their attributes go with them.

    Example:
        >>> import torch
        >>> RadiusGraph(1.5)(Data(pos=torch.eye(3)))
        Data(pos=[3, 3], edge_index=[2, 6])
    """

    def __init__(
        self,
        r: float,
        loop: bool = False,
        max_num_neighbors: int | None = None,
        *,
        max_edges: int = MAX_EDGES,
    ) -> None:
        self.r = check_positive("r", r)
        self.loop = loop
        self.max_num_neighbors = max_num_neighbors
        self.max_edges = max_edges

    def forward(self, data: Data) -> Data:
        refuse_batch(data, "radius_graph")
        pos, cap = check_points("pos", data.pos), self.max_num_neighbors
        edge_index = radius_graph(pos, self.r, data.batch, self.loop, cap, max_edges=self.max_edges)
        drop_edges(data)
        data.edge_index = edge_index
        return data

    def __repr__(self) -> str:
        return f"{type(self).__name__}(r={self.r:g})"
