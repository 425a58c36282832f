"""Train a DeepActiveContour on a data set of pixel grids, beside its U-Net alone."""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import interpolate
from torch.utils.data import RandomSampler
from torch_geometric.data import InMemoryDataset
from torch_geometric.loader import DataLoader
from torch_geometric.utils import scatter

from pyg_ctxdiff.models import DeepActiveContour
from pyg_ctxdiff.transforms import from_image

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", type=Path, help="with images/NAME.* and masks/NAME.png; or blobs")
parser.add_argument("--steps", type=int, default=200, help="of 8 images each")
parser.add_argument("--device", default="cpu")
args = parser.parse_args()
torch.manual_seed(0)


class PixelGrids(InMemoryDataset):
    """A graph for each pair of an image [H, W, C] and its mask [H, W]. Their sizes may differ."""

    def __init__(self, pairs):
        super().__init__()
        grids = [from_image(image, mask, channel_axis=-1) for image, mask in pairs]
        self.data, self.slices = self.collate(grids)


def read(root):
    for path in sorted((root / "images").glob("[!.]*")):
        mask = Image.open(root / "masks" / f"{path.stem}.png").convert("L")
        yield np.array(Image.open(path).convert("RGB")), np.array(mask) > 0


def blobs(count=200, size=32):
    """Faint blobs among stripes and noise."""
    for mask in interpolate(torch.randn(count, 1, 4, 4), size, mode="bicubic")[:, 0] > 0.3:
        stripes, noise = torch.arange(size).sin()[:, None], torch.randn(size, size, 3)
        yield 0.4 + 0.2 * mask[..., None] + 0.2 * stripes * torch.rand(3) + 0.1 * noise, mask


dataset = PixelGrids(read(args.root) if args.root else blobs()).shuffle()
train_set, test_set = dataset[:0.8], dataset[0.8:]


def train(model):
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, args.steps)
    sampler = RandomSampler(train_set, num_samples=8 * args.steps)
    for batch in DataLoader(train_set, batch_size=8, sampler=sampler):
        optimizer.zero_grad()
        model.loss(batch.to(args.device)).backward()
        optimizer.step()
        schedule.step()


@torch.no_grad()
def mean_iou(model):
    ious = []
    for batch in DataLoader(test_set, batch_size=8):
        batch = batch.to(args.device)
        found, truth = model(batch) > 0, batch.y.bool()
        both, either = (scatter(m.float(), batch.batch) for m in (found & truth, found | truth))
        ious.append((both / either).nan_to_num(1))
    return torch.cat(ious).mean()


print(f"Mean IoU on {len(test_set)} test images")
for name, options in {"U-Net": {"num_steps": 0}, "DeepActiveContour": {}}.items():
    torch.manual_seed(0)
    model = DeepActiveContour(dataset.num_features, **options).to(args.device)
    train(model)
    print(f"{name:>17}: {mean_iou(model.eval()):.1%}")
