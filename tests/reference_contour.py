"""The active contour's equations, on dense matrices."""

import math
from itertools import product

import torch
from torch.nn.functional import softplus

from pyg_ctxdiff.models.contour.start import survey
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


def chan_vese(x, grid_shape):
    """Three steps. The scale and the start are the model's own, and have their own tests."""
    size = grid_shape[0].tolist()
    image, noise, inside = survey(x.T.reshape(-1, *size))
    phi, mu = 2 * inside.flatten().double() - 1, 0.3 * (1 + 3 * noise + 3 * noise**2)
    scheme = {"step_size": 3e4 * math.pi, "eps": 1e-4, "eta": 0.2}
    for _ in range(3):
        phi = step(phi, image.flatten(1).T, grid(*size), mu, 1, 1, **scheme).clamp(-1, 1)
    return phi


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
