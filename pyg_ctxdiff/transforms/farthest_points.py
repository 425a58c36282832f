import numpy as np
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from pyg_ctxdiff._checks import check_share
from pyg_ctxdiff._features import check_points
from pyg_ctxdiff.graph.sampling import fps
from pyg_ctxdiff.transforms.edges import drop_edges, refuse_batch


class FarthestPoints(BaseTransform):
    """Keep the points of `pos` that `fps` chooses, with whatever else has a row per point.

    Edges and faces are dropped, so build the graph afterwards.

    Args:
        ratio: The share of the points to keep.
        random_start: Start at a random point, not at the first.

    Example:
        >>> import torch
        >>> FarthestPoints(0.25)(Data(pos=torch.rand(100, 3), y=torch.tensor([7])))
        Data(y=[1], pos=[25, 3])
    """

    def __init__(self, ratio: float = 0.5, random_start: bool = True) -> None:
        self.ratio = check_share("ratio", ratio)
        self.random_start = random_start

    def forward(self, data: Data) -> Data:
        refuse_batch(data, "fps")
        pos = check_points("pos", data.pos)
        index = fps(pos, data.batch, self.ratio, self.random_start)
        drop_edges(data)
        for key in ("face", "edge_label", "edge_label_index"):
            del data[key]
        for key, value in data.items():
            if isinstance(value, Tensor) and value.shape[:1] == pos.shape[:1]:
                data[key] = value[index]
            elif isinstance(value, np.ndarray) and value.shape[:1] == pos.shape[:1]:
                data[key] = value[index.tolist()]
            elif isinstance(value, list) and len(value) == len(pos):
                data[key] = [value[i] for i in index.tolist()]
        if "num_nodes" in data:
            data.num_nodes = len(index)
        return data

    def __repr__(self) -> str:
        return f"{type(self).__name__}(ratio={self.ratio:g})"
