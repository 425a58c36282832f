"""Label the nodes of a graph from a few, beside PyG's LabelPropagation and CorrectAndSmooth."""

import argparse

import torch
import torch_geometric.transforms as T
from torch.nn.functional import cross_entropy
from torch_geometric import datasets
from torch_geometric.nn import MLP, CorrectAndSmooth, LabelPropagation

from pyg_ctxdiff.models import ContextLabelPropagation

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="data", help="where PyG keeps or downloads the data")
parser.add_argument("--device", default="cpu")
args = parser.parse_args()
torch.manual_seed(0)

dataset = datasets.Planetoid(args.root, "Cora")

data = dataset[0]
if "test_mask" not in data:
    labels = max(data.num_nodes // (10 * dataset.num_classes), 1)  # Of each class.
    data = T.RandomNodeSplit("test_rest", num_train_per_class=labels, num_val=0.1)(data)
data = data.to(args.device)
x, y, edge_index = data.x, data.y, data.edge_index
# Some sets have a column for each of several splits.
train, test = (data[f"{part}_mask"].view(len(y), -1)[:, 0] for part in ("train", "test"))


def show(name, scores):
    print(f"{name:>40}: {(scores.argmax(1) == y)[test].float().mean():.1%}")


model = ContextLabelPropagation()
print("Test accuracy from the graph alone")
show("LabelPropagation", LabelPropagation(num_layers=50, alpha=0.9)(y, edge_index, train))
show("ContextLabelPropagation", model(y, edge_index, train))

if x is not None:
    mlp = MLP([x.size(1), 64, dataset.num_classes], dropout=0.5, norm=None).to(args.device)
    optimizer = torch.optim.Adam(mlp.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(200):
        optimizer.zero_grad()
        cross_entropy(mlp(x[train]), y[train]).backward()
        optimizer.step()
    y_soft = mlp.eval()(x).softmax(1).detach()

    peer = CorrectAndSmooth(50, 0.9, 50, 0.8)
    corrected = peer.correct(y_soft, y[train], train, edge_index)
    print("With the features")
    show("MLP", y_soft)
    show("MLP + CorrectAndSmooth", peer.smooth(corrected, y[train], train, edge_index))
    show("MLP + ContextLabelPropagation", model(y, edge_index, train, x=x, y_soft=y_soft))
    show("ContextLabelPropagation, with no MLP", model(y, edge_index, train, x=x))
