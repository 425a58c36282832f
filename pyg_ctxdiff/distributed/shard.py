"""Dealing a graph out to the ranks."""

import torch
import torch.distributed as dist
from torch import Tensor

from pyg_ctxdiff._checks import check_edge_values, check_integers
from pyg_ctxdiff._features import widen
from pyg_ctxdiff.distributed.border import Border
from pyg_ctxdiff.distributed.collective import Numbering, Route, checked_together, total
from pyg_ctxdiff.distributed.inputs import check_own_edges
from pyg_ctxdiff.graph import prepare


class Shard:
    """This rank's part of a graph: its nodes, their neighbours, and the edges among them.

    The graph is read as undirected, as in `ContextLabelPropagation`. Labels and results stay with
    the rank that gave a node's row, whichever rank owns the node.

    Args:
        owner: The rank that is to own each of this rank's rows `[n]`, such as `partition` gives.
        edge_index: Any share of the edges `[2, E]`, in global numbers.
        edge_weight: Their non-negative weights `[E]`, by default ones.

    Attributes:
        boundary_share: The share of all nodes that have a neighbour on another rank.
        halo_share: The share of all nodes that are this rank's neighbours, but not its own. Their
            scores are what it receives in a step.
    """

    def __init__(
        self, owner: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None
    ) -> None:
        with checked_together():
            owner = _check_owner(owner)
        numbering = Numbering(owner)
        with checked_together() as settings:
            edges = check_own_edges(edge_index, numbering.total, owner)
            weight = torch.ones_like(edges[0]) if edge_weight is None else edge_weight
            like = widen(weight) if isinstance(weight, Tensor) else owner
            weight = check_edge_values("edge_weight", weight, like.to(owner.device), edges.size(1))
            settings["the dtype of 'edge_weight'"] = weight.dtype

        self._rows, self._num_rows = Route(owner), len(owner)
        own = self._rows.send(numbering.first + torch.arange(len(owner), device=owner.device))
        source, target, weight = _edges_into_own(edges, weight.detach(), owner, numbering)
        outside = ~torch.isin(source, own)
        halo, slot = source[outside].unique(return_inverse=True)
        owners = numbering.look_up(owner, halo)
        among = _edges_among(halo, owners, source, target)

        source, target = torch.searchsorted(own, source), torch.searchsorted(own, target)
        source[outside] = len(own) + slot
        inward = torch.stack([source, target])
        # The edges within the halo are there for their triangles, and their weights never count.
        edges = torch.cat([inward, inward[:, outside].flip(0), len(own) + among], dim=1)
        self._weight = torch.cat([weight, weight[outside], weight.new_ones(among.size(1))])
        self._border = Border(torch.cat([own, halo]), owners)
        self._graph = prepare(edges, len(own) + len(halo), halo=self._border)

        boundary = total(owner.new_tensor(len(self._border.asked.unique())))
        self.boundary_share = int(boundary) / max(numbering.total, 1)
        self.halo_share = len(halo) / max(numbering.total, 1)

    def _to_owners(self, rows: Tensor) -> Tensor:
        """From a value for each row that this rank gave, to one for each node of its graph."""
        own = self._rows.send(rows)
        halo = own.new_empty(self._graph.num_nodes - len(own), *own.shape[1:])
        return self._border.exchange(torch.cat([own, halo]))

    def _from_owners(self, values: Tensor) -> Tensor:
        return self._rows.answer(values[: self._border.num_own])

    def __repr__(self) -> str:
        return f"Shard(num_nodes={self._border.num_own}, boundary_share={self.boundary_share:.2f})"


def _check_owner(owner: Tensor) -> Tensor:
    owner, ranks = check_integers("owner", owner), dist.get_world_size()
    if owner.dim() != 1 or ((owner < 0) | (owner >= ranks)).any():
        raise ValueError(f"'owner' must be a vector of ranks, from 0 to {ranks - 1}")
    return owner


def _edges_into_own(
    edges: Tensor, weight: Tensor, owner: Tensor, numbering: Numbering
) -> tuple[Tensor, Tensor, Tensor]:
    """The sources, targets and weights of (W + Wᵀ) / 2 that end on this rank, sorted by target."""
    kept = (edges[0] != edges[1]) & (weight > 0)
    keys, halves = [], []
    for source, target in (edges[:, kept], edges[:, kept].flip(0)):
        route = Route(numbering.look_up(owner, target))
        keys.append(route.send(target * numbering.total + source))
        halves.append(route.send(weight[kept] / 2))
    key, slot = torch.cat(keys).unique(return_inverse=True)
    weight = weight.new_zeros(len(key)).index_add_(0, slot, torch.cat(halves))
    return (
        key % numbering.total,
        key // numbering.total,
        weight.clamp_(min=torch.finfo(weight.dtype).tiny),
    )


def _edges_among(halo: Tensor, owners: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """The edges within the sorted `halo`, which its owners know, as places in it."""
    requests = Route(owners)
    asked = requests.send(halo)
    start = torch.searchsorted(target, asked)
    degree = torch.searchsorted(target, asked, right=True) - start
    request = torch.repeat_interleave(degree)
    entry = (start - degree.cumsum(0) + degree)[request] + torch.arange(
        len(request), device=halo.device
    )
    route = Route(requests.senders()[request])
    edges = torch.stack([route.send(source[entry]), route.send(target[entry])])
    return torch.searchsorted(halo, edges[:, torch.isin(edges[0], halo)])
