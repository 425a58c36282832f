"""ScribbleSegmentation against scikit-image's random walker and its trainable segmentation.

A stroke is the straight line between two random pixels of a region's interior, cut where it leaves
the interior. The peers get their best setting for each row, chosen on other strokes.
"""

import multiprocessing
import warnings
from functools import partial
from itertools import product
from time import perf_counter

import common
import numpy as np
import skimage
import torch
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier

from pyg_ctxdiff.models import ScribbleSegmentation

WALKER = {"beta": (30, 130, 500, 2000, 8000, 30_000, 130_000, 500_000), "sigma": (0, 1)}
FOREST = {"sigma_max": (2, 4, 16)}


def stroke(region, rng):
    depth = ndimage.distance_transform_edt(region)
    interior = depth > min(2, depth.max() / 2)
    line = np.array(skimage.draw.line_nd(*rng.choice(np.argwhere(interior), 2), endpoint=True))
    return tuple(line[:, : interior[tuple(line)].cumprod().sum()])


def scribble(objects, counts, rng):
    """2 on the objects and 1 around them. With no count for the objects, each has a stroke."""
    markers = np.zeros(objects.shape, int)
    for _ in range(counts[1]):
        markers[stroke(objects == 0, rng)] = 1
    regions = [objects > 0] * counts[0] if counts[0] else (objects == k for k in ids(objects))
    for region in regions:
        markers[stroke(region, rng)] = 2
    return markers


def ids(objects):
    return np.unique(objects[objects > 0])


def ours(image, markers):
    return ScribbleSegmentation()(torch.from_numpy(image).movedim(-1, 0)[None], markers)[0].numpy()


def walker(image, markers, beta, sigma=0, mode="bf"):
    image = skimage.filters.gaussian(image, sigma, channel_axis=-1) if sigma else image
    return skimage.segmentation.random_walker(image, markers, beta, mode, channel_axis=-1)


def forest(image, markers, sigma_max):
    x = skimage.feature.multiscale_basic_features(image, sigma_max=sigma_max, channel_axis=-1)
    trees = RandomForestClassifier(50, max_depth=10, class_weight="balanced", random_state=0)
    return skimage.future.predict_segmenter(x, skimage.future.fit_segmenter(markers, x, trees))


def iou(labels, objects):
    found, truth = labels == 2, objects > 0
    return 100 * (found & truth).sum() / (found | truth).sum()


def mean_iou(method, cases):
    return np.mean([iou(method(image, markers), objects) for image, markers, objects in cases])


def tuned(method, grid, cases):
    settings = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    return max((partial(method, **s) for s in settings), key=partial(mean_iou, cases=cases))


def draw(pairs, counts, seed):
    rng = np.random.default_rng(seed)
    return [(image, scribble(objects, counts, rng), objects) for image, objects in pairs]


def photographs(folder, name, mask, skip=()):
    arrays = np.load(folder / f"{name}.npz")
    test = np.setdiff1d(np.flatnonzero(arrays["split"] == 1), skip)[:48]
    return list(zip(np.float32(arrays["image"][test] / 255), arrays[mask][test], strict=True))


def micrograph(folder, image, mask, part=...):
    image, mask = (skimage.io.imread(folder / "cells" / f"{n}.tif")[part] for n in (image, mask))
    return np.float32((image - image.min()) / np.ptp(image))[..., None], mask


def accuracy(folder):
    colony = np.s_[-1, 220:520, 90:390]
    sets = {
        "horses": photographs(folder, "weizmann_horses", "mask", skip=[293]),
        "huts": photographs(folder, "bing_huts", "mask_single"),
        "nuclei": [micrograph(folder, "img2d", "mask2d")] * 5,
        "bacteria": [micrograph(folder, "trpL_150310-11_img", "trpL_150310-11_mask", colony)] * 5,
    }
    common.header("Set", "Strokes", "Ours", "random_walker", "Setting", "Random forest", "Setting")
    for name, pairs in sets.items():
        many = name in ("nuclei", "bacteria")
        for counts in [(3, 5), (None, 30)] if many else [(1, 2), (3, 5)]:
            trial, cases = draw(pairs[: 2 if many else 24], counts, 1000), draw(pairs, counts, 0)
            peers = tuned(walker, WALKER, trial), tuned(forest, FOREST, trial)
            cells = [cell for peer in peers for cell in (mean_iou(peer, cases), peer.keywords)]
            common.row(name, counts, mean_iou(ours, cases), *cells)


def ball(side, ndim):
    """A noisy ball with 3 strokes, and 5 around it."""
    objects = (np.square(np.indices((side,) * ndim) / side - 0.5).sum(0) < 0.1).astype(int)
    image = objects + np.random.default_rng(0).normal(0, 0.3, objects.shape)
    return draw([(np.float32(image / np.ptp(image))[..., None], objects)], (3, 5), 0)[0]


def speed(folder):
    """The walker has the β at which its fastest mode does best on a smaller ball, or as above."""
    nuclei = draw([micrograph(folder, "img2d", "mask2d")], (None, 30), 0)[0]
    common.header("Image", "Method", "IoU", "Seconds", "Ratio")
    for name, case, small in (
        ("nuclei, 512²", nuclei, nuclei),
        ("ball, 512²", ball(512, 2), ball(128, 2)),
        ("ball, 128³", ball(128, 3), ball(32, 3)),
    ):
        image, markers, objects = case
        time = common.seconds(partial(ours, image, markers))
        common.row(name, "ours", iou(ours(image, markers), objects), f"{time:.3f}", 1.0)
        best = tuned(partial(walker, mode="cg_mg"), {"beta": WALKER["beta"][:4]}, [small])
        for mode in ("cg_mg", "cg_j", "bf")[: 5 - markers.ndim]:
            start = perf_counter()
            labels = best(image, markers, mode=mode)
            taken = perf_counter() - start
            method = f"{mode}, β = {best.keywords['beta']}"
            common.row(name, method, iou(labels, objects), taken, taken / time)

    image, markers, objects = nuclei
    solve = partial(ScribbleSegmentation().solve, torch.from_numpy(image).movedim(-1, 0)[None])
    first = solve(markers)
    markers[stroke(objects == 0, np.random.default_rng(1))] = 1
    cold, warm = (common.seconds(partial(solve, markers, init=init)) for init in (None, first))
    print(f"\nAfter one more stroke: {cold:.3f} s, and {warm:.3f} s with init")


def measure(side, ndim):
    case = ball(side, ndim)[:2]
    ours(*ball(110 if ndim == 2 else 36, ndim)[:2])
    with common.PeakMemory() as memory:
        ours(*case)
    return common.seconds(partial(ours, *case), 3), memory.gigabytes


def growth():
    common.header("Sides", "Seconds", "Slope", "GB", "Slope")
    for sides, ndim in (((512, 1024, 2048), 2), ((64, 128, 192), 3)):
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            columns = zip(*(pool.apply(measure, (side, ndim)) for side in sides), strict=True)
        pixels = np.power(sides, ndim)
        cells = [c for v in columns for c in (np.round(v, 2), common.slope(pixels, v))]
        common.row(sides, *cells, digits=2)


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("part", choices=["accuracy", "speed"])
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="skimage")
    if args.part == "accuracy":
        accuracy(args.data)
    else:
        speed(args.data)
        growth()
