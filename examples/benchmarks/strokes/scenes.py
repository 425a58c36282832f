"""Images `[C, *size]`, with the number of each pixel's object and its class."""

import numpy as np
import torch
from scipy import ndimage
from torch.nn.functional import affine_grid, grid_sample, interpolate

from strokes import shapes
from strokes.shapes import between, field


def photograph(rng, size, image, mask):
    """Turned, mirrored, shifted and recoloured. Some are made grey."""
    angle = rng.choice([rng.uniform(0, 7), np.pi / 2 * rng.integers(4)])
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    turn *= rng.uniform(0.8, 1.05, 2) * rng.choice([-1, 1], 2)
    matrix = torch.tensor(np.c_[turn, rng.normal(0, 0.07, 2)], dtype=torch.float32)
    grid = affine_grid(matrix[None], (1, 1, *size), align_corners=False)
    both = torch.from_numpy(np.dstack([image, mask])).float().movedim(2, 0)[None]
    *image, mask = grid_sample(both, grid, "bicubic", "reflection", align_corners=False)[0].numpy()
    image = np.clip(image, 0, 1) ** between(rng, 0.7, 1.4, (3, 1, 1))
    image = image.mean(0, keepdims=True) if rng.random() < 0.15 else image
    noise = rng.choice([0, 0, between(rng, 0.002, 0.03)])
    return image + rng.normal(0, noise, image.shape), *[(mask > 0.5).astype(int)] * 2


def collage(rng, size, photographs):
    """Each class shows a part of another photograph."""
    numbers, classes = rng.choice([shapes.blobs, shapes.tiles, shapes.body])(rng, size)
    image = np.zeros((3, *size))
    for k in np.unique(classes):
        source = photographs[rng.integers(len(photographs))][0]
        top, left = rng.integers(0, 40, 2)
        part = source[top : top + rng.integers(12, 25), left : left + rng.integers(12, 25)]
        if rng.random() < 0.6:
            zoom = between(rng, 1, 4)
            part = ndimage.zoom(part, (zoom, zoom, 1), order=1)
        filled = np.pad(part, ((0, size[0]), (0, size[1]), (0, 0)), "symmetric")
        image += filled[: size[0], : size[1]].transpose(2, 0, 1) * (classes == k)
    return _recorded(rng, image, 0.15), numbers, classes


def pasted(rng, size, photographs, horses):
    """Shapes cut from photographs, on a cluttered ground. A class may be of several pieces."""
    numbers, classes = rng.choice([shapes.body, shapes.patches])(rng, size)
    if rng.random() < 0.4:
        numbers = classes = photograph(rng, size, *horses[rng.integers(len(horses))])[2]
    pieces = 2 * classes + (field(rng, size, max(size)) > rng.uniform(-0.5, 2))
    image, source = np.zeros((3, *size)), photographs[rng.integers(len(photographs))]
    for k in np.unique(pieces):
        source = source if rng.random() < 0.6 else photographs[rng.integers(len(photographs))]
        side = int(min(source.shape[:2]) * between(rng, 0.25, 1))
        top, left = (rng.integers(n - side + 1) for n in source.shape[:2])
        part = np.rot90(source[top : top + side, left : left + side], rng.integers(4))
        part = torch.from_numpy(part.copy()).movedim(2, 0)[None]
        part = interpolate(part, size, mode="bilinear", antialias=True)[0].numpy()
        share = ndimage.gaussian_filter(1.0 * (pieces == k), 0.6)
        image += share * part ** between(rng, 0.8, 1.25, (3, 1, 1))
    image = image.mean(0, keepdims=True) if rng.random() < 0.3 else image
    return image + rng.normal(0, between(rng, 0.001, 0.02), image.shape), numbers, classes


def regions(rng, size):
    """Classes that differ in colour, in texture or in both, or that only outlines divide."""
    kinds = [shapes.blobs, shapes.tiles, shapes.body, shapes.threads]
    numbers, classes = rng.choice(kinds, p=[0.3, 0.2, 0.37, 0.13])(rng, size)
    channels, count = rng.choice([1, 1, 1, 2, 3, 3, 3, 8]), classes.max() + 1
    cue = rng.choice(["colour", "both", "texture", "outline"], p=[0.5, 0.15, 0.23, 0.12])
    colors = rng.normal(size=(channels, count))
    colors /= np.linalg.norm(colors[:, 0] - colors[:, -1]) + 0.05
    colors *= 1 if cue in ("colour", "both") else rng.choice([0, 0.2])
    own = rng.normal(size=(channels, numbers.max() + 1)) * rng.choice([0, 0.1, 0.25])
    image = colors[:, classes] + own[:, numbers] / channels**0.5
    if cue in ("both", "texture"):
        for k in range(count):
            image += _direction(rng, image) * _texture(rng, size) * (classes == k)
    if cue == "outline" or rng.random() < 0.08:
        edges = ndimage.morphological_gradient(numbers, rng.integers(2, 4)) > 0
        image += _direction(rng, image) * edges * (1 + 0.3 * field(rng, size, 10))
    return _recorded(rng, image, 1), numbers, classes


