"""DeepActiveContour on horses and huts, against its own encoder and without each of its parts."""

import statistics
import sys
import time
from pathlib import Path

import common
import torch

from pyg_ctxdiff.models import DeepActiveContour

sys.path.append(str(Path(__file__).parents[1]))
from learn_contours import fit, load, scores

VARIANTS = {
    "default": {},
    "encoder": {"num_steps": 0},
    "tmd": {"tmd": True},
    "constant-weights": {"weight_maps": False},
    "color-encoder": {"color_encoder": True},
    "few-masks": {},
    "few-masks-energy": {},
}


def load_set(folder, name):
    if name == "huts":
        return load(folder / "bing_huts.npz", "mask_single")
    training, test = load(folder / "weizmann_horses.npz")
    unseen = torch.arange(278, 327) != 293  # That photograph is also in the training set.
    return training, [part[unseen] for part in test]


def run(args, variant, seed):
    (x, y), test = load_set(args.data, args.set)
    torch.manual_seed(seed)
    options = {"aligned": args.set == "huts", "bfloat16": args.bfloat16, "epochs": args.epochs}
    if variant.startswith("few-masks"):
        kept, rest = torch.randperm(len(x)).tensor_split([len(x) // 10])
        options["unlabelled"] = x[rest] if variant.endswith("energy") else None
        x, y = x[kept], y[kept]
    model, start = DeepActiveContour(3, **VARIANTS[variant]), time.process_time()
    fit(model, x, y, **options)
    minutes = (time.process_time() - start) / 60
    return *scores(model, *test), minutes


def main():
    parser = common.parser(__doc__)
    parser.add_argument("set", choices=["horses", "huts"])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--epochs", type=int, default=15, help="of 100 steps each")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--bfloat16", action="store_true", help="in the encoder")
    args = parser.parse_args()

    common.header(args.set, "IoU, %", "Boundary F, %", "Processor minutes")
    for variant in args.variants:
        *results, minutes = zip(*(run(args, variant, s) for s in range(args.seeds)), strict=True)
        cells = (f"{statistics.mean(r):.1f} ({min(r):.1f}–{max(r):.1f})" for r in results)
        common.row(variant, *cells, statistics.mean(minutes))


if __name__ == "__main__":
    main()
