"""Some layers in dense torch, to time against. Entry (i, j) is the edge from j to i."""

import torch
from torch.nn.functional import scaled_dot_product_attention


def matrices(num_nodes, graph, *values):
    """The graph as a mask `[N, N]`, and each of the edges' values as `[N, N]` or `[C, N, N]`."""
    source, target = graph.edge_index

    def matrix(value):
        out = value.new_zeros(*value.shape[1:], num_nodes, num_nodes)
        out[..., target, source] = value.movedim(0, -1)
        return out

    return [matrix(value) for value in (torch.ones_like(source, dtype=torch.bool), *values)]


def laplacian(_, x, mask, w, q):
    return _differences(x, w * q) / w.sum(1, keepdim=True)


def diffusion(layer, x, mask, w, smooth=False):
    """With σ = 1 and steps of ½."""
    paths = 4 + mask.to(x) @ mask.to(x) if smooth else None
    for _ in range(layer.num_steps):
        q = torch.exp(-_sqdist(x)) * mask
        if smooth:
            s = 1 + q.sum(1)
            q = (paths * q + q @ q) / (s + s[:, None])
        x = x - 0.5 * laplacian(layer, x, mask, w, q)
    return x


def attention(layer, x, mask):
    heads = (linear(x)[None, None] for linear in (layer.query, layer.key, layer.value))
    looped = mask | torch.eye(len(x), dtype=torch.bool, device=x.device)
    return x + layer.feed_forward(x - scaled_dot_product_attention(*heads, looped)[0, 0])


def tmd(layer, x, mask):
    z = layer.encoder((x - x.mean(0)) / x.var(0, correction=0).mean().sqrt())
    sqdist = _sqdist(z) * mask
    kernel = torch.exp(-sqdist * mask.sum() / (4 * layer.eps * sqdist.sum())) * mask
    mass = layer.density(z).flatten().sigmoid() / (1 + kernel.sum(1))
    weight = kernel * mass
    change = _differences(x, weight) / (mass + weight.sum(1))[:, None]
    return x - layer.step_size / layer.eps * change


def conv(layer, x, mask, edge_attr):
    means = edge_attr @ x / edge_attr.sum(2, keepdim=True)
    return layer.nn(torch.cat([x, *means], dim=1))


def _differences(x, weight):
    return weight.sum(1, keepdim=True) * x - weight @ x


def _sqdist(x):
    norm = x.square().sum(1)
    return norm + norm[:, None] - 2 * x @ x.T
