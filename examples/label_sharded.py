"""Label points that are spread over several processes.

torchrun --standalone --nproc-per-node 2 examples/label_sharded.py
"""

import argparse
import os

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits

from pyg_ctxdiff.distributed import Shard, ShardedLabelPropagation, knn_affinity, partition


def load_own_rows(device):
    """Your own data would come from a file for each rank."""
    x, y = (torch.tensor(values, device=device) for values in load_digits(return_X_y=True))
    given = y.where(torch.arange(len(y), device=device) < 30, -1)
    return (rows.tensor_split(dist.get_world_size())[dist.get_rank()] for rows in (x, given, y))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device
    if not dist.is_torchelastic_launched():
        parser.error("start this with torchrun")
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device == "cuda" else "gloo")

    x, given, truth = load_own_rows(device)
    edge_index, edge_weight = knn_affinity(x, k=10)
    shard = Shard(partition(x, edge_index), edge_index, edge_weight)
    labels = ShardedLabelPropagation().predict(given, shard)

    counts = torch.stack([(labels != truth).sum(), (given < 0).sum()])
    dist.all_reduce(counts)
    if dist.get_rank() == 0:
        print(f"Boundary nodes: {shard.boundary_share:.1%}. Error: {counts[0] / counts[1]:.1%}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
