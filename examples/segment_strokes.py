"""Segment a photograph from a few strokes, and draw the result beside the random walker's.

To use your own, paint the strokes on a transparent layer of the same size, in a colour for each
class and with a hard pencil, and save that layer as a PNG.
"""

import argparse
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import skimage
from PIL import Image

from pyg_ctxdiff.models import ScribbleSegmentation
from pyg_ctxdiff.transforms import from_image, to_image

# A class, and the row and column of each end: on the table, the cup and the saucer.
STROKES = [
    (1, 20, 20, 350, 30),
    (1, 50, 500, 380, 560),
    (2, 60, 230, 130, 340),
    (2, 190, 220, 230, 300),
    (3, 280, 130, 350, 250),
    (3, 150, 430, 260, 450),
]


def coffee():
    image = skimage.data.coffee()
    markers = np.zeros(image.shape[:2], int)
    for label, *ends in STROKES:
        markers[skimage.draw.line(*ends)] = label
    return image, skimage.segmentation.expand_labels(markers, 2)


def read(image, strokes):
    layer = np.array(Image.open(strokes).convert("RGBA"))
    painted, markers = layer[..., 3] == 255, np.zeros(layer.shape[:2], int)
    markers[painted] = 1 + np.unique(layer[painted], axis=0, return_inverse=True)[1].ravel()
    return np.atleast_3d(skimage.io.imread(image)), markers


def segment(image, markers):
    data = from_image(image, channel_axis=-1)
    return to_image(data, ScribbleSegmentation().predict(data, markers)).numpy()


def walk(image, markers):
    return skimage.segmentation.random_walker(image, markers, mode="bf", channel_axis=-1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", nargs=2, type=Path, metavar=("IMAGE", "STROKES"))
    parser.add_argument("--out", type=Path, default="strokes.png")
    args = parser.parse_args()

    image, markers = coffee() if args.files is None else read(*args.files)
    segment(image, markers)  # The first call loads the kernels.
    pictures = {"Strokes": markers}
    for name, method in (("ScribbleSegmentation", segment), ("random_walker", walk)):
        start = time.perf_counter()
        pictures[name] = labels = method(image, markers)
        seconds = time.perf_counter() - start
        shares = ", ".join(f"{share:.1%}" for share in np.bincount(labels.flat)[1:] / labels.size)
        print(f"{name}, in {seconds:.2f} s: the classes cover {shares}")

    figure, axes = plt.subplots(1, 3, figsize=(12, 3), layout="constrained")
    for ax, (title, labels) in zip(axes, pictures.items(), strict=True):
        ax.imshow(skimage.exposure.rescale_intensity(image, out_range=(0, 1)), cmap="gray")
        colors = plt.colormaps["tab10"]((labels - 1) % 10)
        colors[..., 3] = (labels > 0) * (1 if labels is markers else 0.6)
        ax.imshow(colors)
        ax.set(title=title, xticks=[], yticks=[])
    args.out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.out, dpi=80)
    print(f"Saved {args.out}")


if __name__ == "__main__":
    main()
