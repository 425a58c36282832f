"""How the FewShotEGNN and its encoder are trained on Omniglot."""

import numpy as np
import torch
from torch.nn import BatchNorm2d, Conv2d, ReLU, Sequential
from torch.nn.functional import affine_grid, cross_entropy, grid_sample, normalize
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader
from torch_geometric.utils import scatter

from pyg_ctxdiff.episodes import Episodes
from recipes.schedule import train


def load(path):
    """Return images [N, 1, H, W] in [0, 1] with their classes, for training and for the test."""
    arrays = np.load(path)
    x, y, test = arrays["x"], arrays["y"], arrays["split"] == 1
    x, y = torch.tensor(x / x.max()).float()[:, None], torch.tensor(y).long()
    return (x[~test], y[~test]), (x[test], y[test])


def with_turned_classes(x, y):
    """Each of the eight ways to turn and mirror a class is a new class."""
    turned = [image.rot90(k, (2, 3)) for image in (x, x.flip(3)) for k in range(4)]
    return torch.cat(turned), torch.cat([8 * y + k for k in range(8)])


def distort(x):
    noise = torch.randn(len(x), 2, 3, device=x.device) * x.new_tensor([0.08, 0.08, 0.06])
    grid = affine_grid(torch.eye(2, 3, device=x.device) + noise, x.shape, align_corners=False)
    return grid_sample(x, grid, align_corners=False)


class Encoder(torch.nn.Module):
    """Five convolutions, from images of any size to 128 features."""

    def __init__(self, bfloat16=False):
        super().__init__()
        shapes = ((1, 32, 4, 2), (32, 64, 3, 2), (64, 64, 3, 1), (64, 96, 3, 2), (96, 128, 3, 2))
        blocks = ((Conv2d(*s, 1, bias=False), BatchNorm2d(s[1]), ReLU(True)) for s in shapes)
        self.convs = Sequential(*(layer for block in blocks for layer in block))
        self.convs.to(memory_format=torch.channels_last)
        self.linear, self.bfloat16 = torch.nn.Linear(128 * 2 * 2, 128), bfloat16

    def forward(self, x):
        x = torch.nn.functional.interpolate(x, 28, mode="bilinear") if x.size(2) != 28 else x
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.bfloat16):
            return self.linear(self.convs(x).flatten(1)).float()


def prototype_logits(z, episode):
    """Each sample's likeness to the mean support of each class."""
    prototypes = scatter(z[episode.train_mask], episode.y[episode.train_mask], reduce="mean")
    return 14 * normalize(z) @ normalize(prototypes).T


def fit(model, x, y, device="cpu", layers_every=10, **schedule):
    """Most steps train only the encoder, as a prototypical network on many classes at once.

    The others train the whole model, on small and large episodes. Their few classes give the
    encoder a noisy gradient, so their loss is scaled down, which Adam undoes for the graph layers.
    """
    x, y = with_turned_classes(x, y)
    seed, num_classes = 1000 + 10 * (torch.initial_seed() % 2**32), len(y.unique())
    wide = Episodes(x, y, 2**62, way=min(60, num_classes), queries=2, seed=seed)
    mixed = [
        Episodes(x, y, 2**62, way=way, queries=queries, concentration=2, seed=seed + n)
        for n, (way, queries) in enumerate([(5, 1), (5, 11), (15, 4)], start=1)
    ]

    def loss(step):
        if layers_every and step % layers_every == 0:
            batch = Batch.from_data_list([episodes[step] for episodes in mixed]).to(device)
            return 0.03 * model.loss(batch.update({"x": distort(batch.x)}))
        episode = wide[step].to(device)
        logits = prototype_logits(model.embed(distort(episode.x)), episode)
        return cross_entropy(logits[episode.test_mask], episode.y[episode.test_mask])

    return train(model, lambda epoch: range(100 * epoch, 100 * epoch + 100), loss, **schedule)


@torch.no_grad()
def accuracy(predict, episodes, device="cpu"):
    """The mean over episodes in %, and half the width of its 95% interval."""
    shares = []
    for batch in DataLoader(episodes, batch_size=10):
        right = predict(batch.to(device)) == batch.y
        shares.append(right[batch.test_mask].view(batch.num_graphs, -1).float().mean(1))
    shares = 100 * torch.cat(shares)
    return shares.mean().item(), 1.96 * shares.std().item() / len(shares) ** 0.5
