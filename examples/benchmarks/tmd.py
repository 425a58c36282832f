"""TMD where it should matter: uneven clouds, noisy few-shot queries, and few training images.

Each task puts one step into a small model: none, an even mean over neighbours, or `TMDLayer` on
the same edges. All get the same batches and number of steps, and nothing is tuned.
"""

import statistics
from itertools import product

import common
import numpy as np
import torch
from torch.nn import Linear, ModuleDict, ReLU, Sequential
from torch.nn.functional import cross_entropy, normalize
from torch_geometric.data import Batch
from torch_geometric.utils import scatter

from pyg_ctxdiff.episodes import Episodes
from pyg_ctxdiff.graph import knn_graph, prepare
from pyg_ctxdiff.nn import ContextDiffusion, TMDLayer


class Mean(ContextDiffusion):
    def __init__(self, in_channels):
        super().__init__(None, num_steps=1, step_size=0.4, learn_step_size=True)

    def forward(self, x, out, edge_index, batch=None):
        return super().forward(out, edge_index)


class Nothing(torch.nn.Identity):
    def forward(self, x, out, edge_index, batch=None):
        return out


STEPS = {"No step": Nothing, "Even mean": Mean, "TMD": TMDLayer}


def mlp(*widths):
    return Sequential(Linear(*widths[:2]), ReLU(), Linear(*widths[1:]))


def fit(model, logits_and_classes, num_steps):
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3, fused=True)
    for step in range(num_steps):
        optimizer.param_groups[0]["lr"] = 5e-3 * (1 - step / num_steps)
        optimizer.zero_grad()
        cross_entropy(*logits_and_classes(step)).backward()
        optimizer.step()


@torch.no_grad()
def accuracy(logits, y):
    return 100 * (logits.argmax(1) == y).float().mean().item()


def uneven_clouds(folder, step, seed):
    """ModelNet10 through a PointNet, on 96 points that crowd towards a random side."""
    arrays, rng = np.load(folder / "modelnet10_512.npz"), torch.Generator().manual_seed(seed)
    clouds, y, split = (torch.tensor(arrays[key]) for key in ("pos", "y", "split"))
    model = ModuleDict({"points": mlp(3, 32, 64), "head": mlp(128, 64, 10), "step": step(3)})

    def run(rows):
        pos = clouds[rows].float()
        pos /= pos.norm(dim=2, keepdim=True).amax(1, keepdim=True)
        side = normalize(torch.randn(len(rows), 3, 1, generator=rng))
        kept = torch.multinomial((3 * pos @ side)[:, :, 0].exp(), 96, generator=rng)
        pos = pos.take_along_dim(kept[:, :, None], 1).flatten(0, 1)
        batch = torch.arange(len(pos)) // 96
        h = model.step(pos, model.points(4 * pos).relu(), knn_graph(pos, 10, batch), batch)
        h = h.view(len(rows), 96, -1)
        return model.head(torch.cat([h.mean(1), h.amax(1)], 1)), y[rows].long()

    train = (split == 0).nonzero()[:, 0]
    fit(model, lambda _: run(train[torch.randint(len(train), (32,), generator=rng)]), 500)
    return accuracy(*run((split == 1).nonzero()[:, 0]))


def noisy_queries(folder, step, seed):
    """5-way 1-shot on Banking77, with noise twice as long as a query. 27 classes are new."""
    x, y = common.load(folder, "banking77_minilm")
    x, rng = normalize(x - x.mean(0)), torch.Generator().manual_seed(seed)
    train, test = (Episodes(x[rows], y[rows], 10**6, seed=seed) for rows in (y < 50, y >= 50))
    model = ModuleDict({"step": step(384)})
    model.gain = torch.nn.Parameter(torch.ones(384))

    def run(episodes, numbers):
        b = Batch.from_data_list([episodes[number] for number in numbers])
        x = normalize(
            b.x + 2 * normalize(torch.randn(b.x.shape, generator=rng)) * b.test_mask[:, None]
        )
        z = normalize(model.step(x, x * model.gain, knn_graph(x, 10, b.batch), b.batch))
        means = scatter(z[b.train_mask], (5 * b.batch + b.y)[b.train_mask]).view(-1, 5, 384)
        logits = 10 * z[b.test_mask].view(len(means), -1, 384) @ means.mT
        return logits.flatten(0, 1), b.y[b.test_mask]

    fit(model, lambda number: run(train, [2 * number, 2 * number + 1]), 200)
    return accuracy(*run(test, range(300)))


def few_images(folder, step, seed):
    """A linear classifier on DINOv2's features of CIFAR-25, from 3 labelled images a class."""
    x, y = common.load(folder, "cifar25_dinov2")
    x, given = 4 * normalize(x - x.mean(0)), common.draws(y, 3, 1, seed)[0]
    model = ModuleDict({"linear": Linear(384, 25), "step": step(384)})
    graph = prepare(knn_graph(x, 10), len(x))

    def run(rows):
        return model.step(x, model.linear(x), graph)[rows], y[rows]

    fit(model, lambda _: run(given), 100)
    return accuracy(*run(~torch.isin(torch.arange(len(x)), given)))


if __name__ == "__main__":
    folder = common.parser(__doc__).parse_args().data
    common.header("Test accuracy, %", *STEPS)
    for task in (few_images, noisy_queries, uneven_clouds):
        scores = {name: [] for name in STEPS}
        for name, seed in product(STEPS, range(5)):
            torch.manual_seed(seed)
            scores[name].append(task(folder, STEPS[name], seed))
        cells = (f"{statistics.mean(s):.1f} ± {statistics.stdev(s):.1f}" for s in scores.values())
        common.row(task.__name__, *cells)
