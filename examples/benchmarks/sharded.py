"""Shuffled MNIST from features to labels, in one process and on 2 and 4 local ranks."""

import tempfile
import time
from pathlib import Path

import common
import numpy as np
import torch
import torch.distributed as dist

from pyg_ctxdiff.distributed import Shard, ShardedLabelPropagation, knn_affinity, partition
from pyg_ctxdiff.models import ContextLabelPropagation
from pyg_ctxdiff.nn import KNNAffinity

FLOW = ContextLabelPropagation(settings=common.FLOW_ALONE)


def work(rank, ranks, threads, folder):
    torch.set_num_threads(max(threads // ranks, 1))
    dist.init_process_group("gloo", f"file://{folder}/{ranks}", rank=rank, world_size=ranks)
    start, shares = time.perf_counter(), [0.0, 0.0]
    with common.PeakMemory() as memory:
        arrays = (np.load(folder / f"{name}.npy", mmap_mode="r") for name in "xy")
        x, y = (torch.tensor(np.array_split(array, ranks)[rank]) for array in arrays)
        x = x.float()
        if ranks == 1:
            edges, weight = KNNAffinity()(x)
            labels = FLOW.predict(y, edges, edge_weight=weight)
        else:
            edges, weight = knn_affinity(x)
            shard = Shard(partition(x, edges), edges, weight)
            labels = ShardedLabelPropagation(FLOW).predict(y, shard)
    elapsed = time.perf_counter() - start
    if ranks > 1:
        shares = shard.boundary_share, Shard(torch.full_like(y, rank), edges).boundary_share
    torch.save((labels, memory.gigabytes, elapsed, shares), folder / f"{ranks}-{rank}.pt")
    dist.destroy_process_group()


def main():
    x, y = common.load_idx(common.mnist_parser(__doc__).parse_args().folder)
    torch.manual_seed(0)
    order, given = torch.randperm(len(y)), torch.full_like(y, -1)
    x, y = x[order].byte(), y[order]
    labelled = common.draws(y, 5, count=1)[0]
    given[labelled] = y[labelled]

    common.header("Ranks", "Same labels, %", "GB a rank", "s", "Boundary, %", "Unpartitioned, %")
    with tempfile.TemporaryDirectory() as name:
        folder, labels = Path(name), {}
        np.save(folder / "x.npy", x.numpy())
        np.save(folder / "y.npy", given.numpy())
        for ranks in (1, 2, 4):
            torch.multiprocessing.spawn(work, (ranks, torch.get_num_threads(), folder), ranks)
            results = (torch.load(folder / f"{ranks}-{rank}.pt") for rank in range(ranks))
            parts, memory, elapsed, shares = zip(*results, strict=True)
            labels[ranks] = torch.cat(parts)
            same = 100 * (labels[ranks] == labels[1]).double().mean().item()
            boundaries = (f"{100 * share:.1f}" for share in shares[0])
            common.row(ranks, f"{same:.3f}", f"{max(memory):.2f}", max(elapsed), *boundaries)


if __name__ == "__main__":
    main()
