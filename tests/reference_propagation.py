"""The flow of label propagation on a connected graph, with dense float64 matrices."""

import networkx as nx
import numpy as np
import torch
from torch.nn.functional import normalize

from tests import reference


def poisson(labels, edge_index, weight, diffusivity=reference.smooth, prior=None):
    def conductance(g, sigma):
        return reference.dense(edge_index, diffusivity(g, edge_index, sigma), len(g)) + 0.01

    w = reference.dense(edge_index, weight.clamp(min=1e-6 * weight.mean()), len(labels))
    counts = labels.sum(0)
    shift = towards(counts.clamp(max=3 * np.median(counts.tolist())) if prior is None else prior)
    restored, c = context(w, conductance(0 * labels, 1))
    b, tau = sources(labels, c), leak(labels, w)

    g = directions(flow(c, b, tau), shift)
    sigma = width(g, c)
    for _ in range(3):
        g = directions(flow(restored * conductance(g, sigma), b, tau), shift)

    scores = vote(shift(g), labels, c)
    return keep(labels, scores if prior is None else meet((20 * scores).softmax(1), prior))


def paper(labels, edge_index, weight, diffusivity, num_steps):
    f = reference.diffusion(labels, edge_index, weight, diffusivity, num_steps)
    return keep(labels, normalize(f, p=1, eps=1e-300))


def context(w, conductance):
    a = torch.diag((w.sum(1) / (w * conductance).sum(1)) ** 0.75)
    return a @ w @ a, a @ (w * conductance) @ a


def sources(labels, c):
    emitted = normalize(c.sum(1).sqrt().diag() @ labels, p=1, dim=0)
    return emitted - emitted.mean(1, keepdim=True)


def leak(labels, w):
    graph = nx.Graph(w.nonzero().tolist())
    hops = nx.multi_source_dijkstra_path_length(graph, labels.nonzero()[:, 0].tolist())
    return 0.045 / np.sqrt(1 + np.mean([h**4 for h in hops.values()]))


def flow(w, b, tau):
    degree = w.sum(1).diag()
    return torch.linalg.solve(degree - w + tau * degree, b)


def directions(f, shift):
    norm = f.norm(dim=1)
    u = shift(f / torch.prod((norm + 0.001 * norm.mean()) ** (1 / len(f))))
    return u / torch.sqrt(u.norm(dim=1, keepdim=True) ** 2 + 0.7)


def width(g, c):
    return 1.25 * torch.sqrt((c * reference.sqdist(g)).sum() / c.sum())


def vote(g, labels, c):
    votes = (50 * g).softmax(1)
    cut = (votes.T @ (c.sum(1).diag() - c) @ votes).diag() / (c.sum(1) @ votes)
    step = 0.75 * (0.08 / (votes @ cut).clamp(0.08, 0.32))
    lazy_walk = (1 - step).diag() + step[:, None] * normalize(c, p=1)
    for _ in range(12):
        votes = lazy_walk @ keep(4 * labels, votes)
    return normalize(votes, p=1)


def keep(labels, scores):
    return torch.where(labels.any(1, keepdim=True), labels, scores)


def towards(sizes):
    def shift(u):
        logits, t = (12 * (u - u.amax(1, keepdim=True))).clamp(min=-30), torch.zeros_like(u[0])
        for _ in range(6):
            t = (t + torch.log(sizes / (logits + t).softmax(1).sum(0))) / 2
        return u + (t - t.mean()) / 12

    return shift


def meet(p, sizes):
    for _ in range(100):
        p = normalize(p * sizes / p.sum(0), p=1)
    return p


def interpolation(values, edge_index, w):
    """`ContextInterpolation` on a connected simple graph, by dense solves."""
    W, known = reference.dense(edge_index, w, len(values)), ~values.isnan()
    W = (W + W.T) / 2
    walk = W / W.sum(1, keepdim=True)
    escape = (1 - 2 * (walk @ walk).diagonal()).clamp(min=0) / 3

    def fill(W):
        out = values.clone()
        for column, k in zip(out.T, known.T, strict=True):
            pull = W * (1 + k * escape * (~k).sum() / k.sum())
            laplacian = pull.sum(1).diag() - pull
            column[~k] = torch.linalg.solve(laplacian[~k][:, ~k], pull[~k][:, k] @ column[k])
        return out

    deviation = (values - values.nanmean(0)).square().nanmean(0).sqrt()
    sqdist = torch.cdist(*[fill(W) / deviation] * 2).square()
    return fill(W * ((-sqdist / (9 * sqdist[W > 0].mean())).exp() + 0.02))
