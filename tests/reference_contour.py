"""The equations of docs/contours.md, written densely and without any of the library's code."""

import math
from itertools import product

import numpy as np
import torch
from scipy import ndimage
from torch.nn.functional import softplus

from tests.reference import dense


def grid(*size):
    """The edges between pixels that are one step apart."""
    pos = torch.tensor(list(product(*map(range, size))))
    return ((pos[:, None] - pos).abs().sum(2) == 1).nonzero().T.flip(0)


def heaviside(phi, eps=1):
    return (1 + 2 / math.pi * (phi / eps).atan()) / 2


def misfits(phi, x, lambda1, lambda2, eps=1):
    inside, out = heaviside(phi, eps)[:, None], []
    for weight, region in ((lambda1, inside), (lambda2, 1 - inside)):
        weight = torch.as_tensor(weight, dtype=x.dtype)
        weight = weight[:, None] if weight.dim() == 1 else weight
        mean = (weight * region * x).sum(0) / (weight * region).sum(0)
        out.append((weight * (x - mean) ** 2).sum(1))
    return out


def step(phi, x, edges, mu, lambda1, lambda2, length="delta", step_size=1, eps=1, eta=0.1):
    """Solve (φ' − φ) / Δt = G Σ_j q_ij (φ_j − φ'_i) + δ F for φ'."""
    adjacent = dense(edges, phi.new_ones(edges.size(1)), len(phi))
    g = ((adjacent * (phi - phi[:, None]) ** 2).sum(1) / 2 + eta**2).sqrt()
    q = adjacent * (mu / g + (mu / g)[:, None]) / 2
    delta = eps / (math.pi * (eps**2 + phi**2))
    gate = delta if length == "delta" else g
    inside, outside = misfits(phi, x, lambda1, lambda2, eps)
    drive = gate * (q @ phi) + delta * (outside - inside)
    return (phi + step_size * drive) / (1 + step_size * gate * q.sum(1))


def energy(phi, x, edges, mu, lambda1, lambda2):
    h, adjacent = heaviside(phi), dense(edges, phi.new_ones(edges.size(1)), len(phi))
    length = ((adjacent * (h - h[:, None]) ** 2).sum(1) / 2).sqrt()
    inside, outside = misfits(phi, x, lambda1, lambda2)
    return (mu * length + inside * h + outside * (1 - h)).sum()


def chan_vese(x, grid_shape, num_steps=3, mu=0.3, lambda1=1, lambda2=1, geodesic=False):
    size = grid_shape[0].tolist()
    image = clipped(x.T.reshape(-1, *size))
    grey = grey_level(image)
    noise = noise_level(grey)
    bright = threshold(grey.detach(), noise.detach())
    if bright.any():
        contrast = torch.dist(image[:, bright].mean(1), image[:, ~bright].mean(1))
        image, noise = image / contrast, noise / contrast
    phi = torch.where(enclosed(bright), 1, -1).flatten().to(x.dtype)
    mu = mu * (1 + 3 * noise + 3 * noise**2) / (edge_strength(image, noise) if geodesic else 1)
    scheme = {"step_size": 3 * math.pi / 1e-4, "eps": 1e-4, "eta": 0.2}
    for _ in range(num_steps):
        phi = step(phi, image.flatten(1).T, grid(*size), mu, lambda1, lambda2, **scheme)
        phi = phi.clamp(-1, 1)
    return phi


def clipped(image):
    def ceiling(channel):
        values = sampled(channel.flatten()).sort().values
        rank = min(2 + len(values) // 500, math.ceil(len(values) / 2))
        return torch.maximum(values[-rank], blocks(channel, stride=1).amin(-1).max())

    bounds = [(-ceiling(-channel), ceiling(channel)) for channel in image]
    if all(high <= low for low, high in bounds):
        bounds = [(channel.min(), channel.max()) for channel in image]
    channels = [c.maximum(lo).minimum(hi) - lo for c, (lo, hi) in zip(image, bounds, strict=True)]
    return torch.stack(channels) / (max(high - low for low, high in bounds) or 1)


def grey_level(image):
    small = image.detach()
    while small[0].numel() > 8192:
        small = torch.stack([halved(channel) for channel in small])
    colours = small.flatten(1).T
    axis = torch.linalg.svd(colours - colours.mean(0), full_matrices=False).Vh[0]
    return image.movedim(0, -1) @ (axis * axis.sum().sign())


def noise_level(grey):
    steps = sampled(grey.squeeze().diff().flatten()).abs().sort().values
    return steps[(len(steps) - 1) // 2] / 0.954


def threshold(grey, noise):
    """Try each threshold at each resolution, and return the mask of the bright pixels."""
    best, bright, small = 0, torch.zeros_like(grey, dtype=torch.bool), grey
    for _ in range(5):
        levels = torch.linspace(small.min(), small.max(), 128, dtype=grey.dtype)
        rounded = levels[(small[..., None] - levels).abs().argmin(-1)]
        for cut in (levels[:-1] + levels[1:]) / 2:
            above = rounded > cut
            p, gap = above.double().mean(), rounded[above].mean() - rounded[~above].mean()
            pairs = sum(above.diff(dim=axis).sum() for axis in range(grey.dim()))
            score = grey.numel() * p * (1 - p) * gap**2 - 2 * noise**2 * pairs
            if score > best:
                best, bright = score, enlarged(small, grey.shape) > cut
        small = halved(small)
    return bright


def enclosed(bright):
    axes = [axis for axis, size in enumerate(bright.shape) if size >= 3]
    border = torch.cat([bright.movedim(axis, 0)[[0, -1]].flatten() for axis in axes])
    return ~bright if border.double().mean() > 0.5 else bright


def edge_strength(image, noise):
    smooth, axes = image.numpy(force=True), range(1, image.dim())
    for axis in 2 * list(axes):
        smooth = ndimage.correlate1d(smooth, [0.25, 0.5, 0.25], axis, mode="nearest")
    d = np.stack([ndimage.correlate1d(smooth, [-1, 0, 1], axis, mode="nearest") for axis in axes])
    return 1 + torch.tensor(d**2).sum((0, 1)).flatten() / (0.1 + 4 * len(image) * noise**2)


def sampled(values):
    if len(values) <= 8192:
        return values
    return values[[int(len(values) * (k * math.sqrt(2) % 1)) for k in range(8192)]]


def blocks(grey, stride):
    """The blocks of 2 pixels a side, each along the last axis."""
    out = grey
    for axis, size in enumerate(grey.shape):
        out = out.unfold(axis, min(size, 2), stride)
    return out.flatten(grey.dim())


def halved(grey):
    return blocks(grey, stride=2).mean(-1)


def enlarged(grey, size):
    zoom = np.divide(size, grey.shape)
    values = ndimage.zoom(grey.numpy(force=True), zoom, order=1, mode="nearest", grid_mode=True)
    return torch.tensor(values)


def deep(model, x, grid_shape):
    """An untrained colour encoder gives the means."""
    size = grid_shape[0].tolist()
    out = model.encoder(x.T.reshape(1, -1, *size))[0].flatten(1)
    raw = out[1:4] if model.weights is None else model.weights[:, 0]
    weights = softplus(raw[0]), *softplus(raw[1:] - 1)
    phi, features = 2 * out[0], torch.cat([3 * x, out[4:].T.tanh()], dim=1)
    for _ in range(model.num_steps):
        phi = step(phi, features, grid(*size), *weights, step_size=0.6, eta=0.125)
    return phi
