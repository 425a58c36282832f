"""Train a FewShotEGNN, test it on classes that it has never seen, and draw its edge labels.

With no arguments it learns from the digits 0 to 4 and is tested on 5 to 9. Run it again to resume
from its checkpoint. An epoch is 100 steps. An episode is saved as GraphML beside the picture.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import torch
from sklearn.datasets import load_digits
from torch.nn import BatchNorm2d, Conv2d, ReLU, Sequential
from torch.nn.functional import affine_grid, cross_entropy, grid_sample, normalize
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader
from torch_geometric.utils import scatter, to_dense_adj
from training import train, training_parser

from pyg_ctxdiff.episodes import Episodes
from pyg_ctxdiff.inspection import to_networkx
from pyg_ctxdiff.models import FewShotEGNN


def load(path=None):
    """Return images [N, 1, H, W] in [0, 1] with their classes, for training and for the test."""
    if path is None:
        digits = load_digits()
        x, y, test = digits.images, digits.target, digits.target >= 5
    else:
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


def draw(graph, path):
    """The edge labels as matrices, with the samples sorted by class and each support first."""
    order = (2 * graph.y + graph.test_mask).argsort()
    labels = to_dense_adj(graph.edge_index, edge_attr=graph.edge_label)[0][order][:, order]
    figure, axes = plt.subplots(1, labels.size(2), figsize=(13, 3.4), layout="constrained")
    supports = graph.train_mask[order].nonzero()[:, 0]
    for layer, ax in enumerate(axes):
        image = ax.imshow(labels[:, :, layer].fill_diagonal_(torch.nan), vmin=0, vmax=1)
        ax.set(title=f"Layer {layer}" if layer else "Start", yticks=[])
        ax.set_xticks(supports, graph.y[order][supports].tolist())
    figure.supxlabel("each class's support, followed by its queries", size="medium")
    figure.colorbar(image, ax=axes, label="same class")
    figure.savefig(path, dpi=90)


def main():
    data_help = (
        "an .npz file with grey images x [N, H, W], their classes y [N], and split [N] "
        "(0 to train, 1 to test), such as Omniglot"
    )
    parser = training_parser(__doc__, data_help, epochs=5, out="episode.png")
    parser.add_argument("--tmd", action="store_true")
    parser.add_argument("--bfloat16", action="store_true", help="faster where the hardware has it")
    args = parser.parse_args()

    torch.manual_seed(0)
    training, test = load(args.data)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    episodes = Episodes(*test, 200, way=5, queries=5, concentration=2)
    model = FewShotEGNN(128, encoder=Encoder(args.bfloat16), tmd=args.tmd, propagate=True).to(
        args.device
    )
    name = Path(args.data or "digits").stem + "-tmd" * args.tmd
    checkpoint = args.checkpoint or Path(f"{name}-few-shot.pt")
    fit(model, *training, args.device, epochs=args.epochs, checkpoint=checkpoint)
    mean, margin = accuracy(model.eval().predict, episodes, args.device)
    print(f"5-way 1-shot accuracy on new classes: {mean:.1f}% ± {margin:.1f}")

    graph = model.cpu().annotate(episodes[0])
    draw(graph, args.out)
    nx.write_graphml(to_networkx(graph), args.out.with_suffix(".graphml"))
    print(f"Saved {checkpoint}, {args.out} and {args.out.with_suffix('.graphml')}")


if __name__ == "__main__":
    main()
