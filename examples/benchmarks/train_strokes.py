"""Train the read-out of ScribbleSegmentation, on generated images and on horses and huts.

It takes the training parts of those two sets, and pastes together parts of six photographs that
come with scikit-image and scikit-learn. No real image with marked cells is used.
"""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import common
import numpy as np
import skimage
import torch
from sklearn.datasets import load_sample_images
from strokes import marks, scenes, shapes
from strokes.shapes import between, field

from pyg_ctxdiff.models import ScribbleSegmentation
from pyg_ctxdiff.models.contour.stack import Stack, one_hot
from pyg_ctxdiff.models.scribbles.descent import Descent, levels_of
from pyg_ctxdiff.models.scribbles.pyramid import LONGEST, copies
from pyg_ctxdiff.models.scribbles.readout.network import WEIGHTS, ReadOut
from pyg_ctxdiff.models.scribbles.readout.reading import Reading, logits_at, refined
from pyg_ctxdiff.models.scribbles.readout.view import hops_of
from pyg_ctxdiff.models.scribbles.scene import Scene

# Each kind of image: its share of the tasks, and the chances that it is halved 0 to 3 times.
KINDS = {
    "horses": (0.13, [0.55, 0.3, 0.15, 0]),
    "huts": (0.14, [0.7, 0.2, 0.1, 0]),
    "collage": (0.02, [0.5, 0.4, 0.1, 0]),
    "pasted": (0.16, [0.1, 0.35, 0.45, 0.1]),
    "regions": (0.17, [0.4, 0.35, 0.2, 0.05]),
    "expanses": (0.11, [0.3, 0.4, 0.3, 0]),
    "several": (0.08, [0.2, 0.35, 0.3, 0.15]),
    "strip": (0.02, [0.5, 0.2, 0.2, 0.1]),
    "micrograph": (0.17, [0.1, 0.3, 0.45, 0.15]),
}
TASKS_A_STEP, PIXELS_A_LEVEL = 4, 1500


def photographs(folder):
    found = {}
    for name, file, mask in (
        ("horses", "weizmann_horses", "mask"),
        ("huts", "bing_huts", "mask_single"),
    ):
        arrays = np.load(folder / f"{file}.npz")
        train = arrays["split"] == 0
        found[name] = list(zip(arrays["image"][train] / 255, arrays[mask][train], strict=True))
    named = (getattr(skimage.data, name)() for name in ("cat", "rocket", "immunohistochemistry"))
    large = *named, skimage.data.stereo_motorcycle()[0], *load_sample_images().images
    return found | {"large": [image / 255 for image in large]}


def scene_of(rng, kind, photos):
    """An image, its objects and classes, and how often it is halved."""
    halvings = rng.choice(4, p=KINDS[kind][1])
    if kind in photos:
        side = rng.integers(32, 72) * 2**halvings if halvings else 64
        photo = photos[kind][rng.integers(len(photos[kind]))]
        return *scenes.photograph(rng, (side, side), *photo), halvings
    side = between(rng, 24, 70 if halvings < 2 else 50)
    if kind == "expanses" or (halvings < 2 and rng.random() < 0.06):
        side = rng.uniform(45, 100)
    size = (side if rng.random() < 0.95 else side / 4) * between(rng, 0.8, 1.25, 2)
    if kind in ("regions", "expanses", "micrograph") and rng.random() < 0.12:
        size, halvings = rng.integers(10, 21, 3), min(halvings, 1)
    if kind == "strip":
        size = np.array([between(rng, 1, 8), between(rng, 5, LONGEST)])
    makers = {
        "expanses": partial(scenes.plain, shape=shapes.expanses),
        "several": partial(scenes.plain, shape=shapes.several),
        "strip": partial(scenes.plain, shape=shapes.bands),
        "collage": partial(scenes.collage, photographs=photos["horses"] + photos["huts"]),
        "pasted": partial(scenes.pasted, photographs=photos["large"], horses=photos["horses"]),
        "regions": scenes.regions,
        "micrograph": scenes.micrograph,
    }
    image, numbers, classes = makers[kind](rng, tuple((size * 2**halvings).astype(int)))
    is_one_each = 2 < len(np.unique(numbers)) < 13 and rng.random() < 0.12
    return image, numbers, numbers if is_one_each else classes, halvings


def mask_of(rng, size):
    """Now and then pixels are left out: single ones, or whole areas."""
    if rng.random() < 0.94:
        return None
    return field(rng, size, rng.choice([1.5, max(size) / 2])) > rng.uniform(-1.5, -0.5)


