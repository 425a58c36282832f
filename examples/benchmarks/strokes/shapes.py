"""Generated objects in 2 or 3 dimensions. Each function gives a number and a class to each pixel.

Pixels of one number belong to one object, and class 0 is the ground.
"""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree


def between(rng, low, high, size=None):
    """Evenly on a logarithmic scale."""
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def field(rng, size, scale):
    """Smooth noise of variance 1, with features about `scale` pixels apart."""
    coarse = ndimage.gaussian_filter(rng.normal(size=[int(2 * n / scale) + 3 for n in size]), 0.7)
    values = ndimage.zoom(coarse, np.divide(size, coarse.shape), order=1)
    values = ndimage.uniform_filter(values, max(int(scale / 2), 1))
    return (values - values.mean()) / (values.std() + 1e-9)


def places(rng, size, warp=0.0):
    """The pixels' coordinates `[*size, axes]`, bent by about `warp` pixels."""
    return np.stack(
        [axis + warp * field(rng, size, max(size) / 3) for axis in np.indices(size)], axis=-1
    )


def count_classes(rng):
    return rng.choice([2, 3, 4, 6], p=[0.72, 0.18, 0.07, 0.03])


def blobs(rng, size):
    count, scale = count_classes(rng), max(size) * between(rng, 0.12, 0.8)
    fields = np.stack([field(rng, size, scale) for _ in range(count)])
    fields += rng.uniform(0, 0.25) * np.stack([field(rng, size, scale / 5) for _ in range(count)])
    fields[0] += rng.uniform(0, 1.8)
    classes = fields.argmax(0)
    return _parts(classes), classes


def tiles(rng, size):
    points = rng.random((int(between(rng, 3, 40)), len(size))) * size
    numbers = KDTree(points).query(places(rng, size, max(size) * rng.uniform(0, 0.04)))[1]
    return numbers, (np.arange(len(points)) % count_classes(rng))[numbers]


def body(rng, size):
    """One round or square object, at times with shells."""
    centre = (0.5 + rng.uniform(-0.2, 0.2, len(size))) * size
    offsets = (places(rng, size, max(size) * rng.uniform(0, 0.05)) - centre) @ _turn(rng, size)
    radii = max(size) * between(rng, 0.1, 0.45) * between(rng, 0.7, 1.3, len(size))
    radius, count = np.linalg.norm(offsets / radii, rng.choice([2, 2, 20]), -1), count_classes(rng)
    classes = np.ceil((1 - radius).clip(0) * (count - 1)).astype(int)
    return classes, classes


def patches(rng, size):
    """One to three large objects that may cover each other, each of a class of its own."""
    classes = np.zeros(size, int)
    for k in range(1, rng.integers(2, 5)):
        classes[body(rng, size)[1] > 0] = k
    return classes, classes


def expanses(rng, size):
    """A few regions, each of which fills much of the image."""
    at = places(rng, size, max(size) * rng.uniform(0, 0.08)) / size - rng.uniform(
        0.4, 0.6, len(size)
    )
    if rng.random() < 0.5:
        height = (at @ _turn(rng, size))[..., 0] * rng.uniform(1, 3) + 0.5
    else:
        height = 1.5 - np.linalg.norm(at, rng.choice([2, 2, 20]), -1) / rng.uniform(0.25, 0.48)
    steps = rng.choice([1, 1, 1, 2, 3])
    numbers = np.ceil((height - 0.5).clip(0, 1) * 2 * steps).clip(max=steps).astype(int)
    return numbers, numbers % rng.choice([2, steps + 1])


def several(rng, size):
    """A few objects of one class, which may be mere spots."""
    classes, at = np.zeros(size, int), places(rng, size)
    radius, norm = max(size) * between(rng, 0.008, 0.2), rng.choice([2, 2, np.inf])
    for centre in rng.uniform(0.1, 0.9, (rng.integers(1, 7), len(size))) * size:
        classes[
            np.linalg.norm(at - centre, norm, -1) < max(radius * between(rng, 0.7, 1.3), 1.5)
        ] = 1
    return _parts(classes), classes


def bands(rng, size):
    """Stretches along the last axis."""
    count = count_classes(rng)
    numbers = np.searchsorted(np.sort(rng.random(count - 1)), np.arange(size[-1]) / size[-1])
    return (np.broadcast_to(numbers, size).copy(),) * 2


