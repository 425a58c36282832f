"""Train PyG's GAT as it is and after `accelerate`, and compare the time and the result."""

import argparse
import copy
import statistics
import time

import torch
import torch_geometric.transforms as T
from torch.nn.functional import cross_entropy
from torch_geometric import datasets
from torch_geometric.nn import GAT

from pyg_ctxdiff import accelerate
from pyg_ctxdiff.acceleration import report

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="data", help="where PyG keeps or downloads the data")
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--device", default="cpu")
args = parser.parse_args()
torch.manual_seed(0)

dataset = datasets.HeterophilousGraphDataset(args.root, "Minesweeper")

data = dataset[0]
if data.x is None:
    data.x = torch.eye(data.num_nodes)
if "test_mask" not in data:
    data = T.RandomNodeSplit(num_val=0.25, num_test=0.25)(data)
data = data.to(args.device)
# Some sets have a column for each of several splits.
train, test = (data[f"{part}_mask"].view(data.num_nodes, -1)[:, 0] for part in ("train", "test"))


def run(name, model):
    optimizer, seconds = torch.optim.Adam(model.parameters(), lr=0.005), []
    for _ in range(args.epochs):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = cross_entropy(model(data.x, data.edge_index)[train], data.y[train])
        loss.backward()
        optimizer.step()
        loss.item()  # This waits for a GPU to finish.
        seconds.append(time.perf_counter() - start)
    with torch.no_grad():
        loss = cross_entropy(model.eval()(data.x, data.edge_index)[test], data.y[test])
    print(f"{name:>11}: {1000 * statistics.median(seconds):.0f} ms an epoch, test loss {loss:.4f}")


model = GAT(data.num_features, 64, num_layers=3, out_channels=dataset.num_classes, heads=4)
run("PyG", copy.deepcopy(model).to(args.device))
run("Accelerated", accelerate(model).to(args.device))
for layer, outcome in report(model).items():
    print(f"{layer}: {outcome}")
