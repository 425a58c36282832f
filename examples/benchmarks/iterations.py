"""The solver's iterations on paths and grids, whose first and last nodes are labelled."""

import math
import time

import common
import torch

from pyg_ctxdiff.graph import grid_graph
from pyg_ctxdiff.models import ContextLabelPropagation

SIZES = [(1, 10**4), (1, 10**5), (1, 10**6), (100, 100), (316, 316), (1000, 1000)]
SIZES += [(22, 22, 22), (100, 100, 100)]


def solve(size):
    y = torch.full((math.prod(size),), -1)
    y[0], y[-1] = 0, 1
    edge_index, start = grid_graph(size), time.perf_counter()
    result = ContextLabelPropagation(settings=common.FLOW_ALONE).solve(y, edge_index)
    return result.num_iterations, time.perf_counter() - start


if __name__ == "__main__":
    solve((1, 2000))
    common.header("Grid", "Iterations of all solves", "Seconds")
    for size in SIZES:
        common.row(size, *solve(size), digits=2)
