"""How far the neighbourhoods of any two nodes overlap, without a matrix of all pairs."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_ctxdiff import ops
from pyg_ctxdiff.graph import Graph
from pyg_ctxdiff.graph.coarsen import Coarse, coarsen

_WIDTH = 128  # Overlaps are off by about one over its square root.
_MOST_STEPS = 150
_FEW_NODES = 8192


class Sketch(NamedTuple):
    """A unit row for each group of nodes. The product of two rows is their overlap."""

    rows: Tensor
    group: Tensor

    def of(self, nodes: Tensor) -> Tensor:
        return self.rows[self.group[nodes]]


def sketch(graph: Graph, weight: Tensor, degree: Tensor, count: int) -> Sketch:
    """Diffuse random values until about `count` neighbourhoods fill the simple graph.

    Two nodes then hold alike values as far as random walks from them meet.
    """
    level = Coarse(torch.arange(len(degree), device=degree.device), graph, weight, degree)
    while len(level.mass) > max(_FEW_NODES, 16 * count):
        coarser = coarsen(*level[1:])
        if not count < len(coarser.mass) < 0.8 * len(level.mass):
            break
        level = coarser._replace(group=coarser.group[level.group])

    # Weight inside a group holds its values back. Only what exceeds the typical group's counts.
    outflow = ops.edge_sum(level.weight, level.graph)
    hold = (level.mass * (outflow / level.mass).median()).maximum(outflow).clamp_(min=1e-20)
    share = 0.75 * level.weight / hold[level.graph.edge_index[1]]
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(len(hold), _WIDTH, generator=generator, device="cpu").to(hold)
    values *= (hold.mean() / hold * len(hold) / _WIDTH).sqrt()[:, None]
    for _ in range(_MOST_STEPS):
        values -= ops.difference_sum(values, share, level.graph)
        if torch.linalg.vector_norm(values, dim=1).median() ** 2 <= count:
            break
    return Sketch(normalize(values), level.group)
