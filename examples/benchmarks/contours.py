"""DeepActiveContour on horses and huts, against its own encoder and without each of its parts."""

import statistics
import time

import common
import torch
from recipes.contours import distort, fit, load, scores, share

from pyg_ctxdiff.models import DeepActiveContour
from pyg_ctxdiff.nn import LevelSetStep

VARIANTS = {
    "default": {},
    "encoder": {"num_steps": 0},
    "tmd": {"tmd": True},
    "constant-weights": {"weight_maps": False},
    "color-encoder": {"color_encoder": True},
    "few-masks": {},
    "few-masks-energy": {},
    "few-masks-pseudo": {},
    "few-masks-pseudo-start": {},  # The pseudo-masks come from φ₀.
    "few-masks-pseudo-same": {},  # They are for the labelled images: equal work, no new image.
    "few-masks-pseudo-encoder": {"num_steps": 0},
}


class WithEnergy(DeepActiveContour):
    """Adds the energy of 8 unlabelled images to each loss."""

    def __init__(self, unlabelled, aligned):
        super().__init__(3)
        self.unlabelled, self.aligned = unlabelled, aligned

    def loss(self, image, mask):
        others = self.unlabelled[torch.randint(len(self.unlabelled), (8,))]
        others, _ = distort(others, mask, self.aligned)
        return super().loss(image, mask) + 0.1 * self.energy_loss(others)


class TaughtByStart(DeepActiveContour):
    def pseudo_mask(self, image, **options):
        steps, self.num_steps = self.num_steps, 0
        mask = super().pseudo_mask(image, **options)
        self.num_steps = steps
        return mask


def load_set(folder, name):
    if name == "huts":
        return load(folder / "bing_huts.npz", "mask_single")
    training, test = load(folder / "weizmann_horses.npz")
    unseen = torch.arange(278, 327) != 293  # That photograph is also in the training set.
    return training, [part[unseen] for part in test]


@torch.no_grad()
def diagnose(model, x, y):
    """The IoU of φ₀, and how often the true mask has less energy than the model's, in %.

    The energy is that of `energy_loss`, on the colours and then on the learned features.
    """
    maps, shapes = model.eval().maps(x), torch.tensor(y.shape[1:]).expand(len(y), 2)
    start, found = maps["phi0"] > 0, maps["phi"] > 0

    def energy(mask, values):
        phi, values = torch.where(mask, 1e3, -1e3).flatten(), values.movedim(1, -1).flatten(0, 2)
        return LevelSetStep().energy(phi, values, grid_shape=shapes, mu=0.3)

    lower = [energy(y, v) < energy(found, v) for v in (3 * x, model.encoder(x)[:, 4:].tanh())]
    return [100 * v.float().mean().item() for v in (share(start & y, start | y), *lower)]


def run(args, variant, seed):
    (x, y), test = load_set(args.data, args.set)
    torch.manual_seed(seed)
    options = {"aligned": args.set == "huts", "bfloat16": args.bfloat16, "epochs": args.epochs}
    if variant.startswith("few-masks"):
        kept, rest = torch.randperm(len(x)).tensor_split([len(x) // 10])
        x, y, others = x[kept], y[kept], x[kept if variant.endswith("same") else rest]
        options["unlabelled"] = others if "pseudo" in variant else None
    if variant.endswith("energy"):
        model = WithEnergy(others, options["aligned"])
    else:
        kind = TaughtByStart if variant.endswith("start") else DeepActiveContour
        model = kind(3, **VARIANTS[variant])
    start = time.process_time()
    fit(model, x, y, **options)
    minutes = (time.process_time() - start) / 60
    return *scores(model, *test), *diagnose(model, *test), minutes


def main():
    parser = common.parser(__doc__)
    parser.add_argument("set", choices=["horses", "huts"])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--epochs", type=int, default=15, help="of 100 steps each")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--bfloat16", action="store_true", help="in the encoder")
    args = parser.parse_args()

    lower = [f"Truth has less energy on {name}, %" for name in ("colours", "features")]
    common.header(args.set, "IoU, %", "Boundary F, %", "IoU of φ₀, %", *lower, "Processor minutes")
    for variant in args.variants:
        *results, minutes = zip(*(run(args, variant, s) for s in range(args.seeds)), strict=True)
        cells = (f"{statistics.mean(r):.1f} ({min(r):.1f}–{max(r):.1f})" for r in results)
        common.row(variant, *cells, statistics.mean(minutes))


if __name__ == "__main__":
    main()
