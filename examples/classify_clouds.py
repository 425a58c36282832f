"""Classify point clouds with attention and with TMD, beside a PointNet++ that needs no pyg-lib."""

import argparse

import torch
import torch_geometric.transforms as T
from torch.nn.functional import cross_entropy
from torch.utils.data import RandomSampler
from torch_geometric import datasets
from torch_geometric.loader import DataLoader
from torch_geometric.nn import MLP, PointNetConv, global_max_pool

from pyg_ctxdiff.graph import fps, radius
from pyg_ctxdiff.models import PointCloudTransformer
from pyg_ctxdiff.transforms import FarthestPoints

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="data", help="where PyG keeps or downloads the data")
parser.add_argument("--steps", type=int, default=150, help="of 16 clouds each")
parser.add_argument("--device", default="cpu")
args = parser.parse_args()
torch.manual_seed(0)


def load(train):
    """The test meshes of this set are its training meshes, with other points sampled on them."""
    dataset = datasets.GeometricShapes(f"{args.root}/GeometricShapes", train=train)
    sample = [T.SamplePoints(512), FarthestPoints(0.5)] if "face" in dataset[0] else []
    dataset.transform = T.Compose([*sample, T.NormalizeScale()])
    return dataset


train_set = load(train=True)
test_batches = list(DataLoader(load(train=False), batch_size=32))  # The same points for all.


class PointNet2(torch.nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        mlps = MLP([3, 32, 64]), MLP([64 + 3, 64, 128])
        self.convs = torch.nn.ModuleList(PointNetConv(mlp, add_self_loops=False) for mlp in mlps)
        self.top, self.head = MLP([128 + 3, 128, 256]), MLP([256, 128, num_classes])

    def forward(self, pos, batch):
        x = None
        for conv, r in zip(self.convs, (0.3, 0.6), strict=True):
            kept = fps(pos, batch, ratio=0.25, random_start=self.training)
            edge_index = radius(pos, pos[kept], r, batch, batch[kept], 32).flip(0)
            x, pos, batch = conv((x, None), (pos, pos[kept]), edge_index), pos[kept], batch[kept]
        return self.head(global_max_pool(self.top(torch.cat([x, pos], dim=1)), batch))


def train(model):
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, args.steps)
    sampler = RandomSampler(train_set, num_samples=16 * args.steps)
    for batch in DataLoader(train_set, batch_size=16, sampler=sampler):
        batch = batch.to(args.device)
        optimizer.zero_grad()
        cross_entropy(model(batch.pos, batch.batch), batch.y).backward()
        optimizer.step()
        schedule.step()


@torch.no_grad()
def accuracy(model):
    batches = (batch.to(args.device) for batch in test_batches)
    return torch.cat([model(b.pos, b.batch).argmax(1) == b.y for b in batches]).float().mean()


num_classes = train_set.num_classes
models = {
    "PointNet++": PointNet2(num_classes),
    "PointCloudTransformer": PointCloudTransformer(num_classes, preset="small"),
    "The same with TMD": PointCloudTransformer(num_classes, preset="small", mixer="tmd"),
}
print("Test accuracy")
for name, model in models.items():
    train(model.to(args.device))
    print(f"{name:>21}: {accuracy(model.eval()):.1%}")
