"""The convolutions, one target at a time. `x` is a tensor or a pair."""

import torch


def _pair(x):
    return x if isinstance(x, tuple) else (x, x)


def diffusion(layer, x, edge_index, w):
    (source, target), rows = _pair(x), []
    for i, own in enumerate(target):
        into = edge_index[1] == i
        others = source[edge_index[0, into]]
        cosine = torch.cosine_similarity(layer.source_key(others), layer.target_key(own)[None])
        wq = w[into] * ((2 * cosine - 2) / layer.log_sigma.exp() ** 2).exp()
        s, loop = (0.25, layer.neighbor(own)) if len(own) == source.size(1) else (1, 0)
        mean = (s * loop + wq @ layer.neighbor(others)) / (s + wq.sum())
        rows.append(layer.own(own) / (1 + w[into].sum()).sqrt() + mean)
    return torch.stack(rows)


def attention(layer, x, edge_index, edge_attr=None):
    (source, target), rows = _pair(x), []
    for i, own in enumerate(target):
        into = edge_index[1] == i
        key, value = (linear(source[edge_index[0, into]]) for linear in (layer.key, layer.value))
        if edge_attr is not None:
            for_key, for_value = layer.edge(edge_attr[into]).chunk(2, 1)
            key, value = key + for_key, value + for_value
        heads = (t.chunk(layer.heads, -1) for t in (layer.query(own), key, value))
        parts = [(k @ q / len(q) ** 0.5).softmax(0) @ v for q, k, v in zip(*heads, strict=True)]
        kept, attended = 0.1 * layer.own(own), torch.cat(parts)
        if len(own) == source.size(1):
            attended = (layer.value(own) + into.sum() * attended) / (1 + into.sum())
        place = torch.arange(len(attended)) % layer.out_channels
        attended = torch.zeros_like(kept).index_add(0, place, attended)
        rows.append(kept + attended + 0.1 * layer.mlp(kept - attended))
    return torch.stack(rows)