@torch.no_grad()
def task(seed, photos):
    """A `Reading` without its edges, and each class's share of each pixel on every level."""
    rng = np.random.default_rng(seed)
    while True:
        kind = rng.choice(list(KINDS), p=[share for share, _ in KINDS.values()])
        image, numbers, classes, halvings = scene_of(rng, kind, photos)
        classes = np.unique(classes, return_inverse=True)[1].reshape(size := classes.shape)
        if (count := classes.max() + 1) == 1:
            continue
        markers = marks.draw(rng, numbers, classes, 0.6 if kind == "expanses" else 0.13)
        stack = Stack(size, (1.0,) * len(size))
        if count == 2 and numbers.max() > 1 and rng.random() < 0.25:
            markers, classes = marks.with_some_rejected(rng, numbers, classes)
        if (mask := mask_of(rng, size)) is not None:
            markers, classes = markers * mask, np.where(mask, classes, -1)
            stack = stack.within(torch.tensor(mask)[None, None])
        smallest = np.prod([-(-n // 2**halvings) for n in size])
        scene = Scene.of(stack.keep(torch.tensor(image).float()[None]), stack, smallest=smallest)
        if scene.blank is None and len(np.unique(markers[markers > 0])) == count:
            break
    strokes, truth = (
        one_hot(torch.tensor(t)[None, None], count).float() for t in (markers - 1, classes)
    )
    levels, model = levels_of(scene, strokes), ScribbleSegmentation()
    draft = Descent(model.whole, model.near_borders, 1.0).draft(levels[-1])
    reading = Reading.of(scene, levels, draft, 0, torch.arange(count))
    view = replace(reading.view, hops={}, texture=None)
    return replace(reading, view=view), [t[0].flatten(1) for t in copies(truth, scene.grids)]


def loss_of(network, reading, truths):
    """The cross-entropy on all levels, over what it would be from the classes' sizes alone."""
    view = replace(
        reading.view, hops=hops_of(reading.grids[-1], reading.view.color, reading.view.plain)
    )
    logits, context = replace(reading, view=view).start(network)
    losses, p = [_entropy(logits, truths[-1])], reading.as_image(logits.detach())
    for level in reversed(range(len(truths) - 1)):
        details = reading.details(level, p)
        if len(pixels := details.unsure) > 0:
            share = len(pixels) / truths[level].size(1)
            pixels = pixels[torch.randint(len(pixels), (PIXELS_A_LEVEL,))]
            logits = logits_at(network, details, context, pixels)
            losses.append(share * _entropy(logits, truths[level][:, pixels]))
        if level:
            with torch.no_grad():
                p = refined(network, details, context)
    sizes = truths[-1].mean(1)
    return (sum(losses) + losses[-1]) / (len(losses) + 1) / (torch.special.entr(sizes).sum() + 0.05)


def _entropy(logits, truth):
    return -(truth * logits.log_softmax(0)).sum(0).mean()


def train(network, tasks, steps, rate=0.006):
    """Muon takes the matrices between hidden values, and AdamW the rest."""
    parameters = list(network.parameters())
    is_hidden = [p.dim() == 2 and min(p.shape) > 3 for p in parameters]
    hidden, rest = (
        [p for p, h in zip(parameters, is_hidden, strict=True) if h == kind]
        for kind in (True, False)
    )
    optimizers = (
        torch.optim.Muon(hidden, weight_decay=0.03, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, weight_decay=0, fused=True),
    )
    start, losses = time.perf_counter(), []
    for step in range(steps):
        network.zero_grad()
        for number in torch.randint(len(tasks), (TASKS_A_STEP,)):
            (loss := loss_of(network, *tasks[number])).backward()
            losses.append(loss.item())
        torch.nn.utils.clip_grad_norm_(parameters, 2)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = rate * min(
                (step + 1) / 30, 1, 1.5 * (1 - step / steps)
            )
            optimizer.step()
        if step % 200 == 199:
            print(
                f"{step + 1}: {np.mean(losses[-800:]):.4f}, {time.perf_counter() - start:.0f} s",
                flush=True,
            )


def fresh():
    network = ReadOut()
    with torch.no_grad():
        for name, parameter in network.named_parameters():
            if any(
                part in name for part in ("out.", "second.", "of_color.", "change.", "context.")
            ):
                parameter *= 0.2
    return network


def save(network, path):
    np.savez(path, **{name: values.numpy() for name, values in network.state_dict().items()})


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--tasks", type=int, default=9000)
    parser.add_argument("--steps", type=int, default=12_000)
    parser.add_argument("--out", type=Path, default=WEIGHTS)
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    photos, network = photographs(args.data), fresh()
    train(network, [task(seed, photos) for seed in range(args.tasks)], args.steps)
    save(network, args.out)