def plain(rng, size, shape):
    """Even colours, at times beside idle channels."""
    numbers, classes = shape(rng, size)
    colors = rng.normal(size=(rng.choice([1, 1, 3]), classes.max() + 1))
    colors /= np.linalg.norm(colors[:, 0] - colors[:, -1]) + 0.01
    idle = np.zeros((rng.choice([0, 0, 0, 0, 3, 12]), *size))
    image = colors[:, classes]
    if rng.random() < 0.4:  # Light that falls off to one side, or towards the corners.
        at = shapes.places(rng, size) / size - rng.normal(0.5, 1, len(size))
        away = np.linalg.norm(at, axis=-1)
        light = 1 - rng.uniform(0.1, 0.85) * (away - away.min()) / np.ptp(away)
        image = (image - image.min() + rng.uniform(0.2, 2)) * light
    return _recorded(rng, np.concatenate([image, idle]), 0.6), numbers, classes


def micrograph(rng, size):
    """Cells of unequal brightness, out of focus, and at times with halos."""
    is_packed = rng.random() < 0.25
    numbers, classes = (shapes.colony if is_packed else shapes.cells)(rng, size)
    inside, channels = numbers > 0, rng.choice([1, 1, 1, 1, 3])
    depth = ndimage.distance_transform_edt(inside)
    radius = max(np.quantile(depth[inside], 0.97), 1) if inside.any() else 1
    brightness = np.exp(rng.normal(0, rng.choice([0.05, 0.2, 0.35, 0.55]), numbers.max() + 1))
    light = brightness[numbers] * inside * (depth / radius).clip(0.1, 1) ** rng.uniform(0, 0.35)
    light *= np.exp(rng.uniform(0, 0.2) * field(rng, size, radius * between(rng, 0.4, 2)))
    if is_packed:  # Such cells look broader than their masks.
        light = light**0.4
        light += rng.uniform(0, 1) * (ndimage.maximum_filter(light, 3) - light)
    tints = rng.uniform(0.2, 1, (channels, 3))
    tints[:, 2] *= 2.5
    image = tints[:, classes] * light
    soft, wide = (
        ndimage.gaussian_filter(image, [0] + [radius * share] * len(size))
        for share in (between(rng, 0.25 if is_packed else 0.05, 0.5), between(rng, 0.6, 2.5))
    )
    image = soft + rng.choice([0, rng.uniform(0, 0.6), -rng.uniform(0.3, 0.85)]) * wide
    return _recorded(rng, image, 0.25 * tints[:, 1].mean()), numbers, classes


def _direction(rng, image):
    way = rng.normal(size=len(image)) + rng.choice([0, 5])
    return (way / np.linalg.norm(way)).reshape(-1, *[1] * (image.ndim - 1))


def _texture(rng, size):
    """Noise of one band of frequencies, in one direction or in all; at times cut into spots."""
    waves = np.stack(np.meshgrid(*map(np.fft.fftfreq, size), indexing="ij"), -1)
    frequency, way = between(rng, 0.06, 0.45), rng.normal(size=len(size))
    off = np.linalg.norm(waves, axis=-1) - frequency
    if rng.random() < 0.5:
        off = np.linalg.norm(waves - frequency * way / np.linalg.norm(way), axis=-1)
    band = np.exp(-0.5 * (off / (frequency * between(rng, 0.2, 0.8))) ** 2)
    values = np.fft.ifftn(band * np.fft.fftn(rng.normal(size=size))).real
    values /= values.std() + 1e-9
    if rng.random() < 0.3:
        values = 1.5 * np.tanh(3 * (values - rng.uniform(0, 1.2)))
    return between(rng, 0.15, 0.7) * (values - values.mean())


def _recorded(rng, image, contrast):
    """Under uneven light, blurred, and with noise."""
    size = image.shape[1:]
    if rng.random() < 0.3:
        image = image + rng.uniform(0.3, 1.5) * np.ptp(image) - image.min()
        image *= np.exp(rng.uniform(0.03, 0.25) * field(rng, size, max(size) * 2))
    if rng.random() < 0.3:
        ripple = field(rng, size, max(size) * between(rng, 0.08, 0.6))
        image = image + contrast * rng.uniform(0, 0.25) * _direction(rng, image) * ripple
    if rng.random() < 0.4:
        image = ndimage.gaussian_filter(image, [0] + [rng.uniform(0.3, 1.2)] * len(size))
    noise = contrast * rng.choice(
        [0, between(rng, 0.01, 0.1), between(rng, 0.1, 0.7)], p=[0.1, 0.45, 0.45]
    )
    return image + rng.normal(0, noise, image.shape)
