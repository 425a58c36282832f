"""Classify nodes whose neighbours often differ in class: our two convolutions beside PyG's."""

import argparse

import torch
import torch_geometric.transforms as T
from sklearn.metrics import roc_auc_score
from torch.nn import LayerNorm, Linear, ModuleList
from torch.nn.functional import cross_entropy, dropout
from torch_geometric import datasets
from torch_geometric.nn import GCNConv, SAGEConv, TransformerConv

from pyg_ctxdiff.nn import ContextDiffusionConv, OffsetAttentionConv

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="data", help="where PyG keeps or downloads the data")
parser.add_argument("--epochs", type=int, default=100)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()
torch.manual_seed(0)

dataset = datasets.HeterophilousGraphDataset(args.root, "Minesweeper")

data, num_classes = dataset[0], dataset.num_classes
if data.x is None:
    data.x = torch.eye(data.num_nodes)
if "test_mask" not in data:
    data = T.RandomNodeSplit(num_val=0.25, num_test=0.25)(data)
data = data.to(args.device)
# Some sets have a column for each of several splits.
train, val, test = (
    data[f"{part}_mask"].view(data.num_nodes, -1)[:, 0] for part in ("train", "val", "test")
)


class Net(torch.nn.Module):
    def __init__(self, conv, width=32, depth=3):
        super().__init__()
        self.embed, self.head = Linear(data.num_features, width), Linear(width, num_classes)
        self.convs = ModuleList(conv(width, width) for _ in range(depth))
        self.norms = ModuleList(LayerNorm(width) for _ in range(depth))

    def forward(self, x, edge_index):
        x = self.embed(x).relu()
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = x + dropout(conv(norm(x), edge_index).relu(), 0.2, self.training)
        return self.head(x)


def score(logits, y):
    if num_classes == 2:
        return roc_auc_score(y.cpu(), (logits[:, 1] - logits[:, 0]).cpu())
    return (logits.argmax(1) == y).float().mean()


def run(model):
    """Train, and return the test score at the epoch that is best on the validation nodes."""
    optimizer, history = torch.optim.Adam(model.parameters(), lr=0.01), []
    for _ in range(args.epochs):
        optimizer.zero_grad()
        cross_entropy(model.train()(data.x, data.edge_index)[train], data.y[train]).backward()
        optimizer.step()
        with torch.no_grad():
            logits = model.eval()(data.x, data.edge_index)
        history.append([score(logits[mask], data.y[mask]) for mask in (val, test)])
    return max(history, key=lambda scores: scores[0])[1]


print("Test ROC AUC" if num_classes == 2 else "Test accuracy")
for conv in (GCNConv, SAGEConv, TransformerConv, ContextDiffusionConv, OffsetAttentionConv):
    torch.manual_seed(0)
    print(f"{conv.__name__:>20}: {run(Net(conv).to(args.device)):.1%}")
