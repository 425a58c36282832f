"""Train a PointCloudTransformer on shapes, and draw what one point attends to.

With no arguments it samples simple shapes itself. Run it again to resume from its checkpoint.
Under `torchrun --nproc-per-node N` it trains with DistributedDataParallel.
"""

import math
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
import torch.distributed as dist
import torch_geometric.transforms as T
from processes import join_processes, one_process_first
from torch.nn.functional import cross_entropy, normalize, one_hot
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import WeightedRandomSampler
from torch_geometric.data import Data
from torch_geometric.datasets import GeometricShapes, ModelNet
from torch_geometric.loader import DataLoader
from torch_geometric.utils import scatter
from training import train, training_parser

from pyg_ctxdiff.models import PointCloudTransformer


def simple_shapes(count):
    """Spheres, cubes, cylinders and octahedra of varying proportions and numbers of points."""
    clouds = []
    for index in range(count):
        p = torch.randn(int(torch.randint(300, 500, ())), 3)
        cylinder = torch.maximum(p[:, :2].norm(dim=1), p[:, 2].abs())
        size = (p.norm(dim=1), p.abs().amax(1), cylinder, p.abs().sum(1))[index % 4]
        pos = p / size[:, None] * (0.6 + 0.4 * torch.rand(3))
        clouds.append(Data(pos=pos / pos.norm(dim=1).max(), y=torch.tensor([index % 4])))
    return clouds


def load(source=None, root=None):
    """Return the training clouds and the test clouds, each in the unit ball."""
    if source is None:
        return simple_shapes(320), simple_shapes(80)
    if source.endswith(".npz"):
        arrays = np.load(source)
        pos, y = torch.tensor(arrays["pos"]).float(), torch.tensor(arrays["y"]).long()
        clouds = [Data(pos=p, y=label[None]) for p, label in zip(pos, y, strict=True)]
        parts = [[clouds[i] for i in np.flatnonzero(arrays["split"] == s)] for s in (0, 1)]
    elif source == "GeometricShapes":
        parts = [GeometricShapes(root, train, T.SamplePoints(512)) for train in (True, False)]
    else:
        parts = [ModelNet(root, source[-2:], train, T.SamplePoints(512)) for train in (True, False)]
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
    ranks = dist.get_world_size() if dist.is_initialized() else 1
    forward = DistributedDataParallel(model) if ranks > 1 else model

    def loader(epoch):
        if ranks > 1:  # Each process draws its own share of the epoch.
            torch.manual_seed(epoch * ranks + dist.get_rank())
        sampler = WeightedRandomSampler(sizes[y] ** -0.75, 32 * math.ceil(len(y) / 32 / ranks))
        return DataLoader(clouds, batch_size=32, sampler=sampler)

    def loss(batch):
        pos, cloud, shares = splice(augment(batch.to(device)), len(sizes))
        return cross_entropy(forward(pos, cloud), shares, label_smoothing=0.2)

    return train(model, loader, loss, **schedule)


@torch.no_grad()
def accuracy(model, clouds, device="cpu"):
    batches = (batch.to(device) for batch in DataLoader(clouds, batch_size=64))
    return sum((model.eval()(b).argmax(1) == b.y).sum().item() for b in batches) / len(clouds)


def draw(model, cloud, path):
    """Draw the layer whose attention is least even."""
    graph = model.cpu().eval().annotate(cloud)
    (source, target), layer = graph.edge_index, graph.attention.square().sum(0).argmax()
    weight, centre = graph.attention[:, layer], target.mode().values
    near = target == centre
    received = scatter(weight, source)

    figure = plt.figure(figsize=(11, 4.6), layout="constrained")
    axes = figure.subplots(1, 3, subplot_kw={"projection": "3d", "computed_zorder": False})
    titles = (
        f"{len(graph.pos)} centres stand for {len(cloud.pos)} points,\n"
        f"and the starred one has {near.sum()} within its radius",
        f"Its attention in layer {layer + 1}:\nthe thickest line has {weight[near].max():.0%}",
        f"The attention that each centre gets in all:\n"
        f"the largest gets {received.max():.0f} times the mean",
    )
    for ax, title in zip(axes, titles, strict=True):
        ax.scatter(*cloud.pos.T, s=5, c="0.7")
        ax.set_title(title, size="medium")
        ax.set_box_aspect(np.ptp(cloud.pos.numpy(), axis=0) + 0.01, zoom=1.15)
        ax.set_axis_off()
    axes[0].scatter(*graph.pos.T, s=30, c="white", ec="C0", depthshade=False)
    axes[0].scatter(*graph.pos[source[near]].T, s=30, c="C0", depthshade=False)
    for other, share in zip(source[near], weight[near] / weight[near].max(), strict=True):
        axes[1].plot(*graph.pos[torch.stack([centre, other])].T, c="C0", lw=0.2 + 6 * share.item())
    for ax in axes[:2]:
        ax.scatter(*graph.pos[centre], s=220, c="red", marker="*", zorder=5)
    axes[2].scatter(*graph.pos.T, s=50 * received, c="C1", ec="black", lw=0.3, depthshade=False)
    figure.savefig(path, dpi=90)


def main():
    data_help = (
        "ModelNet10, ModelNet40, GeometricShapes, or an .npz file with "
        "pos [clouds, points, 3], y [clouds] and split [clouds] (0 to train, 1 to test)"
    )
    parser = training_parser(__doc__, data_help, epochs=10, out="attention.png")
    parser.add_argument("--root", help="where PyG keeps the data set; by default data/NAME")
    parser.add_argument("--preset", choices=("small", "full"), default="small")
    args = parser.parse_args()
    known = (None, "ModelNet10", "ModelNet40", "GeometricShapes")
    if args.data not in known and not args.data.endswith(".npz"):
        parser.error(f"data must be one of {', '.join(known[1:])}, or an .npz file")

    if dist.is_torchelastic_launched():
        join_processes(args.device)
    torch.manual_seed(0)
    name = Path(args.data or "shapes").stem
    with one_process_first():
        training, test = load(args.data, args.root or f"data/{name}")
    if not (training and test):
        parser.error("'split' must mark some clouds with 0 and some with 1")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    num_classes = max(int(cloud.y) for cloud in training) + 1
    model = PointCloudTransformer(num_classes, preset=args.preset).to(args.device)
    checkpoint = args.checkpoint or Path(f"{name}-{args.preset}.pt")
    fit(model, training, args.device, epochs=args.epochs, checkpoint=checkpoint)
    if dist.is_initialized():
        rank = dist.get_rank()
        dist.destroy_process_group()
        if rank > 0:
            return
    print(f"Test accuracy: {accuracy(model, test, args.device):.1%}")
    draw(model, test[len(test) // 4], args.out)
    print(f"Saved {checkpoint} and {args.out}")


if __name__ == "__main__":
    main()
