"""The section "Features as evidence" of docs/label-propagation.md, with dense float64 matrices."""

import torch
from torch.nn.functional import normalize

from tests import reference
from tests import reference_propagation as flow


def scores(x, labels, edge_index, weight, prior=None):
    """With a feature weight of 1, on a connected graph."""
    w = reference.dense(edge_index, weight, len(x))
    mean, given = normalize(w, p=1), labels.any(1)
    prior = None if prior is None else torch.tensor(prior, dtype=x.dtype)
    g, u = first_directions(labels, edge_index, w, prior), reduce(x)

    def cut(scores):
        return 1 + (mean * (scores.argmax(1) != scores.argmax(1)[:, None])).sum()

    guess = flow.keep(labels, (25 * g).softmax(1))
    roughness = cut(discriminant(u, guess)) / cut(guess)
    s = u
    for _ in range(3):
        s = (u + mean @ s) / 2
    z = normalize(s)
    fixed = regression(z, z[given], labels[given]) + 1.5 * (roughness - 1).clamp(min=0) * g

    p = settle(25 * g, labels, prior)
    for _ in range(6):
        logits = 8 * discriminant(z, p) + 0.7 * p.sum(0).log() + fixed
        p = settle(logits, labels, prior)
    for _ in range(2):
        p = settle(2.5 * (logits + 8 * mean @ p), labels, prior)
    return p


def first_directions(labels, edge_index, w, prior):
    resting = reference.dense(edge_index, reference.smooth(0 * labels, edge_index, 1), len(w))
    _, c = flow.context(w, resting + 0.01)
    shift = flow.hinted_shift(labels) if prior is None else flow.known_shift(labels, prior)
    return flow.directions(flow.flow(c, flow.sources(labels, c), flow.leak(labels, w)), shift)


def reduce(x):
    left, deviation, _ = torch.linalg.svd(x - x.mean(0), full_matrices=False)
    return normalize(left * deviation ** (1 - 0.4))


def discriminant(z, p):
    means = normalize(p, p=1, dim=0).T @ z
    within = sum(
        (z - m).T @ (share[:, None] * (z - m)) for m, share in zip(means, p.T, strict=True)
    )
    within, eye = within / len(z), torch.eye(z.size(1), dtype=z.dtype)
    metric = torch.linalg.inv(within + (within.diag().mean() + 1e-5) * eye)
    offsets = means - means.mean(0)
    length = (offsets @ metric @ offsets.T).diag().sqrt()
    return (z - means.mean(0)) @ metric @ offsets.T / (length * length.mean())


def regression(z, anchors, rows):
    def kernel(points):
        return torch.exp(-1.25 * reference.sqdist(points, anchors))  # On unit vectors.

    gram, per_class = (
        kernel(anchors) + 0.15 * torch.eye(len(rows), dtype=z.dtype),
        len(rows) / rows.size(1),
    )
    return 36 * per_class / (per_class + 30) * kernel(z) @ gram.inverse() @ (rows - rows.mean(0))


def settle(logits, labels, prior):
    shares = labels.sum(0) + 0.5 if prior is None else prior
    sizes, p = len(labels) * shares / shares.sum(), softmax(logits)
    miss = ((p.sum(0) + 1) / (sizes + 1)).log().abs().mean()
    belief, t = 1 / (1 + (miss / 0.26) ** 4) if prior is None else 1, torch.zeros_like(sizes)
    for _ in range(5 if prior is None else 20):
        t = belief * (t + (sizes / (p.log() + t).softmax(1).sum(0)).log())
    return flow.keep(labels, softmax(logits + t))


def softmax(logits):
    return (logits - logits.amax(1, keepdim=True)).clamp(min=-30).softmax(1)
