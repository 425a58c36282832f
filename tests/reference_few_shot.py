"""The edge-labeling GNN as dense equations, reading only a module's networks."""

import torch

from tests import reference_points
from tests.reference import dense, on_edges


def _quotient(a, b):
    return a / b.where(b > 0, 1)


def _matrices(edge_index, edge_attr, n):
    return torch.stack([dense(edge_index, channel, n) for channel in edge_attr.T])


def dense_nodes(layer, x, e):
    """`e` is `[2, N, N]`."""
    means = list(_quotient(e, e.sum(2, keepdim=True)) @ x)
    return layer.nn(torch.cat([x] * layer.root + means, dim=1))


def dense_edges(layer, x, e):
    logit = layer.nn((x[:, None] - x).abs().flatten(0, 1)).view(len(x), len(x))
    weighed = torch.stack([logit, -logit]).sigmoid() * e
    weighed = _quotient(weighed * e.sum(2, keepdim=True), weighed.sum(2, keepdim=True))
    return _quotient(weighed, weighed.sum(0))


def nodes(layer, x, edge_index, edge_attr):
    return dense_nodes(layer, x, _matrices(edge_index, edge_attr, len(x)))


def edges(layer, x, edge_index, edge_attr):
    out = dense_edges(layer, x, _matrices(edge_index, edge_attr, len(x)))
    return torch.stack([on_edges(channel, edge_index) for channel in out], dim=1)


def edge_labels(model, x, labels):
    """Each layer's `[2, N, N]`, for one episode whose `labels` are one-hot rows or zeros."""
    known = labels.any(1)
    same = (labels @ labels.T).where(known[:, None] & known, 0.5)
    e, x, history = torch.stack([same, 1 - same]) * (1 - torch.eye(len(x))), model.embed(x), []
    for layer in model.layers:
        out = dense_nodes(layer.nodes, x, e)
        x = out if layer.tmd is None else reference_points.tmd(layer.tmd, x, out)
        history.append(e := dense_edges(layer.edges, x, e))
    return history


def transductive(model, x, labels):
    scores = edge_labels(model, x, labels)[-1][0] @ _quotient(labels, labels.sum(0))
    scores = _quotient(scores, scores.sum(1, keepdim=True))
    return torch.where(labels.any(1, keepdim=True), labels, scores)


def inductive(model, x, labels, query=None):
    """Each query in turn joins the supports."""
    query = ~labels.any(1) if query is None else query
    supports = (~query).nonzero()[:, 0]
    rows = dict(zip(supports.tolist(), transductive(model, x[~query], labels[~query]), strict=True))
    for node in query.nonzero():
        members = torch.cat([supports, node])
        rows[int(node)] = transductive(model, x[members], labels[members])[-1]
    return torch.stack([rows[node] for node in range(len(x))])
