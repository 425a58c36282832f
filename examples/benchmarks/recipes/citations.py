"""An MLP with ContextDiffusion for citation graphs, with edges weighed by shared words."""

import torch
from torch.nn.functional import cross_entropy, dropout, normalize

from pyg_ctxdiff import ops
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
