"""Segment an image with ChanVese, and draw the contour on its way."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import skimage

from pyg_ctxdiff.models import ChanVese
from pyg_ctxdiff.transforms import from_image, to_image


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, help="by default scikit-image's coins")
    parser.add_argument("--init", choices=["ball", "box", "checkerboard"], default="ball")
    parser.add_argument("--mu", type=float, default=0.3, help="more gives a smoother contour")
    parser.add_argument("--geodesic", action="store_true", help="draw the contour to edges")
    parser.add_argument(
        "--window", type=float, help="for uneven light: twice the objects' width, 100 for the coins"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default="contour.png")
    args = parser.parse_args()

    image = skimage.data.coins() if args.image is None else plt.imread(args.image)
    image = skimage.color.rgba2rgb(image) if image.shape[2:] == (4,) else image
    data = from_image(image, channel_axis=-1 if image.ndim == 3 else None).to(args.device)
    window = 100 if args.image is None and args.window is None else args.window
    options = {"mu": args.mu, "geodesic": args.geodesic, "window": window}
    models = {f"{n} steps": ChanVese(num_steps=n, tol=0, **options) for n in (0, 80, 90)}
    models["Converged"] = ChanVese(**options)

    figure, axes = plt.subplots(1, len(models), figsize=(13, 3), layout="constrained")
    for ax, (title, model) in zip(axes, models.items(), strict=True):
        phi = to_image(data, model(data, args.init)).cpu()
        ax.imshow(to_image(data).cpu(), cmap="gray")
        ax.contour(phi, [0], colors="red", linewidths=0.7)
        ax.set(title=title, xticks=[], yticks=[])
    args.out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.out, dpi=80)
    print(f"{(phi > 0).float().mean():.1%} of the image is inside. Saved {args.out}")


if __name__ == "__main__":
    main()
