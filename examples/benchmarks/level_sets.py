"""ChanVese against scikit-image's chan_vese, on batches, and as the number of pixels grows."""

import multiprocessing
import statistics
from functools import partial
from itertools import product

import common
import numpy as np
import torch
from skimage.filters import gaussian, threshold_otsu
from skimage.segmentation import chan_vese

from pyg_ctxdiff.models import ChanVese

NOISES = (0.25, 0.5, 1.0)
PEER_GRID = {
    "mu": (0.02, 0.05, 0.1, 0.25),
    "dt": (0.5, 5, 50),
    "init_level_set": ("checkerboard", 1, 3),
}


def shapes(size, noise, seed):
    """Yield noisy images of a disc, a ring, a flower and boxes, each with its truth."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j] + rng.uniform(-0.1, 0.1, (2, 1, 1))
    radius, angle = np.hypot(x, y), np.arctan2(y, x) + rng.uniform(0, 6)
    boxes = (abs(abs(x) - 0.45) < 0.2) & (abs(abs(y) - 0.45) < 0.15)
    ring, flower = abs(radius - 0.5) < 0.12, radius < 0.5 + 0.2 * np.sin(5 * angle)
    for truth in (radius < 0.5, ring, flower, boxes):
        yield (truth + rng.normal(0, noise, truth.shape)).astype(np.float32), truth


def ours(image, **options):
    return (ChanVese(**options)(torch.from_numpy(image)[None, None])[0] > 0).numpy()


def peer(image, init_level_set="checkerboard", **options):
    """A number as the start means Otsu's threshold of the image, smoothed by that much."""
    if init_level_set != "checkerboard":
        smooth = gaussian(image, init_level_set)
        init_level_set = smooth - threshold_otsu(smooth)
    return chan_vese(image, init_level_set=init_level_set, **options)


def iou(mask, truth, either_side=False):
    masks = [mask, ~mask] if either_side else [mask]
    return 100 * max((m & truth).sum() / (m | truth).sum() for m in masks)


def tuned(noise):
    """The peer's best options on other draws, and its fewest steps within 0.1 of their IoU."""
    cases = list(shapes(128, noise, seed=1000))

    def score(options, cases):
        return statistics.mean(iou(peer(x, **options), truth, True) for x, truth in cases)

    grid = [dict(zip(PEER_GRID, v, strict=True)) for v in product(*PEER_GRID.values())]
    grid.sort(key=lambda options: -score(options | {"tol": 0, "max_num_iter": 100}, cases))
    cases = list(shapes(256, noise, seed=1000))
    finalists = [
        o | {"tol": 0, "max_num_iter": n} for n in (5, 10, 20, 50, 100, 200) for o in grid[:4]
    ]
    scores = [score(options, cases) for options in finalists]
    return next(o for o, s in zip(finalists, scores, strict=True) if s >= max(scores) - 0.1)


def one_step():
    """The difference between 110 steps and 10, which leaves out what both do before the first."""
    image = next(shapes(512, 0.5, seed=0))[0]
    methods = {
        "Ours": lambda n: ours(image, num_steps=n, tol=0),
        "scikit-image, float32": lambda n: peer(image, max_num_iter=n, tol=0),
        "scikit-image, float64": lambda n: peer(image.astype(float), max_num_iter=n, tol=0),
    }
    times = [
        10 * (common.seconds(partial(f, 110)) - common.seconds(partial(f, 10)))
        for f in methods.values()
    ]
    common.header("A step at 512 × 512", *methods)
    common.row("ms", *times, digits=2)
    common.row("Times ours", *(time / times[0] for time in times))


def converged():
    common.header("Noise", "Method", "IoU, %", "ms", "Times ours")
    for noise in NOISES:
        cases = [case for seed in (0, 1) for case in shapes(256, noise, seed)]
        options, times = tuned(noise), []
        methods = {"Ours": ours, "scikit-image": peer, str(options): partial(peer, **options)}
        for name, f in methods.items():
            score = statistics.mean(iou(f(x), truth, f is not ours) for x, truth in cases)
            times.append(statistics.mean(common.seconds(partial(f, x), 1) for x, _ in cases))
            common.row(str(noise), name, f"{score:.2f}", 1000 * times[-1], times[-1] / times[0])


def batches():
    """Noisy discs of radius 6 to 14, as a batch and laid side by side in one image."""
    generator = torch.Generator().manual_seed(0)
    y, x = torch.meshgrid([torch.arange(32) - 15.5] * 2, indexing="ij")
    discs = y.hypot(x) < 6 + 8 * torch.rand(1000, 1, 1, 1, generator=generator)
    batch = discs + 0.3 * torch.randn(discs.shape, generator=generator)
    mosaic = batch.view(25, 40, 32, 32).transpose(1, 2).reshape(1, 1, 800, 1280)
    common.header("Options", "1,000 of 32 × 32, ms", "One of 800 × 1280, ms", "Ratio")
    for options in ({}, {"window": 32}):
        many, one = (common.seconds(partial(ChanVese(**options), x)) for x in (batch, mosaic))
        common.row(str(options), 1000 * many, 1000 * one, many / one, digits=2)


def measure(size, ndim):
    axes = torch.meshgrid([torch.linspace(-1, 1, size)] * ndim, indexing="ij")
    truth = sum(axis**2 for axis in axes) < 0.4
    image = (truth + 0.5 * torch.randn(truth.shape)).numpy()
    with common.PeakMemory() as memory:
        time = common.seconds(partial(ours, image), 3)
    return time, memory.gigabytes, iou(ours(image), truth.numpy())


def growth():
    common.header("Pixels", "ms to converge", "GB", "IoU, %")
    for ndim, sizes in ((2, (256, 512, 1024, 2048)), (3, (32, 50, 80, 128))):
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            results = [pool.apply(measure, (size, ndim)) for size in sizes]
        for size, (time, gigabytes, score) in zip(sizes, results, strict=True):
            common.row(" × ".join([str(size)] * ndim), 1000 * time, gigabytes, score, digits=2)
        slope = common.slope([size**ndim for size in sizes], [result[0] for result in results])
        common.row("Log-log slope", slope, "", "", digits=2)


if __name__ == "__main__":
    one_step()
    converged()
    batches()
    growth()
