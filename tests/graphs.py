"""Small graphs for the tests."""

import torch
from torch_geometric.utils import remove_self_loops, to_undirected


def random_graph(num_nodes, num_pairs):
    """A simple undirected graph with shuffled edges, and symmetric float64 weights."""
    edges = remove_self_loops(torch.randint(num_nodes, (2, num_pairs)))[0]
    weight = 0.1 + 0.8 * torch.rand(edges.size(1), dtype=torch.float64)
    edges, weight = to_undirected(edges, weight, num_nodes=num_nodes, reduce="mean")
    order = torch.randperm(edges.size(1))
    return edges[:, order], weight[order]


def path(num_nodes):
    nodes = torch.arange(num_nodes)
    return to_undirected(torch.stack([nodes[:-1], nodes[1:]]))


def star(num_leaves):
    leaves = torch.arange(1, num_leaves + 1)
    return to_undirected(torch.stack([torch.zeros_like(leaves), leaves]))


def lattice(side):
    node = torch.arange(side * side).view(side, side)
    across = torch.stack([node[:, :-1].flatten(), node[:, 1:].flatten()])
    down = torch.stack([node[:-1].flatten(), node[1:].flatten()])
    return to_undirected(torch.cat([across, down], dim=1))


def blobs(sizes, spread=4.0, features=5):
    """Gaussian clusters, and each point's cluster."""
    y = torch.repeat_interleave(torch.tensor(sizes))
    return torch.randn(len(y), features) + spread * torch.eye(features)[y], y


def first_of_each_class(y, count=1):
    return torch.cat([(y == c).nonzero()[:count, 0] for c in y.unique()])
