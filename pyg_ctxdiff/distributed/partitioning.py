"""Choosing a rank for each node, so that few edges join two ranks."""

import torch
import torch.distributed as dist
from torch import Tensor

from pyg_ctxdiff.distributed.collective import Numbering, checked_together, concatenate, total
from pyg_ctxdiff.distributed.inputs import check_own_edges, check_own_points

_CELLS_PER_RANK, _MOST_CELLS = 64, 4096
_LLOYD_STEPS = 6
_ROWS_AT_ONCE = 2048


def partition(x: Tensor, edge_index: Tensor) -> Tensor:
    """Give each node to a rank, in about equal shares that keep neighbours together.

    k-means groups the points into small cells. The graph of the cells is then halved again and
    again by its Fiedler vector, and each part is cut to size. Only cells' sums cross the ranks.

    Args:
        x: This rank's points `[n, F]`.
        edge_index: Any share of the edges `[2, E]`, in global numbers.

    Returns:
        A rank for each of this rank's points `[n]`, for `Shard`.
    """
    with checked_together() as settings:
        x = check_own_points(x, settings)
    numbering = Numbering(x)
    with checked_together():
        edges = check_own_edges(edge_index, numbering.total, x)
    if numbering.total == 0:
        return edges.new_empty(0)

    cell, count = _cells(x, numbering)
    source, target = numbering.look_up(cell, edges)
    links = total((source * count + target).bincount(minlength=count**2)).view(count, count)
    sizes = total(cell.bincount(minlength=count))
    cells = sizes.nonzero()[:, 0]
    order = _arrange((links + links.T).double(), sizes, cells, dist.get_world_size())
    dist.broadcast(order, 0)  # An eigenvector's sign may differ between machines.

    # Line the nodes up by cell, and within a cell by number. Then equal runs go to the ranks.
    own = cell.bincount(minlength=count)
    earlier = concatenate(own[None])[0][: dist.get_rank()].sum(0)
    start = torch.zeros_like(sizes).index_copy_(0, order, sizes[order].cumsum(0) - sizes[order])
    place = cell.argsort(stable=True).argsort() - (own.cumsum(0) - own)[cell]
    return ((start + earlier)[cell] + place) * dist.get_world_size() // numbering.total


def _cells(x: Tensor, numbering: Numbering) -> tuple[Tensor, int]:
    """Each point's cell by k-means, and the number of cells."""
    count = min(_CELLS_PER_RANK * dist.get_world_size(), _MOST_CELLS, numbering.total)
    seeds = torch.arange(count, device=x.device) * numbering.total // count
    centres = numbering.look_up(x, seeds).double()
    origin = centres.sort(0).values[len(centres) // 2]  # cdist would cancel under an offset.
    centres = centres - origin
    for _ in range(_LLOYD_STEPS):
        sums, parts = torch.zeros_like(centres), []
        for rows in x.split(_ROWS_AT_ONCE):
            centred = rows - origin
            parts.append(torch.cdist(centred, centres).argmin(1))
            sums.index_add_(0, parts[-1], centred)
        cell = torch.cat(parts)
        sizes = total(cell.bincount(minlength=count))[:, None]
        centres = torch.where(sizes > 0, total(sums) / sizes, centres)
    return cell, count


def _arrange(links: Tensor, sizes: Tensor, cells: Tensor, ranks: int) -> Tensor:
    """Order `cells` so that each of `ranks` equal runs is well connected."""
    if ranks == 1 or len(cells) < 2:
        return cells
    among, scale = links[cells][:, cells], sizes[cells].double().rsqrt()
    among = among + 1e-3 * among.mean()  # Without it, separate components would tie.
    laplacian = (among.sum(1).diag() - among) * scale * scale[:, None]
    cells = cells[(torch.linalg.eigh(laplacian).eigenvectors[:, 1] * scale).argsort()]
    reach = sizes[cells].cumsum(0)
    cut = int((reach * ranks <= reach[-1] * (ranks // 2)).sum())
    halves = (cells[:cut], ranks // 2), (cells[cut:], ranks - ranks // 2)
    return torch.cat([_arrange(links, sizes, *half) for half in halves])
