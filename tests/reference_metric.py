"""The consistent diffusivity, one node at a time, without any of the library's code."""

import numpy as np
import torch
from scipy.optimize import least_squares


def patch(pos, edge_index, w, node, dim):
    """A node's edges, their offsets r and u, and their σ²."""
    edges = (edge_index[1] == node).nonzero()[:, 0]
    r = pos[edge_index[0, edges]].detach() - pos[node].detach()
    points = torch.cat([r, 0 * r[:1]])
    frame = torch.linalg.svd(points - points.mean(0))[2][:dim].T
    return edges, r, r @ frame, -r.square().sum(1) / w[edges].log()


def restore(metric, r, u, sigma2):
    return torch.exp((r.square().sum(1) - (u @ metric * u).sum(1)) / sigma2)


def loss(metric, r, u, sigma2, q):
    return float((q - restore(metric, r, u, sigma2)).square().sum())


def best_loss(r, u, sigma2, q):
    """SciPy's best from several starts, over the metrics 0.001 I + A Aᵀ."""
    r, u, sigma2, q, dim = *(t.cpu().numpy() for t in (r, u, sigma2, q)), u.size(1)

    def residual(a):
        squared = 1e-3 * (u**2).sum(1) + ((u @ a.reshape(dim, dim)) ** 2).sum(1)
        return q - np.exp(((r**2).sum(1) - squared) / sigma2)

    return min(2 * least_squares(residual, s * np.eye(dim).ravel()).cost for s in (0.7, 1, 2))


def consistent_on_curves(pos, edge_index, w, q):
    """For dim 1: downhill from Q = 1 on a grid, then Newton steps that autograd can follow."""
    out = q.new_zeros(len(pos), len(pos))
    for node in range(len(pos)):
        edges, r, u, sigma2 = patch(pos, edge_index, w, node, 1)
        a, b = r.square().sum(1) / sigma2, u[:, 0] ** 2 / sigma2
        grid = torch.logspace(-3, 4, 3000, dtype=q.dtype)[:, None]
        curve, at = (q[edges] - torch.exp(a - grid * b)).square().sum(1).tolist(), 1285
        for way in (-1, 1):
            while 0 <= at + way < len(curve) and curve[at + way] < curve[at]:
                at += way
        metric = grid[at]
        for _ in range(20):
            p = torch.exp(a - metric * b)
            slope, bend = ((q[edges] - p) * p * b).sum(), ((2 * p - q[edges]) * p * b**2).sum()
            metric = (metric - slope / bend).clamp(min=1e-3)
        out[node, edge_index[0, edges]] = torch.exp(a - metric * b)
    return (out + out.T)[edge_index[1], edge_index[0]] / 2
