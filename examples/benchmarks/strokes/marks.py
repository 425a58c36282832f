"""Ways to mark an image. A marker is 0, or a class plus 1."""

import numpy as np
import skimage
from scipy import ndimage


def interior(region):
    depth = ndimage.distance_transform_edt(region)
    return depth > min(2, depth.max() / 2)


def line(rng, inside):
    """The straight line between two random pixels, cut where it leaves the mask `inside`."""
    pixels = np.array(skimage.draw.line_nd(*rng.choice(np.argwhere(inside), 2), endpoint=True))
    return tuple(pixels[:, : inside[tuple(pixels)].cumprod().sum()])


def frame_and_core(numbers, classes, margin=2, share=0.5):
    """A frame on the ground near the border, and the deepest pixels of each object."""
    markers, frame = np.zeros_like(classes), np.zeros(classes.shape, bool)
    frame[(slice(margin, -margin or None),) * frame.ndim] = True
    markers[frame & ~ndimage.binary_erosion(frame) & interior(classes == 0)] = 1
    depth = ndimage.distance_transform_edt(classes > 0)
    deepest = ndimage.maximum(depth, numbers, np.arange(numbers.max() + 1))
    return np.where(depth > share * deepest[numbers], classes + 1, markers)


def draw(rng, numbers, classes, dabs):
    """Lines, broad strokes, a frame, a line on every object or, with the chance `dabs`, dabs."""
    style = rng.choice(["lines", "broad", "each", "frame"], p=[0.57, 0.11, 0.16, 0.16])
    style = "dabs" if rng.random() < dabs else style
    if style == "frame" and classes.max() == 1:
        return frame_and_core(numbers, classes, rng.integers(4), rng.uniform(0.3, 0.9))
    markers, usual = np.zeros_like(classes), rng.choice([1, 1, 2, 3, 3, 6, 15])
    usual = 1 if style == "dabs" and rng.random() < 0.5 else usual
    for k in np.unique(classes):
        inside = interior(classes == k) if rng.random() < 0.85 else classes == k
        if style == "dabs" and rng.random() < 0.4:  # Close to an outline or to the image's border.
            inside = ndimage.distance_transform_edt(np.pad(classes == k, 1)) < rng.uniform(2, 8)
            inside = inside[(slice(1, -1),) * classes.ndim] & (classes == k)
        count = rng.integers(1, 2 * usual + 1) if k else rng.integers(usual, 2 * usual + 2)
        regions = [inside] * count
        if style == "each" and k:
            regions = (inside & (numbers == number) for number in np.unique(numbers[inside]))
        for region in regions:
            length = rng.choice([1, 3, 6, 12, 24]) if style == "dabs" else None
            markers[tuple(axis[:length] for axis in line(rng, region))] = k + 1
    if style == "broad":
        wider = ndimage.maximum_filter(markers, rng.integers(2, 6))
        markers = np.where((wider == classes + 1) | (rng.random() < 0.2), wider, markers)
    return markers


def with_some_rejected(rng, numbers, classes):
    """Markers and classes, after some objects were given to the ground by a stroke on each."""
    objects = rng.permutation(np.unique(numbers[classes > 0]))
    rejected = objects[1 : 1 + rng.integers(1, 4)]
    classes = np.where(np.isin(numbers, rejected) & (classes == 1), 0, classes)
    markers = draw(rng, numbers * (classes > 0), classes, dabs=0.1)
    for number in objects if len(objects) < 8 else rejected:
        stroke = line(rng, interior(numbers == number))
        markers[stroke] = classes[stroke] + 1
    return markers, classes
