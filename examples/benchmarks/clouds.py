"""ModelNet10 with radius attention, dense attention and TMD, on clean and on damaged clouds."""

import statistics
import sys
import time
from pathlib import Path

import common
import torch
from torch_geometric.data import Data

from pyg_ctxdiff.models import PointCloudTransformer

sys.path.append(str(Path(__file__).parents[1]))
from classify_clouds import accuracy, load, train

VARIANTS = {"radius": {}, "dense": {"radius": None}, "tmd": {"mixer": "tmd"}}


def damage(clouds, jitter=0.0, keep=1.0):
    def one(pos):
        pos = pos[torch.randperm(len(pos))[: round(keep * len(pos))]]
        return pos + jitter * torch.randn_like(pos)

    return [Data(pos=one(cloud.pos), y=cloud.y) for cloud in clouds]


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()

    torch.manual_seed(0)
    training, test = load(str(args.data / "modelnet10_512.npz"))
    tests = {
        "Clean": test,
        "Jitter 0.03": damage(test, 0.03),
        "Half dropped": damage(test, keep=0.5),
    }
    common.header("Test accuracy, %", *tests, "Minutes", "Parameters")
    for name in args.variants:
        results = []
        for seed in range(args.seeds):
            torch.manual_seed(seed)
            model, start = PointCloudTransformer(10, preset="small", **VARIANTS[name]), time.time()
            train(model, training, args.epochs)
            minutes = (time.time() - start) / 60
            results.append([*(100 * accuracy(model, clouds) for clouds in tests.values()), minutes])
        *scores, minutes = zip(*results, strict=True)
        cells = (f"{statistics.mean(s):.1f} ({min(s):.1f}–{max(s):.1f})" for s in scores)
        common.row(
            name, *cells, statistics.mean(minutes), sum(p.numel() for p in model.parameters())
        )


if __name__ == "__main__":
    main()
