"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006), all grown at once, by levels."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from pyg_ctxdiff.models.label_propagation.features import Views
from pyg_ctxdiff.models.label_propagation.sources.base import (
    Rows,
    Sample,
    Scores,
    Source,
    log_score,
)
from pyg_ctxdiff.nn.numerics import normalize_rows

_TREES, _FOLDS = 64, 8  # Each tree leaves out one fold of the labels.
_MOST_LABELS, _DEEPEST = 4096, 24
_CODE = 12  # More classes are told apart by so many random numbers.


class Forest(NamedTuple):
    """The nodes of all trees, with the roots first.

    Attributes:
        column: What a node looks at.
        threshold: Above it a row goes to the second child. It is infinite in a leaf.
        child: A node's first child. A leaf is its own.
        member: A leaf's row of `labels`.
        labels: Those of the labelled rows, and then the means of the leaves with several.
    """

    column: Tensor
    threshold: Tensor
    child: Tensor
    member: Tensor
    labels: Tensor
    depth: Tensor

    @staticmethod
    def names() -> tuple[str, ...]:
        return "forest", "log forest"

    @staticmethod
    def fit(sample: Sample, earlier: Mapping[str, Source]) -> "Forest | None":
        views, labels = sample.views.of(slice(_MOST_LABELS)), sample.labels[:_MOST_LABELS]
        if (width := views.columns.size(1)) == 0:
            return None
        generator = torch.Generator().manual_seed(0)

        def uniform(*shape: int) -> Tensor:
            drawn = torch.rand(shape, generator=generator, dtype=torch.float32, device="cpu")
            return drawn.to(labels)

        tries = min(int(width**0.5) + 1, 8)
        columns = (uniform(_DEEPEST, _TREES, tries) * width).long()
        cuts, codes = 0.02 + 0.96 * uniform(_DEEPEST, _TREES, tries), labels
        if labels.size(1) > _CODE:
            first_seen = labels.argmax(0).argsort(stable=True)  # Their numbers must not matter.
            codes = labels[:, first_seen] @ (uniform(labels.size(1), _CODE) - 0.5)
        weight = sample.weight[:_MOST_LABELS, None]
        weighed = pad(codes, (0, 1), value=1) * weight
        used = ~_left_out(views)
        used |= ~used.any(0)
        row, node = used.nonzero().T
        tree, levels, first = torch.arange(_TREES, device=labels.device), [], 0
        for depth in range(_DEEPEST):
            values = views.columns[row[:, None], columns[depth, tree[node]]]
            best, threshold = _best_cut(values, weighed[row], node, cuts[depth, tree])
            member = torch.zeros_like(tree).scatter_reduce_(0, node, row, "amax")
            differs = (codes[row] != codes[member[node]]).any(1)
            grows = torch.zeros_like(tree).index_add_(0, node, differs.long()) > 0
            if depth + 1 == _DEEPEST:  # These leaves keep several classes, as equal rows can have.
                mixed, place = grows[node], grows.cumsum(0) - 1
                sums = labels.new_zeros(int(grows.sum()), labels.size(1))
                sums.index_add_(0, place[node[mixed]], (labels * weight)[row[mixed]])
                member = (len(labels) + place).where(grows, member)
                labels, grows = torch.cat([labels, normalize_rows(sums)]), torch.zeros_like(grows)
            # A node that no try could cut has one child, which tries again.
            threshold = threshold.where(grows, torch.inf)
            sizes = grows * (1 + threshold.isfinite())
            start, own = sizes.cumsum(0) - sizes, torch.arange(len(tree), device=tree.device)
            child = first + (len(tree) + start).where(grows, own)
            levels.append((columns[depth, tree, best], threshold, child, member))
            above = values.gather(1, best[node, None])[:, 0] > threshold[node]
            going = grows[node].nonzero()[:, 0]
            if len(going) == 0:
                break
            row, node = row[going], (start[node] + above)[going]
            first, tree = first + len(tree), tree.repeat_interleave(sizes)
        column, threshold, child, member = map(torch.cat, zip(*levels, strict=True))
        depths = torch.tensor(len(levels) - 1, device="cpu")
        return Forest(column.short(), threshold, child.int(), member.int(), labels, depths)

    def scores(self, rows: Rows, earlier: Scores) -> Scores:
        x = rows.views.columns
        node = torch.arange(_TREES, device=x.device).repeat(len(x))
        for _ in range(int(self.depth)):
            values = x.gather(1, self.column.index_select(0, node).long().view(-1, _TREES))
            above = values.flatten() > self.threshold.index_select(0, node)
            node = self.child.index_select(0, node) + above
        unseen = (rows.place < 0) | (rows.place >= _MOST_LABELS)
        voice = (_left_out(rows.views) | unseen[:, None]).to(x.dtype)
        members = self.member.index_select(0, node).long().view(-1, _TREES)
        p = embedding_bag(members, self.labels, mode="sum", per_sample_weights=voice)
        p /= voice.sum(1, keepdim=True)
        return {"forest": 2 * p, "log forest": log_score(p + 0.02)}


def _left_out(views: Views) -> Tensor:
    """Which trees do not see each row's label `[n, T]`."""
    trees = torch.arange(_TREES, device=views.key.device)
    return (views.chance(11) * _FOLDS).long()[:, None] % _FOLDS == trees % _FOLDS


def _best_cut(values: Tensor, weighed: Tensor, node: Tensor, cuts: Tensor) -> tuple[Tensor, Tensor]:
    """Each node's best try by Gini's measure, and its threshold, or infinity if none cuts.

    Args:
        values: Those of each row in its node's tries `[n, m]`.
        weighed: Each row's label and a 1, times its weight.
        cuts: Where each try cuts its node's range, from 0 to 1 `[nodes, m]`.
    """
    index = node[:, None].expand_as(values)
    low, high = (
        torch.zeros_like(cuts).scatter_reduce_(0, index, values, end, include_self=False)
        for end in ("amin", "amax")
    )
    thresholds = low.lerp(high, cuts)
    sides = 2 * torch.arange(cuts.numel(), device=node.device).view_as(cuts)[node]
    sums = weighed.new_zeros(2 * cuts.numel(), weighed.size(1))
    for side in (sides + (values > thresholds[node])).T:
        sums.index_add_(0, side, weighed)
    purity = (sums[:, :-1].square().sum(1) / sums[:, -1]).view(*cuts.shape, 2).sum(2)
    # Tries that part the rows alike would tie, but for rounding.
    purity *= 1 + 1e-4 * torch.arange(cuts.size(1), device=node.device)
    purity, best = purity.nan_to_num_(-1).max(1)
    return best, thresholds.gather(1, best[:, None])[:, 0].where(purity >= 0, torch.inf)
