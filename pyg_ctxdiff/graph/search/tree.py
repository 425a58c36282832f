"""Search in few dimensions on the CPU, with SciPy's k-d tree."""

import torch
from torch import Tensor

from pyg_ctxdiff.graph.points import magnitude
from pyg_ctxdiff.graph.search.settle import Propose, settle


def nearest(x: Tensor, y: Tensor, k: int, batch_x: Tensor, batch_y: Tensor) -> Tensor:
    from scipy.spatial import KDTree

    same, points, queries = x is y, x.double(), y.double()
    # One tree serves all graphs: an extra coordinate sets them further apart than any is wide.
    gap = 8 * x.size(1) * (max(magnitude(x), magnitude(y)) or 1.0)
    if batch_x.any() or batch_y.any():
        points = torch.cat([points, gap * batch_x[:, None].double()], dim=1)
        queries = torch.cat([queries, gap * batch_y[:, None].double()], dim=1)
    whole = KDTree(points.numpy(), leafsize=16, balanced_tree=False, compact_nodes=False)

    def proposer(rows: Tensor | slice) -> Propose:
        tree = whole if isinstance(rows, slice) else KDTree(points[rows].numpy())

        def propose(query: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
            found = tree.query(
                queries[query].numpy(),
                count,
                distance_upper_bound=gap / 2,
                workers=torch.get_num_threads(),
            )
            distance, index = (torch.from_numpy(part).view(-1, count) for part in found)
            return index.clamp_(max=tree.n - 1), distance, distance[:, -1].clone()

        return propose

    # In the tree's own order, successive queries touch the same leaves.
    pending = torch.from_numpy(whole.indices) if same else torch.arange(len(y))
    out = batch_x.new_empty(len(y), k)
    settle(out, pending, x, batch_x, proposer, spare=1)
    return out
