"""The equations, written densely and without any of the library's code."""

import torch


def dense(edge_index, values, num_nodes):
    """The matrix whose entry [i, j] is the value on the edge from j to i."""
    matrix = values.new_zeros(num_nodes, num_nodes)
    return matrix.index_put((edge_index[1], edge_index[0]), values, accumulate=True)


def on_edges(matrix, edge_index):
    return matrix[edge_index[1], edge_index[0]]


def sqdist(x, y=None):
    return (x[:, None] - (x if y is None else y)[None]).square().sum(2)


def knn(x, y, k, batch_x=None, batch_y=None, skip_self=False):
    distance = torch.stack([(x.double() - point).square().sum(1) for point in y.double()])
    if batch_x is not None:
        distance[batch_y[:, None] != batch_x] = torch.inf
    if skip_self:
        distance.fill_diagonal_(torch.inf)
    distance, index = distance.sort(dim=1, stable=True)
    target, rank = distance[:, :k].isfinite().nonzero().T
    return torch.stack([index[target, rank], target])


def knn_graph(x, k, batch=None):
    return knn(x, x, k, batch, batch, skip_self=True)


def affinity(x, k, sigma):
    edges = knn_graph(x.detach(), k)
    chosen, d2 = dense(edges, x.new_ones(edges.size(1)), len(x)), sqdist(x)
    if sigma == "local":
        one_way = chosen * torch.exp(-4 * d2 / (chosen * d2).amax(1, keepdim=True))
        return (one_way + one_way.T) / 2
    if sigma == "mean":
        sigma = on_edges(d2, edges).sqrt().mean()
    return chosen.maximum(chosen.T) * torch.exp(-d2 / sigma**2)


def closed_neighborhoods(edge_index, f):
    return dense(edge_index, f.new_ones(edge_index.size(1)), len(f)) + torch.eye(len(f))


def plain(f, edge_index, sigma):
    return on_edges(torch.exp(-sqdist(f) / sigma**2), edge_index)


def smooth(f, edge_index, sigma):
    q, member = torch.exp(-sqdist(f) / sigma**2), closed_neighborhoods(edge_index, f)
    s = (member * q).sum(1)
    terms = member[:, None] * member[None] * (q[:, :, None] + q[:, None] * q[None])  # [i, j, k]
    return on_edges((terms.sum(2) / (s[:, None] + s)).clamp(max=1), edge_index)


def local_match(f, edge_index, sigma):
    q, member = torch.exp(-sqdist(f) / sigma**2), closed_neighborhoods(edge_index, f)
    best = (q[:, None] * member[None]).amax(2)  # [k, j]
    m = member @ (1 + best) / 2 / member.sum(1, keepdim=True)
    return on_edges(q * (m + m.T) / 2, edge_index)


def laplacian(f, edge_index, w, q=1):
    degree = dense(edge_index, w, len(f)).sum(1, keepdim=True)
    wq = dense(edge_index, w * q, len(f))
    return (wq.sum(1, keepdim=True) * f - wq @ f) / torch.where(degree > 0, degree, 1)


def gradient(f, edge_index, w):
    return w.sqrt()[:, None] * on_edges(f[None] - f[:, None], edge_index)


def divergence(flux, edge_index, w, num_nodes):
    degree = dense(edge_index, w, num_nodes).sum(1, keepdim=True)
    s = torch.stack([dense(edge_index, w.sqrt() * c, num_nodes) for c in flux.T], dim=2)
    return (s.sum(0) - s.sum(1)) / (2 * torch.where(degree > 0, degree, 1))


def diffusion(f, edge_index, w, diffusivity, num_steps, step_size=0.5, update_every=1):
    for step in range(num_steps):
        if step % update_every == 0:
            q = diffusivity(f, edge_index)
        f = f - step_size * laplacian(f, edge_index, w, q)
    return f


def poisson(sources, edge_index, w, leak=0.01):
    matrix = dense(edge_index, w, len(sources))
    matrix = (matrix + matrix.T) / 2
    return torch.linalg.solve((1 + leak) * matrix.sum(1).diag() - matrix, sources)
