"""ScribbleSegmentation against scikit-image's random walker and its trainable segmentation.

A stroke is the straight line between two random pixels of a region's interior, cut where it leaves
the interior. The peers get their best setting for each row, chosen on other strokes. A frame
and a core leave no others, so there the peers are tuned on marks that they are scored on.
"""

import multiprocessing
import warnings
from functools import partial
from itertools import permutations, product
from time import perf_counter

import common
import numpy as np
import skimage
import torch
from sklearn.ensemble import RandomForestClassifier
from strokes import marks, shapes

from pyg_ctxdiff.models import ScribbleSegmentation

WALKER = {"beta": (30, 130, 500, 2000, 8000, 30_000, 130_000, 500_000), "sigma": (0, 1)}
FOREST = {"sigma_max": (2, 4, 16)}
FRAME = "a frame and a core"


def stroke(region, rng):
    return marks.line(rng, marks.interior(region))


def scribble(objects, counts, rng):
    """2 on the objects and 1 around them. With no count for the objects, each has a stroke."""
    if counts == FRAME:
        return marks.frame_and_core(objects, np.int64(objects > 0))
    markers = np.zeros(objects.shape, int)
    for _ in range(counts[1]):
        markers[stroke(objects == 0, rng)] = 1
    regions = [objects > 0] * counts[0] if counts[0] else (objects == k for k in ids(objects))
    for region in regions:
        markers[stroke(region, rng)] = 2
    return markers


def ids(objects):
    return np.unique(objects[objects > 0])


def as_batch(image):
    return torch.from_numpy(image).movedim(-1, 0)[None]


def ours(image, markers):
    return ScribbleSegmentation()(as_batch(image), markers)[0].numpy()


def walker(image, markers, beta, sigma=0, mode=None):
    mode = mode or ("bf" if markers.ndim == 2 else "cg_mg")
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


def mosaics():
    """Two of scikit-image's textures, of equal mean and deviation, in random blobs."""
    textures = [getattr(skimage.data, name)()[::2, ::2] for name in ("brick", "grass", "gravel")]
    textures, rng = [(t - t.mean()) / t.std() for t in textures], np.random.default_rng(0)
    for first, second in permutations(textures, 2):
        inside = shapes.field(rng, first.shape, 120) > 0.4
        image = np.where(inside, first, second)
        yield np.float32((image - image.min()) / np.ptp(image))[..., None], np.int64(inside)


def sets(folder):
    """Each set's images, how many of them tune the peers, and the ways to mark them."""
    cells, few, many = partial(micrograph, folder), [(1, 2), (3, 5)], [(3, 5), (None, 30), FRAME]
    colony, field = np.s_[-1, 220:520, 90:390], np.s_[-1, 150:550, 350:750]
    return {
        "horses": (photographs(folder, "weizmann_horses", "mask", [293]), 24, [*few, FRAME]),
        "huts": (photographs(folder, "bing_huts", "mask_single"), 24, [*few, FRAME]),
        "nuclei": ([cells("img2d", "mask2d")] * 5, 2, many),
        "bacteria": ([cells("trpL_150310-11_img", "trpL_150310-11_mask", colony)] * 5, 2, many),
        "hela": ([cells("Fluo_Hela_02_img", "Fluo_Hela_02_ERR_SEG", field)] * 5, 2, many),
        "volume": ([cells("img3d", "mask3d")] * 5, 2, many),
        "textures": (list(mosaics()), 3, few),
    }


def calibration_error(cases):
    """Between the top probability and the share that is right, over ten bins of unmarked pixels."""
    tops, rights = [], []
    for image, markers, objects in cases:
        p = ScribbleSegmentation().predict_proba(as_batch(image), markers)[0].numpy()
        tops.append(p.max(0)[markers == 0])
        rights.append((p.argmax(0) == (objects > 0))[markers == 0])
    top, right = np.concatenate(tops), np.concatenate(rights)
    return (
        100 * np.abs(np.bincount((10 * top).astype(int).clip(max=9), top - right)).sum() / len(top)
    )


def accuracy(folder, names):
    columns = "Ours", "Calibration", "random_walker", "Setting", "Random forest", "Setting"
    common.header("Set", "Strokes", *columns)
    for name, (pairs, tuning, ways) in sets(folder).items():
        for counts in ways if name in (names or [name]) else ():
            trial, cases = draw(pairs[:tuning], counts, 1000), draw(pairs, counts, 0)
            if counts == FRAME and pairs[0] is pairs[-1]:  # These marks are the same in each draw.
                trial, cases = trial[:1], cases[:1]
            peers = tuned(walker, WALKER, trial), tuned(forest, FOREST, trial)
            cells = [cell for peer in peers for cell in (mean_iou(peer, cases), peer.keywords)]
            common.row(name, counts, mean_iou(ours, cases), calibration_error(cases), *cells)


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
    solve = partial(ScribbleSegmentation().solve, as_batch(image))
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
    parser.add_argument("--sets", nargs="+")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="skimage")
    if args.part == "accuracy":
        accuracy(args.data, args.sets)
    else:
        speed(args.data)
        growth()
