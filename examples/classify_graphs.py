"""Classify whole graphs with our two convolutions, beside PyG's GCNConv and GINConv.

Under `torchrun --standalone --nproc-per-node 2` it trains with DistributedDataParallel. Run it
alone first, so that only one process downloads the data.
"""

import argparse
import os

import torch
import torch.distributed as dist
import torch_geometric.transforms as T
from torch.nn import BatchNorm1d, ModuleList
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DistributedSampler
from torch_geometric import datasets
from torch_geometric.loader import DataLoader
from torch_geometric.nn import MLP, GCNConv, GINConv, global_add_pool

from pyg_ctxdiff.nn import ContextDiffusionConv, OffsetAttentionConv

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="data", help="where PyG keeps or downloads the data")
parser.add_argument("--epochs", type=int, default=50)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()
torch.manual_seed(0)

rank, ranks = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))
if ranks > 1:
    if args.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if args.device == "cuda" else "gloo")

dataset = datasets.TUDataset(args.root, "MUTAG")

if dataset.num_features == 0:
    dataset.transform = T.LocalDegreeProfile()
dataset = dataset.shuffle()
train_set, test_set = dataset[:0.8], dataset[0.8:]


class Net(torch.nn.Module):
    def __init__(self, conv, width=32):
        super().__init__()
        self.convs = ModuleList(conv(n, width) for n in (dataset.num_features, width, width))
        self.norms = ModuleList(BatchNorm1d(width) for _ in self.convs)
        self.head = MLP([width, width, dataset.num_classes], dropout=0.5, norm=None)

    def forward(self, data):
        x = data.x.float()
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(conv(x, data.edge_index)).relu()
        return self.head(global_add_pool(x, data.batch))


def train(model):
    sampler = DistributedSampler(train_set, ranks, rank)
    loader = DataLoader(train_set, batch_size=32, sampler=sampler)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, args.epochs * len(loader))
    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        for batch in loader:
            batch = batch.to(args.device)
            optimizer.zero_grad()
            cross_entropy(model(batch), batch.y).backward()
            optimizer.step()
            schedule.step()


@torch.no_grad()
def accuracy(model):
    batches = (batch.to(args.device) for batch in DataLoader(test_set, batch_size=128))
    return sum((model(batch).argmax(1) == batch.y).sum() for batch in batches) / len(test_set)


convs = {
    "GCNConv": GCNConv,
    "GINConv": lambda n, width: GINConv(MLP([n, width, width])),
    "ContextDiffusionConv": ContextDiffusionConv,
    "OffsetAttentionConv": OffsetAttentionConv,
}
for name, conv in convs.items():
    torch.manual_seed(0)
    model = Net(conv).to(args.device)
    train(DistributedDataParallel(model) if ranks > 1 else model)
    if rank == 0:
        print(f"{name:>20}: {accuracy(model.eval()):.1%} of {len(test_set)} test graphs")
if ranks > 1:
    dist.destroy_process_group()
