"""Approximate graphs: against the exact one on MNIST, and on a million shifted digits."""

import multiprocessing
import time
from functools import partial

import common
import torch

from pyg_ctxdiff.graph import approximate_neighbors
from pyg_ctxdiff.models import ContextLabelPropagation
from pyg_ctxdiff.nn import KNNAffinity


def label(y, graph, given):
    return ContextLabelPropagation(settings=common.FLOW_ALONE).predict(y, graph[0], given, graph[1])


def against_exact(folder):
    x, y = common.load_idx(folder)
    common.header("MNIST 70k", "Recall", "Graph, s", "Error at 1 label a class, %", "At 5")
    for name, goal in {"Exact": None, "Approximate": 0.98, "Approximate, faster": 0.95}.items():
        start = time.perf_counter()
        lists, recall = approximate_neighbors(x, 10, recall=goal) if goal else (None, 1.0)
        graph = KNNAffinity()(x, neighbors=lists)
        elapsed = time.perf_counter() - start
        errors = (
            common.mean_error(partial(label, y, graph), y, common.draws(y, n)) for n in (1, 5)
        )
        common.row(name, f"{recall:.3f}", elapsed, *errors, digits=2)


def shifted(folder, count):
    """Digits in random order, each moved by its own offset of up to 2 pixels, as 64 components."""
    torch.manual_seed(0)
    x, y = common.load_idx(folder)
    basis, chosen = torch.pca_lowrank(x[:20_000], 64)[2], torch.randperm(count) % len(x)
    parts = []
    for rows in chosen.split(10_000):
        shift = (2 * torch.rand(len(rows), 2, 1) - 1) * 2 / 14
        matrix = torch.cat([torch.eye(2).expand(len(rows), 2, 2), shift], dim=2)
        images = x[rows].view(-1, 1, 28, 28)
        grid = torch.nn.functional.affine_grid(matrix, images.shape, align_corners=False)
        images = torch.nn.functional.grid_sample(images, grid, align_corners=False)
        parts.append(images.flatten(1) @ basis)
    return torch.cat(parts), y[chosen]


def measure(folder, count):
    with common.PeakMemory() as memory:
        x, y = shifted(folder, count)
        start = time.perf_counter()
        lists, recall = approximate_neighbors(x, 10, recall=0.95)
        graph = KNNAffinity()(x, neighbors=lists)
        elapsed, given = time.perf_counter() - start, common.draws(y, 10, count=1)
        error = common.mean_error(partial(label, y, graph), y, given)  # It warms up, too.
        start = time.perf_counter()
        label(y, graph, given[0])
        propagation = time.perf_counter() - start
    return f"{recall:.3f}", elapsed, propagation, memory.gigabytes, error


if __name__ == "__main__":
    folder = common.mnist_parser(__doc__).parse_args().folder
    common.header("Points", "Recall", "Graph, s", "Propagation, s", "GB", "Error, %")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for count in (100_000, 1_000_000):
            common.row(f"{count:,}", *pool.apply(measure, (folder, count)), digits=2)
    against_exact(folder)
