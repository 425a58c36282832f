"""Greedy cover: nodes such that all others are close to one of them (facility location)."""

from collections.abc import Callable

import torch
from torch import Tensor

_SAMPLE = 2048  # Of the nodes to cover, and of the candidates.
_ROUND = 256  # The most picks from one sample.


def cover(
    likeness: Callable[[Tensor, Tensor], Tensor],
    need: Tensor,
    merit: Tensor,
    taken: Tensor,
    count: int,
) -> Tensor:
    """Pick `count` more nodes, to raise Σ_i need_i max_k likeness(i, k) over the picked nodes k.

    Args:
        likeness: Maps two lists of nodes to a non-negative matrix.
        need: How much it matters that a node is covered `[N]`.
        merit: A factor on what picking a node gains `[N]`.
        taken: The nodes that are picked already.
    """
    generator, start = torch.Generator().manual_seed(len(taken)), len(taken)
    for done in range(0, count, _ROUND):
        nodes, weight = _sample(need, generator)
        free = (need * merit**3).index_fill_(0, taken, 0)
        candidates, _ = _sample(free, generator)
        covered = torch.zeros_like(weight)
        for block in taken.split(_SAMPLE) if len(taken) else ():
            covered = covered.maximum(likeness(nodes, block).amax(1))
        # From here on, only what a candidate adds counts.
        added = likeness(nodes, candidates).sub_(covered[:, None]).clamp_(min=0)
        added *= weight[:, None]
        picks = _greedy(added, merit[candidates], min(count - done, _ROUND))
        taken = torch.cat([taken, candidates[_recentre(added, merit[candidates], picks)]])
    return taken[start:]


def _sample(weight: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Some nodes of positive weight, with weights whose sums stand for those of all nodes."""
    if (size := int(weight.count_nonzero())) <= _SAMPLE:
        nodes = weight.topk(size).indices
        return nodes, weight[nodes]
    chance = 1 - torch.rand(len(weight), generator=generator, device="cpu")
    keys, nodes = (weight / chance.to(weight)).topk(_SAMPLE + 1)
    return nodes[:-1], weight[nodes[:-1]].maximum(keys[-1])


def _greedy(added: Tensor, merit: Tensor, count: int) -> Tensor:
    gain, covered = added.sum(0), added.new_zeros(len(added))
    picks = torch.empty(count, dtype=torch.long, device=added.device)
    for place in range(count):
        picks[place] = (gain * merit).index_fill_(0, picks[:place], -torch.inf).argmax()
        now = added[:, picks[place]]
        rows = (now > covered).nonzero()[:, 0]
        gain -= (
            added[rows].clamp_(covered[rows, None], now[rows, None]).sum(0) - covered[rows].sum()
        )
        covered[rows] = now[rows]
    return picks


def _recentre(added: Tensor, merit: Tensor, picks: Tensor) -> Tensor:
    """Early picks sit between clusters. Move each to the middle of what it alone still covers."""
    columns = added[:, picks].T.contiguous()
    for place in range(len(picks)):
        own = columns[place].clone()
        columns[place] = 0
        others = columns.amax(0)
        rows = (own > others).nonzero()[:, 0]
        gain = (added[rows] - others[rows, None]).clamp_(min=0).sum(0) * merit
        kept = gain[picks[place]].clone()
        best, candidate = gain.index_fill_(0, picks, -torch.inf).max(0)
        picks[place] = candidate.where(best > kept, picks[place])
        columns[place] = added[:, picks[place]]
    return picks
