"""Our layers and accelerated ones against PyG at its best: compiled, or on a sparse `adj_t`.

Every contender runs on one thread and on all, and its better time counts.
"""

import argparse
import copy
import multiprocessing
import statistics
import time
import warnings
from functools import partial

import common
import torch
import torch_geometric.nn as pyg
from torch_geometric.utils import scatter, to_torch_csr_tensor

from pyg_ctxdiff import accelerate
from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.nn import ContextDiffusion, ContextDiffusionConv, KNNAffinity, OffsetAttentionConv

THREADS = torch.get_num_threads()
MODELS = {
    "GCN": pyg.GCN,
    "GraphSAGE": pyg.GraphSAGE,
    "GAT": partial(pyg.GAT, heads=4),
    "GATv2": partial(pyg.GAT, heads=4, v2=True),
    "EdgeCNN": pyg.EdgeCNN,
}


class PlainStep(pyg.MessagePassing):
    """`ContextDiffusion(num_steps=1, sigma=1.0)`, as a user of PyG would write it."""

    def forward(self, f, edge_index, w):
        degree = scatter(w, edge_index[1], 0, f.size(0))
        return f - 0.5 * self.propagate(edge_index, f=f, w=w) / degree[:, None]

    def message(self, f_i, f_j, w):
        d = f_i - f_j
        return (w * torch.exp(-d.square().sum(1)))[:, None] * d


def best_times(calls, budget=0.4):
    """The median milliseconds of each. They take turns, so that a slow spell hits all alike."""
    times = {(name, threads): [] for name in calls for threads in {1, THREADS}}
    for turn in range(3):
        for (name, threads), found in times.items():
            torch.set_num_threads(threads)
            if turn == 0:
                calls[name]()
            end = time.perf_counter() + budget / 3
            while (start := time.perf_counter()) < end:
                calls[name]()
                found.append(1e3 * (time.perf_counter() - start))
    torch.set_num_threads(THREADS)
    medians = {key: statistics.median(found) for key, found in times.items()}
    return {name: min(medians[name, 1], medians[name, THREADS]) for name in calls}


def race(task, ours, peers, budget=0.4):
    """Print a row, and return the speed-up over the fastest peer."""
    times = best_times({"ours": ours} | peers, budget)
    own = times.pop("ours")
    others = ", ".join(f"{name} {ms:.1f}" for name, ms in times.items())
    common.row(task, own, others, f"{min(times.values()) / own:.2f}×")
    return min(times.values()) / own


def compiled(module):
    torch.compiler.reset()
    return torch.compile(module)


def calling(layer, x, *graph, backward=False):
    if not backward:
        return torch.no_grad()(partial(layer, x, *graph))
    x, grad = x.clone().requires_grad_(), torch.ones_like(x)
    return lambda: torch.autograd.grad(layer(x, *graph), x, grad)


def steps():
    edges, w = KNNAffinity()(torch.randn(60_000, 16))
    f, shuffle = torch.rand(60_000, 10), torch.randperm(len(w))
    graph, raw = prepare(edges, len(f)), (edges[:, shuffle], w[shuffle])
    ours, theirs = ContextDiffusion(num_steps=1, sigma=1.0), PlainStep()
    torch.testing.assert_close(ours(f, *raw), theirs(f, *raw))
    common.header(
        f"60k nodes, {len(w) // 1000}k edges, 10 channels", "Ours, ms", "PyG, ms", "Speed-up"
    )
    for backward in (False, True):
        peers, end = {"eager": theirs, "compiled": compiled(theirs)}, ", with backward" * backward
        call = partial(calling, backward=backward)
        on_sorted = {name: call(peer, f, edges, w) for name, peer in peers.items()}
        race(f"A plain step{end}", call(ours, f, graph, w), on_sorted)
        on_raw = {name: call(peer, f, *raw) for name, peer in peers.items()}
        race(f"On raw, shuffled edges{end}", call(ours, f, *raw), on_raw)
        adj_t, ten = (
            to_torch_csr_tensor(edges.flip(0), w),
            ContextDiffusion(sigma="auto", teleport=0.1),
        )
        appnp = {"APPNP on adj_t": call(pyg.APPNP(10, 0.1, cached=True), f, adj_t)}
        appnp["compiled"] = call(compiled(pyg.APPNP(10, 0.1)), f, edges, w)
        race(f'Ten steps with sigma="auto" and teleport{end}', call(ten, f, graph, w), appnp)


