"""The point-cloud layers and model as dense equations, reading only a module's parameters."""

import math

import torch

from tests.reference import dense, sqdist


def radius_graph(x, r, batch=None, loop=False, cap=None):
    distance = sqdist(x.double())
    near = distance <= r * r
    if batch is not None:
        near &= batch[:, None] == batch
    near &= loop | ~torch.eye(len(x), dtype=torch.bool)
    order = distance.fill_diagonal_(-1).masked_fill(~near, torch.inf).argsort(dim=1, stable=True)
    return (near & (order.argsort(1) < (cap or len(x)))).nonzero().T.flip(0)


def fps(x, count, start=0):
    distance, chosen = sqdist(x.detach().double()).fill_diagonal_(-1), [int(start)]
    while len(chosen) < count:
        chosen.append(int(distance[chosen].amin(0).argmax()))
    return torch.tensor(chosen)


def neighbors_and_self(edge_index, x):
    adjacent = dense(edge_index, x.new_ones(edge_index.size(1)), len(x)) > 0
    return adjacent | torch.eye(len(x), dtype=torch.bool)


def attention_weights(layer, x, edge_index):
    allowed, query = neighbors_and_self(edge_index, x), layer.query(x)
    if layer.normalization == "softmax":
        logits = query @ layer.key(x).T / math.sqrt(query.size(1))
        return logits.masked_fill(~allowed, -torch.inf).softmax(1)
    weights = (query @ query.T).masked_fill(~allowed, -torch.inf).softmax(0)
    return weights / weights.sum(1, keepdim=True)


def attention(layer, x, edge_index):
    return x + layer.feed_forward(x - attention_weights(layer, x, edge_index) @ layer.value(x))


def tmd(layer, x, f, edge_index=None):
    if layer.relative and isinstance(layer.encoder, torch.nn.Linear) and len(x) > 1:
        x = (x - x.mean(0)) / x.var(0, correction=0).mean().sqrt()
    z, eye = layer.encoder(x), torch.eye(len(x), dtype=x.dtype)
    near = torch.ones_like(eye).bool() if edge_index is None else neighbors_and_self(edge_index, x)
    others = near & (eye == 0)
    unit = sqdist(z)[others].mean() if layer.relative and others.any() else 1
    kernel = torch.exp(-sqdist(z) / unit / (4 * layer.eps)) * near
    p = kernel * layer.density(z).sigmoid().flatten() / kernel.sum(1)
    p = p / p.sum(1, keepdim=True)
    operator = (p - eye) / layer.eps if layer.operator == "generator" else p / layer.eps - eye
    return f + layer.step_size * operator @ f


def transformer(model, pos):
    """One cloud, in eval mode."""
    if model.relative:
        pos = pos - pos.mean(0)
        pos = pos / (pos.norm(dim=1).max() or 1)
    first = x = model.embed(pos)
    at = pos
    for stage in model.stages:
        outermost = (at - at.mean(0)).norm(dim=1).argmax()
        centres, f = fps(at, math.ceil(stage.ratio * len(at)), outermost), torch.cat([x, at], dim=1)
        near = sqdist(at[centres], at).argsort(1)[:, : stage.k]
        edges = stage.offset(f[near] - f[centres, None]) + stage.centre(f[centres, None])
        x, at = stage.mlp(edges.amax(1)), at[centres]
    features, edge_index = [x], radius_graph(at, model.radius or math.inf)
    for layer in model.layers:
        if model.mixer == "tmd":
            x = x + layer.feed_forward(x - tmd(layer.tmd, x, layer.value(x), edge_index))
        else:
            x = attention(layer, x, edge_index)
        features.append(x)
    x = model.join(torch.cat(features, dim=1))
    if model.head == "cloud":
        return model.classify(x.amax(0, keepdim=True))
    distance, near = sqdist(pos, at).sort(1)
    weight = 1 / distance[:, :3, None].clamp(min=1e-16)
    local = (weight * x[near[:, :3]]).sum(1) / weight.sum(1)
    return model.classify(torch.cat([first, local, x.amax(0).expand_as(local)], dim=1))
