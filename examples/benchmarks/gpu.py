"""Time the layers and the main job on a CUDA device, on the fused path and with message()."""

import argparse
from functools import partial

import common
import torch

from pyg_ctxdiff import nn
from pyg_ctxdiff.graph import knn_graph, prepare
from pyg_ctxdiff.models import ContextLabelPropagation


def measure(function):
    """Milliseconds, and peak megabytes above what was already held."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    time = common.seconds(function, 20)
    return 1e3 * time, round((torch.cuda.max_memory_allocated() - before) / 1e6)


def layers(num_nodes, channels):
    edge_index, weight = nn.KNNAffinity()(torch.randn(num_nodes, 16))
    graph, f = prepare(edge_index, num_nodes), torch.rand(num_nodes, channels).requires_grad_()
    makers = {"Laplacian": nn.AnisotropicLaplacian}
    for name in (None, "plain", "smooth"):
        makers[f"10 {name or 'isotropic'} steps"] = partial(nn.ContextDiffusion, name, num_steps=10)

    def train(layer):
        torch.autograd.grad(layer(f, graph, weight).square().sum(), f)

    title = f"{len(weight) / 1e6:.1f}M edges, {channels} channels, forward and backward"
    common.header(title, "Fused, ms", "MB", "message(), ms", "MB")
    for name, make in makers.items():
        fused, message = (measure(partial(train, make(fuse=fuse))) for fuse in (True, False))
        common.row(name, *fused, *message, digits=2)


def level_set(size):
    phi, x = torch.randn(size**2).requires_grad_(), torch.rand(size**2, 3)

    def train(fuse):
        step = nn.LevelSetStep(fuse=fuse)
        torch.autograd.grad(step(phi, x, grid_shape=(size, size)).square().sum(), phi)

    fused, message = (measure(partial(train, fuse)) for fuse in (True, False))
    common.row(f"A level-set step, {size} × {size}", *fused, *message, digits=2)


def main_job():
    """Ten overlapping clusters with the shape of MNIST, on a 20-dimensional curved sheet."""
    y = torch.arange(70_000) % 10
    latent = torch.randn(len(y), 20) + 3 * torch.eye(20)[y]
    x = torch.tanh(latent @ torch.randn(20, 784) / 5)
    edge_index, weight = nn.KNNAffinity()(x)
    label = partial(ContextLabelPropagation().predict, y, mask=torch.arange(10))

    def end_to_end():
        edge_index, weight = nn.KNNAffinity()(x)
        label(edge_index, edge_weight=weight)

    common.header("70,000 × 784", "ms", "MB")
    common.row("Exact kNN", *measure(lambda: knn_graph(x, 10)))
    common.row("Propagation", *measure(lambda: label(edge_index, edge_weight=weight)))
    common.row("Features to labels", *measure(end_to_end))


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.manual_seed(0)
    torch.set_default_device("cuda")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    layers(60_000, 10)
    layers(60_000, 128)
    level_set(512)
    main_job()
