"""Classify Cora's or CiteSeer's papers with an MLP and ContextDiffusion, and explain one answer."""

import argparse

import matplotlib.pyplot as plt
import networkx as nx
import torch
from torch.nn.functional import cross_entropy, dropout, normalize
from torch_geometric.datasets import Planetoid
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.utils import k_hop_subgraph

from pyg_ctxdiff import inspection, ops
from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.nn import ContextDiffusion, PlainDiffusivity


class BagOfWordsMLP(torch.nn.Module):
    """Two layers on a sparse CSR matrix of word frequencies."""

    def __init__(self, num_words, num_classes, hidden=64):
        super().__init__()
        self.words = torch.nn.EmbeddingBag(num_words, hidden, mode="sum", include_last_offset=True)
        self.bias = torch.nn.Parameter(torch.zeros(hidden))
        self.out = torch.nn.Linear(hidden, num_classes)
        torch.nn.init.xavier_uniform_(self.words.weight)

    def embed(self, x):
        frequencies = dropout(x.values(), 0.5, self.training)
        return self.words(x.col_indices(), x.crow_indices(), frequencies) + self.bias

    def forward(self, x):
        logits = self.out(dropout(self.embed(x).relu(), 0.5, self.training))
        # Silencing whole papers makes the model rely on their neighbours.
        return logits * dropout(torch.ones_like(logits[:, :1]), 0.5, self.training)


class Net(torch.nn.Module):
    def __init__(self, num_words, num_classes, teleport=0.1, diffusivity=None):
        super().__init__()
        self.mlp = BagOfWordsMLP(num_words, num_classes)
        self.diffusion = ContextDiffusion(
            diffusivity or PlainDiffusivity("auto"),
            num_steps=10,
            step_size=0.9,
            teleport=teleport,
            update_every=None,
        )

    def forward(self, x, edge_index, edge_weight):
        # As in GCN and APPNP, a paper with many citations counts less in each of them.
        graph = prepare(edge_index, x.size(0))
        scale = ops.edge_sum(edge_weight, graph).clamp(min=1e-6).sqrt()[:, None]
        return self.diffusion(self.mlp(x) / scale, graph, edge_weight) * scale


def similarity(x, edge_index):
    """Weigh each citation by the rare words that its ends, and their neighbours, have in common."""

    def cosine(x):
        x = normalize(x)
        return (x[edge_index[0]] * x[edge_index[1]]).sum(1)

    x = normalize((x > 0) * (len(x) / (x > 0).sum(0).clamp(min=1)).log())
    return cosine(ContextDiffusion(None, num_steps=1)(x, edge_index, cosine(x) + 0.02)) + 0.05


def train(model, data, inputs, epochs=200):
    """Return the accuracies on validation and test nodes, at the best epoch on validation."""
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4, fused=True)
    best = (0.0, 0.0)
    for epoch in range(1, epochs + 1):
        optimizer.zero_grad()
        out = model.train()(*inputs)
        cross_entropy(out[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
        if epoch % 5 == 0:
            with torch.no_grad():
                right = (model.eval()(*inputs).argmax(1) == data.y).float()
            scores = right[data.val_mask].mean().item(), right[data.test_mask].mean().item()
            best = scores if scores[0] > best[0] else best
    return best


def explain(model, x, data, node):
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    # Diffusion gives every edge some say. The default terms would keep far too many, at random.
    algorithm = GNNExplainer(epochs=100, lr=0.1, edge_ent=0.0, edge_size=0.02)
    explainer = Explainer(model, algorithm, "model", config, edge_mask_type="object")
    return explainer(x, data.edge_index, index=node, edge_weight=data.edge_weight).edge_mask


@torch.no_grad()
def belief(model, x, data, node, removed):
    """The probability of the node's predicted class, with some edges taken out of the graph."""
    kept = ~torch.isin(torch.arange(data.num_edges), removed)
    scores = model(x, data.edge_index[:, kept], data.edge_weight[kept])
    return scores[node].softmax(0)[data.pred[node]].item()


def draw(data, node, picked, path):
    graph = inspection.to_networkx(data, around=node, exclude=["x"]).to_directed()
    layout = nx.kamada_kawai_layout(graph, weight=None)
    figure, ax = plt.subplots(figsize=(8.5, 5.5), layout="constrained")
    names = {paper: f"class {label}" for paper, label in graph.nodes(data="pred")}
    inspection.plot_graph(graph, ax, pos=layout, classes=names, around=node, with_labels=False)
    nx.draw_networkx_edges(graph, layout, picked, 2.5, "red", ax=ax, node_size=90)
    ax.scatter(*layout[node], s=330, fc="none", ec="black", lw=2, label=f"paper {node}")
    ax.plot([], [], c="red", lw=2.5, label="picked by GNNExplainer")
    ax.plot([], [], c="0.1", label="high diffusivity")
    ax.plot([], [], c="0.8", label="low diffusivity")
    figure.legend(loc="outside lower center", ncols=4, fontsize="small")
    ax.set_title(f"Why paper {node} gets class {data.pred[node]}")
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="where PyG keeps its Planetoid data, or downloads it to")
    parser.add_argument("--name", choices=("Cora", "CiteSeer"), default="Cora")
    parser.add_argument("--node", type=int, default=1801, help="the paper to explain")
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--out", default="citations.png")
    args = parser.parse_args()

    torch.manual_seed(0)
    dataset = Planetoid(args.root, args.name)
    data, model = dataset[0], Net(dataset.num_features, dataset.num_classes)
    data.edge_weight, x = (
        similarity(data.x, data.edge_index),
        normalize(data.x, p=1).to_sparse_csr(),
    )
    inputs = x, prepare(data.edge_index, data.num_nodes), data.edge_weight
    print(f"Test accuracy: {train(model, data, inputs, args.epochs)[1]:.1%}")

    with torch.no_grad():
        scores = model.eval()(*inputs)
        data.pred, data.diffusivity = (
            scores.argmax(1),
            model.diffusion.diffusivity(scores, inputs[1]),
        )
    importance = explain(model, x, data, args.node)
    near = k_hop_subgraph(args.node, 2, data.edge_index, directed=True)[3].nonzero()[:, 0]
    best = near[importance[near] >= importance[near].max() / 2]
    picked = [tuple(edge) for edge in data.edge_index[:, best].T.tolist()]
    print(f"Paper {args.node} has class {data.pred[args.node]}. GNNExplainer's edges:")
    for (u, v), value in zip(picked, importance[best], strict=True):
        print(f"  {u} → {v} ({value:.2f})")

    # If the explanation is right, its edges matter more than others that lead to the paper.
    trials = {"nothing": [best[:0]], "those edges": [best]}
    others = (near[torch.randperm(len(near))[: len(best)]] for _ in range(20))
    trials["as many random ones nearby"] = list(others)
    for name, choices in trials.items():
        chance = sum(belief(model, x, data, args.node, c) for c in choices) / len(choices)
        print(f"The probability of that class, after removing {name}: {chance:.0%}")
    draw(data, args.node, picked, args.out)
    print(f"Saved {args.out}")


if __name__ == "__main__":
    main()
