"""Improve an MLP's predictions on Cora with the citations, beside PyG's CorrectAndSmooth."""

import argparse

import torch
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import MLP, CorrectAndSmooth
from torch_geometric.transforms import NormalizeFeatures

from pyg_ctxdiff.models import ContextLabelPropagation

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("root", help="where PyG keeps its Planetoid data, or downloads it to")
parser.add_argument("--name", default="Cora")
parser.add_argument("--device", default="cpu")
args = parser.parse_args()

torch.manual_seed(0)
dataset = Planetoid(args.root, args.name, transform=NormalizeFeatures())
data = dataset[0].to(args.device)
train, edges = data.train_mask, data.edge_index

mlp = MLP([dataset.num_features, 64, dataset.num_classes], dropout=0.5, norm=None).to(args.device)
optimizer = torch.optim.Adam(mlp.parameters(), lr=0.01, weight_decay=5e-4)
for _ in range(200):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(mlp(data.x[train]), data.y[train]).backward()
    optimizer.step()
y_soft = mlp.eval()(data.x).softmax(1).detach()

peer = CorrectAndSmooth(50, 0.9, 50, 0.8)
corrected = peer.correct(y_soft, data.y[train], train, edges)
results = {
    "The MLP": y_soft,
    "CorrectAndSmooth": peer.smooth(corrected, data.y[train], train, edges),
    "pyg_ctxdiff": ContextLabelPropagation()(data, y_soft=y_soft),
}
for name, scores in results.items():
    print(f"{name:>16}: {(scores.argmax(1) == data.y)[data.test_mask].float().mean():.1%}")
