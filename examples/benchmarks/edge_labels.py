"""Time the edge-labeling GNN's layers against the same layers on dense, batched matrices."""

import argparse

import common
import torch
from torch.nn.functional import normalize

from pyg_ctxdiff.graph import complete_graph, prepare
from pyg_ctxdiff.models import FewShotEGNN

EPISODES, NODES = 32, 30


def dense(layers, x, symmetric):
    """Edge labels are [episodes, 2, nodes, nodes]. It uses the layers' own networks."""
    x = x.view(EPISODES, NODES, -1)
    e = (0.5 - 0.5 * torch.eye(NODES)).expand(EPISODES, 2, -1, -1)
    for layer in layers:
        means = normalize(e, p=1, dim=3, eps=1e-30).flatten(1, 2) @ x
        x = layer.nodes.nn(torch.cat([x, *means.chunk(2, 1)], dim=2).flatten(0, 1)).view_as(x)
        logit = (upper_logits if symmetric else all_logits)(layer.edges.nn, x)
        weighed = normalize(torch.cat([logit, -logit], 1).sigmoid() * e, p=1, dim=3, eps=1e-30)
        e = normalize(weighed * e.sum(3, keepdim=True), p=1, dim=1)
    return e[:, 0]


def all_logits(mlp, x):
    return mlp((x[:, :, None] - x[:, None]).abs().flatten(0, 2)).view(EPISODES, 1, NODES, NODES)


def upper_logits(mlp, x):
    """Like ours, run the MLP once for a pair."""
    i, j = torch.triu_indices(NODES, NODES, 1)
    values = mlp((x.index_select(1, i) - x.index_select(1, j)).abs().flatten(0, 1))
    upper = x.new_zeros(EPISODES, NODES**2).index_copy(1, i * NODES + j, values.view(EPISODES, -1))
    upper = upper.view(EPISODES, 1, NODES, NODES)
    return upper + upper.mT


def sparse(layers, x, edge_index):
    graph = prepare(edge_index, len(x))
    e = x.new_full((graph.num_edges, 2), 0.5)
    for layer in layers:
        x, e = layer(x, graph, e)
    return e[:, 0]


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.manual_seed(0)
    layers, x = FewShotEGNN(64).layers, torch.randn(EPISODES * NODES, 64, requires_grad=True)
    edge_index = complete_graph(torch.arange(len(x)) // NODES)
    variants = {
        "Ours": lambda: sparse(layers, x, edge_index),
        "Dense": lambda: dense(layers, x, symmetric=False),
        "Dense, with the MLP on the upper triangle": lambda: dense(layers, x, symmetric=True),
    }
    ours, *others = (run() for run in variants.values())
    for other in others:
        torch.testing.assert_close(ours, other[:, ~torch.eye(NODES, dtype=torch.bool)].flatten())
    common.header(f"3 layers, {EPISODES} episodes of {NODES} nodes, forward and backward", "ms")
    for name, run in variants.items():
        common.row(name, 1e3 * common.seconds(lambda run=run: run().square().sum().backward(), 30))


if __name__ == "__main__":
    main()
