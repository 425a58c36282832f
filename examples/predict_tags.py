"""Give every node its tags from those of a few nodes, beside PyG's LabelPropagation."""

import argparse

import torch
from sklearn.metrics import f1_score, roc_auc_score
from torch_geometric import datasets
from torch_geometric.loader import DataLoader
from torch_geometric.nn import LabelPropagation

from pyg_ctxdiff.models import ContextLabelPropagation

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="data", help="where PyG keeps or downloads the data")
parser.add_argument("--known", type=float, default=0.1, help="the share of nodes with known tags")
parser.add_argument("--device", default="cpu")
args = parser.parse_args()
torch.manual_seed(0)

dataset = datasets.PPI(f"{args.root}/PPI", split="test")


def theirs(data, known):
    """Spread both "yes" and "no", so that their ratio is a chance."""
    both = torch.cat([data.y, 1 - data.y], dim=1).float()
    spread = LabelPropagation(num_layers=50, alpha=0.9)(both, data.edge_index, known)
    yes, no = spread.chunk(2, dim=1)
    return (yes / (yes + no)).nan_to_num(0)


def ours(data, known, x=None):
    model = ContextLabelPropagation(multilabel=True)
    return model(data.y, data.edge_index, known, x=x, batch=data.batch)


methods = {
    "LabelPropagation": theirs,
    "ContextLabelPropagation": ours,
    "The same with features": lambda data, known: ours(data, known, data.x),
}
truth, found = [], {name: [] for name in methods}
for batch in DataLoader(dataset, batch_size=2):
    batch = batch.to(args.device)
    known = torch.rand(batch.num_nodes, device=args.device) < args.known
    truth.append(batch.y[~known].cpu())
    for name, method in methods.items():
        found[name].append(method(batch, known)[~known].cpu())

truth = torch.cat(truth)
print(f"Micro-averaged over {truth.size(1)} tags of the other {len(truth)} nodes")
for name, parts in found.items():
    chances = torch.cat(parts)
    f1 = f1_score(truth.flatten(), chances.flatten() > 0.5)
    print(f"{name:>23}: F1 {f1:.1%}, ROC AUC {roc_auc_score(truth, chances, average='micro'):.1%}")
