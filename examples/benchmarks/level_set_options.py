"""ChanVese under uneven light and on three regions, against scikit-image's thresholds.

Every method gets its best setting for each row, chosen on other draws than those reported.
"""

from functools import partial
from itertools import product

import common
import numpy as np
import torch
from level_sets import iou, shapes
from skimage import filters

from pyg_ctxdiff.models import ChanVese

SIZE = 256
SIGMAS = (0, 0.5, 1, 1.5, 2, 3, 4)
WINDOWS = (33, 65, 129, 257)


def lit(inside, outside, noise, light, seed):
    """Yield the shapes under light that varies fourfold, as a `"ramp"` or as a `"spot"`."""
    rng = np.random.default_rng([seed, 1])
    y, x = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]
    for grain, truth in shapes(SIZE, noise, seed):
        a, b = np.sin(rng.uniform(0, 2 * np.pi) + np.array([0, np.pi / 2]))
        glow = a * x + b * y if light == "ramp" else np.exp(-((x - a / 3) ** 2 + (y - b / 3) ** 2))
        glow = 0.25 + 0.75 * (glow - glow.min()) / np.ptp(glow)
        image = np.where(truth, inside, outside) * glow + (grain - truth)
        yield image.astype(np.float32), truth


def three(noise, seed):
    """Yield two overlapping shapes of values 1 and 2 on 0, so that each region meets each other."""
    rng = np.random.default_rng([seed, 2])
    masks = [truth for _, truth in shapes(SIZE, 0, seed)]
    for first, second in zip(masks, masks[1:] + masks[:1], strict=True):
        truth = np.where(np.roll(second, SIZE // 8, 1), 2, np.roll(first, -SIZE // 8, 1))
        yield (truth + rng.normal(0, noise, truth.shape)).astype(np.float32), truth


def ours(image, **options):
    return ChanVese(**options).predict(torch.from_numpy(image)[None, None])[0].numpy()


def sauvola(image, sigma, window, k):
    image = filters.gaussian(image, sigma)
    return image > filters.threshold_sauvola(image, window, k)


def local(image, sigma, window, offset):
    image = filters.gaussian(image, sigma)
    return image > filters.threshold_local(image, window, "mean", offset)


def multiotsu(image, sigma):
    image = filters.gaussian(image, sigma)
    return np.digitize(image, filters.threshold_multiotsu(image))


def tuned(method, grid, score, cases):
    """The method with the setting of the `grid` that scores best."""
    settings = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    methods = (partial(method, **setting) for setting in settings)
    return max(methods, key=lambda f: np.mean([score(f(x), truth) for x, truth in cases]))


def report(title, draw, methods, score):
    cases = [case for seed in range(3) for case in draw(seed)]
    for method, grid in methods:
        best = tuned(method, grid, score, list(draw(1000)))
        scores = np.array([score(best(x), truth) for x, truth in cases]).reshape(len(cases), -1)
        means = ", ".join(f"{mean:.1f}" for mean in scores.mean(0))
        time = common.seconds(partial(best, cases[0][0]))
        common.row(title, method.__name__, best.keywords, means, scores.min(), 1000 * time)


def uneven_light():
    def score(found, truth):  # The thresholds give masks, of either side. Ours must pick the side.
        return iou(found > 0, truth, either_side=found.dtype == bool)

    shared = {"sigma": SIGMAS[::2], "window": WINDOWS}
    levels = [sign * level for sign in (1, -1) for level in (0.02, 0.05, 0.1, 0.15, 0.2, 0.3)]
    methods = [
        (ours, {"window": WINDOWS}),
        (sauvola, shared | {"k": levels}),
        (local, shared | {"offset": [level / 2 for level in levels]}),
    ]
    common.header("Light, inside, outside, noise", "Method", "Setting", "IoU, %", "Worst", "ms")
    for light, scene in product(("ramp", "spot"), ((1, 0.5, 0.05), (0.5, 1, 0.05), (1, 0.5, 0.15))):
        report(f"{light}, {scene}", partial(lit, *scene, light), methods, score)


def three_regions():
    def score(found, truth):
        return [iou(found == label, truth == label) for label in range(3)]

    methods = [(ours, {"num_regions": [3]}), (multiotsu, {"sigma": SIGMAS})]
    common.header("Noise", "Method", "Setting", "IoU of each region, %", "Worst", "ms")
    for noise in (0.25, 0.5, 1.0):
        report(str(noise), partial(three, noise), methods, score)


if __name__ == "__main__":
    uneven_light()
    three_regions()
