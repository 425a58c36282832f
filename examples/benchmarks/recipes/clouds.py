"""How the PointCloudTransformer is trained on ModelNet10."""

import math

import numpy as np
import torch
from torch.nn.functional import cross_entropy, normalize, one_hot
from torch.utils.data import WeightedRandomSampler
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.utils import scatter

from recipes.schedule import train


def load(path):
    """Return the training clouds and the test clouds, each in the unit ball."""
    arrays = np.load(path)
    pos, y = torch.tensor(arrays["pos"]).float(), torch.tensor(arrays["y"]).long()
    clouds = [Data(pos=p, y=label[None]) for p, label in zip(pos, y, strict=True)]
    parts = [[clouds[i] for i in np.flatnonzero(arrays["split"] == s)] for s in (0, 1)]
    return [[in_unit_ball(cloud) for cloud in part] for part in parts]


def in_unit_ball(cloud):
    pos = cloud.pos - cloud.pos.mean(0)
    return Data(pos=normalize(pos, eps=pos.norm(dim=1).max().item() + 1e-30), y=cloud.y)


def augment(batch):
    """Stretch, mirror and jitter each cloud."""
    scale = 1.2 ** (2 * torch.rand(batch.num_graphs, 3, device=batch.pos.device) - 1)
    scale[::2, 0] *= -1
    pos = batch.pos * scale[batch.batch]
    return batch.update({"pos": pos + 0.003 * torch.randn_like(pos)})


def splice(batch, num_classes):
    """Drop some points, and in half of the batches pass a slice of each cloud to the next one.

    Return the points, their clouds, and each class's share of each cloud.
    """
    device, count = batch.pos.device, batch.num_graphs
    share = 0.6 + 0.4 * torch.rand(count, device=device)
    kept = torch.rand(batch.num_nodes, device=device) < share[batch.batch]
    pos, cloud = batch.pos[kept], batch.batch[kept]
    classes = one_hot(batch.y[cloud], num_classes).float()
    if torch.rand(()) < 0.5:
        beyond = pos @ normalize(torch.randn(3, device=device), dim=0) > 0.4 * torch.rand(()).item()
        cloud = (cloud + beyond) % count
    return pos, cloud, scatter(classes, cloud, reduce="mean")


def fit(model, clouds, device="cpu", **schedule):
    """Rare classes are drawn nearly as often as common ones."""
    y = torch.cat([cloud.y for cloud in clouds])
    sizes = y.bincount()

    def loader(epoch):
        sampler = WeightedRandomSampler(sizes[y] ** -0.75, 32 * math.ceil(len(y) / 32))
        return DataLoader(clouds, batch_size=32, sampler=sampler)

    def loss(batch):
        pos, cloud, shares = splice(augment(batch.to(device)), len(sizes))
        return cross_entropy(model(pos, cloud), shares, label_smoothing=0.2)

    return train(model, loader, loss, **schedule)


@torch.no_grad()
def accuracy(model, clouds, device="cpu"):
    batches = (batch.to(device) for batch in DataLoader(clouds, batch_size=64))
    return sum((model.eval()(b).argmax(1) == b.y).sum().item() for b in batches) / len(clouds)