def threads(rng, size):
    """Thin curves, or sheets in a volume."""
    classes = np.zeros(size, int)
    for _ in range(rng.integers(1, 4)):
        at = (
            places(rng, size, max(size) * rng.choice([0, 0.06]))
            - rng.uniform(0.2, 0.8) * np.array(size)
        ) @ _turn(rng, size)
        inside = np.abs(at[..., 0]) < between(rng, 0.6, 3)
        classes[inside & (np.abs(at[..., 1]) < max(size) * rng.uniform(0.3, 1))] = 1
    return _parts(classes), classes


def cells(rng, size):
    """Many balls or rods, strewn or packed, with a gap between those that would touch."""
    radius = between(rng, 2.5, max(min(size) / 11, 3.5))
    stretch, gap = rng.choice([rng.uniform(0, 0.6), rng.uniform(1, 3.5)]), rng.uniform(0, 0.5)
    spread = rng.choice([1, 1, rng.uniform(0.4, 0.8)])
    share = between(rng, 0.06, 1.5) * spread ** len(size)
    count = np.clip(share * np.prod(np.divide(size, 2 * radius)) / (1 + stretch), 3, 150)
    depth, numbers, way = np.full(size, -1e6), np.zeros(size, int), rng.normal(size=len(size))
    runner_up, order, at = depth.copy(), rng.choice([0, 4]), places(rng, size)
    for number in range(1, int(count) + 1):
        centre = (0.5 + spread * rng.uniform(-0.5, 0.5, len(size))) * size
        own, axis = radius * between(rng, 0.75, 1.25), order * way + rng.normal(size=len(size))
        reach, axis = own * (stretch + 2), axis / np.linalg.norm(axis)
        box = tuple(slice(max(int(c - reach), 0), int(c + reach) + 1) for c in centre)
        offsets = at[box] - centre
        along = (offsets @ axis).clip(-own * stretch, own * stretch)
        inside = own - np.linalg.norm(offsets - along[..., None] * axis, axis=-1)
        if inside.size and depth[box][inside > 0.4 * own].max(initial=-1) < 0.1 * own:
            runner_up[box] = np.maximum(runner_up[box], np.minimum(depth[box], inside))
            numbers[box][inside > depth[box]] = number
            depth[box] = np.maximum(depth[box], inside)
    numbers[(depth < 0) | (depth - runner_up < 1.5 * gap * radius)] = 0
    kinds = np.append(0, rng.integers(1, rng.choice([2, 2, 2, 3]), int(count)))
    return numbers, kinds[numbers]


def colony(rng, size):
    """Rods that lie side by side in a clump, with thin gaps between them."""
    radius = between(rng, 3, max(min(size) / 18, 3.5))
    step = 2 * radius * np.array([1, rng.uniform(1, 4), 1][: len(size)])
    at = places(rng, size, max(size) * rng.uniform(0.02, 0.1)) - np.divide(size, 2)
    at = at @ _turn(rng, size) / step
    at[..., 1] += rng.random(97)[np.round(at[..., 0]).astype(int) % 97]  # Each row is shifted.
    centres = np.round(at)
    offsets = np.abs(at - centres) * step
    offsets[..., 1] = (offsets[..., 1] - (step[1] / 2 - radius)).clip(0)
    inside = np.linalg.norm(offsets, axis=-1) < radius * rng.uniform(0.65, 0.9)
    inside &= np.linalg.norm(centres * step, axis=-1) < min(size) * rng.uniform(0.2, 0.5)
    cell = (centres.astype(int) % 64) @ 64 ** np.arange(len(size)) + 1
    return np.unique(cell * inside, return_inverse=True)[1].reshape(size), inside.astype(int)


def _turn(rng, size):
    is_straight = rng.random() < 0.3
    return np.eye(len(size)) if is_straight else np.linalg.qr(rng.normal(size=(len(size),) * 2))[0]


def _parts(classes):
    numbers = np.zeros_like(classes)
    for k in range(1, classes.max() + 1):
        parts = ndimage.label(classes == k)[0]
        numbers += np.where(parts > 0, parts + numbers.max(), 0)
    return numbers
