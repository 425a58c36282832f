from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from pyg_ctxdiff.nn import KNNAffinity
from pyg_ctxdiff.transforms.edges import drop_edges, refuse_batch


class KNNAffinityGraph(BaseTransform):
    """Set `edge_index` and `edge_weight` to the weighted kNN graph that `KNNAffinity` builds.

    The old edges are replaced, and their attributes go with them. Apply it to single graphs, as a
    data set's transform; inside a model, `KNNAffinity` does the same for a whole batch.

    Args:
        k: The number of neighbours.
        sigma: `"local"`, `"mean"` or a distance, as in `KNNAffinity`.
        cosine: Measure distances between the points' directions.
        attr: The attribute that holds the points. By default `x`, or `pos` if there is no `x`.

    Example:
        >>> import torch
        >>> KNNAffinityGraph(k=2)(Data(x=torch.eye(3)))
        Data(x=[3, 3], edge_index=[2, 6], edge_weight=[6])
    """

    def __init__(
        self,
        k: int = 10,
        *,
        sigma: str | float = "local",
        cosine: bool = False,
        attr: str | None = None,
    ) -> None:
        self.affinity = KNNAffinity(k, sigma=sigma, cosine=cosine)
        self.attr = attr

    def forward(self, data: Data) -> Data:
        refuse_batch(data, "KNNAffinity")
        attr = self.attr or ("x" if "x" in data else "pos")
        if attr not in data:
            raise ValueError(f"'data' has no {self.attr or 'x or pos'} to build a graph on")
        edge_index, edge_weight = self.affinity(data[attr], data.batch)
        drop_edges(data)
        data.edge_index, data.edge_weight = edge_index, edge_weight
        return data

    def __repr__(self) -> str:
        return f"{type(self).__name__}(k={self.affinity.k}, sigma={self.affinity.sigma!r})"
