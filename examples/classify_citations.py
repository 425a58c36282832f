"""Classify a graph's nodes with an MLP followed by ContextDiffusion, beside PyG's APPNP."""

import argparse

import torch
import torch_geometric.transforms as T
from torch.nn.functional import cross_entropy
from torch_geometric import datasets
from torch_geometric.nn import APPNP, MLP

from pyg_ctxdiff.nn import ContextDiffusion

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="data", help="where PyG keeps or downloads the data")
parser.add_argument("--epochs", type=int, default=100)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()
torch.manual_seed(0)

dataset = datasets.Planetoid(args.root, "Cora")

data = dataset[0]
if data.x is None:
    data.x = torch.eye(data.num_nodes)
if "test_mask" not in data:
    labels = max(data.num_nodes // (10 * dataset.num_classes), 1)  # Of each class.
    data = T.RandomNodeSplit("test_rest", num_train_per_class=labels, num_val=0.1)(data)
data = data.to(args.device)
# Some sets have a column for each of several splits.
train, val, test = (
    data[f"{part}_mask"].view(data.num_nodes, -1)[:, 0] for part in ("train", "val", "test")
)


class Net(torch.nn.Module):
    def __init__(self, spread):
        super().__init__()
        self.mlp = MLP([data.num_features, 64, dataset.num_classes], dropout=0.5, norm=None)
        self.spread = spread

    def forward(self, x, edge_index):
        return self.spread(self.mlp(x), edge_index)


def run(model):
    """Train, and return the test accuracy at the epoch that is best on the validation nodes."""
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    history = []
    for _ in range(args.epochs):
        optimizer.zero_grad()
        cross_entropy(model.train()(data.x, data.edge_index)[train], data.y[train]).backward()
        optimizer.step()
        with torch.no_grad():
            right = (model.eval()(data.x, data.edge_index).argmax(1) == data.y).float()
        history.append((right[val].mean(), right[test].mean()))
    return max(history, key=lambda scores: scores[0])[1]


print("Test accuracy")
for spread in (APPNP(K=10, alpha=0.1), ContextDiffusion(num_steps=10, teleport=0.1)):
    torch.manual_seed(0)
    print(f"{type(spread).__name__:>16}: {run(Net(spread).to(args.device)):.1%}")
