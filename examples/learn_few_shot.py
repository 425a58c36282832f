"""Classify nodes of classes that training never saw, from one label each, beside prototypes."""

import argparse

import torch
from torch.nn.functional import cross_entropy, normalize
from torch_geometric import datasets
from torch_geometric.loader import DataLoader
from torch_geometric.nn import SimpleConv
from torch_geometric.utils import scatter

from pyg_ctxdiff.episodes import Episodes
from pyg_ctxdiff.models import ContextLabelPropagation, FewShotEGNN
from pyg_ctxdiff.transforms import KNNAffinityGraph

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="data", help="where PyG keeps or downloads the data")
parser.add_argument("--episodes", type=int, default=200, help="to train on, and to test on")
parser.add_argument("--device", default="cpu")
args = parser.parse_args()
torch.manual_seed(0)

dataset = datasets.Planetoid(args.root, "Cora")

data, shot, queries = dataset[0], 1, 10
x = torch.eye(data.num_nodes) if data.x is None else data.x
# An episode leaves the graph behind, so each node first takes in the features within two hops.
mean = SimpleConv("mean", combine_root="self_loop")
x = normalize(mean(mean(x, data.edge_index), data.edge_index))

classes = (data.y.bincount() >= shot + queries).nonzero()[:, 0]
if (way := min(5, len(classes) // 2)) < 2:
    parser.error(f"the data set needs four classes of {shot + queries} nodes or more")
seen, new = (torch.isin(data.y, half) for half in (classes[::2], classes[1::2]))
sizes = {"num_episodes": args.episodes, "way": way, "shot": shot, "queries": queries}
train_set = Episodes(x[seen], data.y[seen], **sizes)
test_set = Episodes(x[new], data.y[new], **sizes, transform=KNNAffinityGraph())


class Prototypes(torch.nn.Module):
    """Choose the class whose supports' mean is nearest in angle."""

    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def forward(self, batch):
        z, slot = normalize(self.encoder(batch.x)), way * batch.batch + batch.y
        means = scatter(z[batch.train_mask], slot[batch.train_mask], reduce="mean")
        means = normalize(means).view(batch.num_graphs, way, -1)
        return 10 * (z.view(batch.num_graphs, -1, z.size(1)) @ means.mT).flatten(0, 1)

    def loss(self, batch):
        return cross_entropy(self(batch)[batch.test_mask], batch.y[batch.test_mask])


def train(model):
    optimizer = torch.optim.Adam(model.to(args.device).parameters(), lr=1e-3)
    for batch in DataLoader(train_set, batch_size=4):
        optimizer.zero_grad()
        model.loss(batch.to(args.device)).backward()
        optimizer.step()
    return model.eval()


@torch.no_grad()
def accuracy(model):
    batches = (batch.to(args.device) for batch in DataLoader(test_set, batch_size=4))
    return torch.cat([(model(b).argmax(1) == b.y)[b.test_mask] for b in batches]).float().mean()


models = {
    "Prototypes, untrained": Prototypes(torch.nn.Identity()),
    "Prototypical network": train(Prototypes(torch.nn.Linear(x.size(1), 64))),
    "ContextLabelPropagation, untrained": ContextLabelPropagation(),
    "FewShotEGNN": train(FewShotEGNN(x.size(1), propagate=True)),
}
print(f"{way}-way {shot}-shot accuracy on new classes")
for name, model in models.items():
    print(f"{name:>34}: {accuracy(model):.1%}")
