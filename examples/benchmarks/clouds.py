"""ModelNet10 with radius attention, dense attention and TMD, on clean and on damaged clouds."""

import statistics

import common
import torch
from recipes.clouds import accuracy, fit, load
from torch_geometric.data import Data

from pyg_ctxdiff.models import PointCloudTransformer

VARIANTS = {"radius": {}, "dense": {"radius": None}, "tmd": {"mixer": "tmd"}}


def damage(clouds, jitter=0.0, keep=1.0):
    def one(pos):
        pos = pos[torch.randperm(len(pos))[: round(keep * len(pos))]]
        return pos + jitter * torch.randn_like(pos)

    return [Data(pos=one(cloud.pos), y=cloud.y) for cloud in clouds]


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()

    torch.manual_seed(0)
    training, test = load(args.data / "modelnet10_512.npz")
    tests = {
        "Clean": test,
        "Jitter 0.03": damage(test, 0.03),
        "Half dropped": damage(test, keep=0.5),
    }
    common.header("Test accuracy, %", *tests, "Steps", "Parameters")
    for name in args.variants:
        results = []
        for seed in range(args.seeds):
            torch.manual_seed(seed)
            model = PointCloudTransformer(10, preset="small", **VARIANTS[name])
            steps = fit(model, training, minutes=args.minutes)
            results.append([*(100 * accuracy(model, clouds) for clouds in tests.values()), steps])
        *scores, steps = zip(*results, strict=True)
        cells = (f"{statistics.mean(s):.1f} ({min(s):.1f}–{max(s):.1f})" for s in scores)
        size = sum(p.numel() for p in model.parameters())
        common.row(name, *cells, round(statistics.mean(steps)), size)


if __name__ == "__main__":
    main()
