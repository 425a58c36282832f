"""Peak memory of labelling 100,000 nodes with 100 classes, in `[nodes, classes]` arrays."""

import argparse
import multiprocessing

import common
import torch

from pyg_ctxdiff.models import ContextLabelPropagation
from pyg_ctxdiff.nn import KNNAffinity

NODES, CLASSES = 100_000, 100


def measure(y, edge_index, weight, sizes):
    """In a new process, which has no freed memory to use again. The graph is given, unprepared."""
    y, edge_index, weight = map(torch.from_numpy, (y, edge_index, weight))
    model, options = ContextLabelPropagation(), {"class_prior": y.bincount() if sizes else None}
    few = KNNAffinity()(torch.rand(500, 2))
    model(y[:500], few[0], torch.arange(200), few[1], **options)  # It loads the kernels.
    with common.PeakMemory() as memory:
        model(y, edge_index, torch.arange(5 * CLASSES), weight, **options)
    arrays = memory.gigabytes * 1e9 / (4 * NODES * CLASSES)
    common.row("Given" if sizes else "Unknown", memory.gigabytes, arrays, digits=2)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.manual_seed(0)
    y = torch.arange(NODES) % CLASSES
    graph = KNNAffinity()(2 * torch.randn(CLASSES, 6)[y] + torch.randn(NODES, 6))
    common.header("Class sizes", "GB", "Arrays")
    for sizes in (False, True) * 3:  # The allocator's leftovers vary.
        arguments = y.numpy(), *(part.numpy() for part in graph), sizes
        process = multiprocessing.get_context("spawn").Process(target=measure, args=arguments)
        process.start()
        process.join()