def training(model, x, graphs):
    """A step of Adam on each of the `graphs`, of which the call may keep nothing but the model."""
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)

    def step():
        optimizer.zero_grad()
        model(x, graphs()).square().mean().backward()
        optimizer.step()

    return step


def models(names):
    x, edges = torch.randn(20_000, 64), torch.randint(20_000, (2, 320_000)).unique(dim=1)
    edges, ratios = edges[:, torch.randperm(edges.size(1))], []
    adj_t = to_torch_csr_tensor(edges.flip(0), size=len(x))
    common.header(
        "A training step, 20k nodes, 320k edges",
        "Ours, ms",
        "PyG, ms",
        "Speed-up",
        "With new edges each step",
    )
    for name in names:
        model = MODELS[name](64, 64, 2)
        twin = partial(copy.deepcopy, model)
        calls = {
            "ours": training(accelerate(twin()), x, lambda: edges),
            "new": training(accelerate(twin()), x, edges.clone),
            "eager": training(twin(), x, lambda: edges),
            "compiled": training(compiled(twin()), x, lambda: edges),
        }
        if name in ("GCN", "GraphSAGE"):  # The others gain nothing from a sparse matrix.
            calls["adj_t"] = training(twin(), x, lambda: adj_t)
        times = best_times(calls)
        own = times.pop("ours"), times.pop("new")
        ratios.append([min(times.values()) / ms for ms in own])
        others = ", ".join(f"{peer} {ms:.0f}" for peer, ms in times.items())
        common.row(name, own[0], others, *(f"{ratio:.2f}×" for ratio in ratios[-1]))
    means = (statistics.geometric_mean(column) for column in zip(*ratios, strict=True))
    common.row("Geometric mean", "", "", *(f"{mean:.2f}×" for mean in means))


def small_graphs(names):
    x, first = torch.randn(960, 64), 30 * torch.arange(32).repeat_interleave(120)
    edges = first + torch.randint(30, (2, len(first)))
    common.header("32 graphs of 30 nodes", "Ours, ms", "PyG, ms", "Speed-up")
    for name in names:
        model = MODELS[name](64, 64, 2)
        ours = training(accelerate(copy.deepcopy(model)), x, edges.clone)
        race(name, ours, {"eager": training(model, x, edges.clone)}, budget=1)


ATTENTION = {
    "GATConv": partial(pyg.GATConv, 64, 16, heads=4),
    "GATv2Conv": partial(pyg.GATv2Conv, 64, 16, heads=4),
    "TransformerConv": partial(pyg.TransformerConv, 64, 16, heads=4),
}
OURS = {
    "ContextDiffusionConv": partial(ContextDiffusionConv, 64, 64),
    "OffsetAttentionConv": partial(OffsetAttentionConv, 64, 64, heads=4),
}


def peak(name, change):
    layer = change((ATTENTION | OURS)[name]())
    with common.PeakMemory() as memory:
        inputs = torch.randn(50_000, 64), torch.randint(50_000, (2, 1_000_000))
        calling(layer, *inputs, backward=True)()
    return memory.gigabytes


def convolutions():
    """Forward and backward on 50,000 nodes and 1M random edges, which are new in each call."""
    inputs = torch.randn(50_000, 64), torch.randint(50_000, (2, 1_000_000))
    common.header("One layer, 1M edges", "Ours, ms", "Compiled, ms", "Ours, GB", "Eager, GB")

    def call(layer):
        return lambda: calling(layer, inputs[0], inputs[1].clone(), backward=True)()

    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, make in (ATTENTION | OURS).items():
            calls, changes = {"ours": call(accelerate(make()))}, [accelerate]
            if name in ATTENTION:
                calls["compiled"], changes = call(compiled(make())), [accelerate, copy.copy]
            times = [f"{ms:.0f}" for ms in best_times(calls).values()]
            sizes = [f"{pool.apply(peak, [name, change]):.2f}" for change in changes]
            common.row(name, *[*times, ""][:2], *[*sizes, ""][:2])


if __name__ == "__main__":
    parser, parts = (
        argparse.ArgumentParser(description=__doc__),
        ["steps", "models", "small", "one"],
    )
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    runs = steps, partial(models, args.models), partial(small_graphs, args.models), convolutions
    for part in args.parts:
        runs[parts.index(part)]()
