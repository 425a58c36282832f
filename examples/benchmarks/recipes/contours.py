"""How the DeepActiveContour is trained and scored on the horses and the huts."""

import numpy as np
import torch
from torch.nn.functional import affine_grid, grid_sample, max_pool2d

from recipes.schedule import train


def load(path, mask="mask"):
    """Return images [N, C, H, W] in [0, 1] with their masks, for training and for the test."""
    arrays = np.load(path)
    x, y = torch.tensor(arrays["image"]).float(), torch.tensor(arrays[mask]) > 0
    x, test = x.movedim(-1, 1) / x.max(), torch.tensor(arrays["split"] == 1)
    return (x[~test], y[~test]), (x[test], y[test])


def distort(x, y, aligned=False):
    """Warp and recolour each image. Unless they are `aligned`, shift and mirror them too."""
    count, channels = x.shape[:2]
    matrix = torch.eye(2, 3) * (0.1 * torch.randn(count, 1, 1)).exp()
    matrix += 0.06 * torch.randn(count, 2, 3)
    if aligned:
        matrix[:, :, 2] = 0
    else:
        matrix[:, :, 0] *= torch.randn(count, 1).sign()
    grid = affine_grid(matrix.to(x.device), x.shape, align_corners=False)
    both = torch.cat([x, y[:, None]], 1)
    both = grid_sample(both, grid, padding_mode="reflection", align_corners=False)
    x, noise = both[:, :-1], torch.randn(3, count, channels, 1, 1, device=x.device)
    x = 0.5 + (x - 0.5) * (0.2 * noise[0, :, :1]).exp() + 0.06 * noise[1, :, :1] + 0.02 * noise[2]
    return x, both[:, -1].clamp(0, 1)


def paste(x, y):
    """Cover a random box of each image and mask with the one before it (CutMix)."""
    sides = 0.3 + 0.5 * torch.rand(2, len(x), 1, device=x.device)
    starts = torch.rand_like(sides) * (1 - sides)
    places = (torch.linspace(0, 1, size, device=x.device) for size in x.shape[2:])
    rows, columns = ((p >= a) & (p <= a + s) for p, a, s in zip(places, starts, sides, strict=True))
    box = rows[:, :, None] & columns[:, None]
    return x.roll(1, 0).where(box[:, None], x), y.roll(1, 0).where(box, y)


def fit(model, x, y, unlabelled=None, aligned=False, bfloat16=False, *, epochs, checkpoint=None):
    """An epoch is 100 steps of 8 images with masks.

    After a quarter of the epochs, a step also takes 8 `unlabelled` images, with the masks that the
    model gave them at the start of the epoch.
    """

    def batches(epoch):
        if unlabelled is None or epoch < epochs / 4:
            return [None] * 100
        guesses = torch.cat([model.pseudo_mask(v, mirror=not aligned) for v in unlabelled.split(8)])
        return [guesses] * 100

    def loss(guesses):
        chosen = torch.randint(len(x), (8,))
        with torch.autocast(x.device.type, torch.bfloat16, enabled=bfloat16):
            images, masks = distort(x[chosen], y[chosen], aligned)
            if guesses is not None:
                chosen = torch.randint(len(unlabelled), (8,))
                others, targets = paste(*distort(unlabelled[chosen], guesses[chosen], aligned))
                images, masks = torch.cat([images, others]), torch.cat([masks, targets])
            return model.loss(images, masks)

    return train(model, batches, loss, lr=5e-3, epochs=epochs, checkpoint=checkpoint)


@torch.no_grad()
def scores(model, x, y):
    """The mean IoU and boundary F-score over the images, in %. Boundaries may be a pixel apart."""
    found = torch.cat([model.eval()(part) > 0 for part in x.split(8)])
    ours, true = (mask & grow(~mask) for mask in (found, y))
    precision, recall = share(ours & grow(true), ours), share(true & grow(ours), true)
    f_score = 2 * precision * recall / (precision + recall).clamp(min=1e-9)
    return 100 * share(found & y, found | y).mean().item(), 100 * f_score.mean().item()


def grow(masks):
    return max_pool2d(masks.float(), 3, 1, 1) > 0


def share(part, whole):
    return (part.sum((1, 2)) / whole.sum((1, 2))).nan_to_num(1)
