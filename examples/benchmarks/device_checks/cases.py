"""The layers and models that are checked, timed and counted. A new one joins with one `Case`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch_geometric.nn as pyg

from device_checks import dense
from pyg_ctxdiff import accelerate, models, nn
from pyg_ctxdiff.graph import prepare


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable  # From the number of channels and `fuse=` to the module.
    inputs: str  # Keys of `samples.sample`, in the order in which `call` takes them.
    call: Callable = lambda module, *inputs: module(*inputs)
    dense: Callable | None = None  # Like `call`, with N × N matrices for the edges' values.
    constants: str = ""  # Inputs of floats that get no gradient.
    # The results that may jump when rounding tips a ReLU, a maximum or a stopping rule.
    rough: str = ""  # "value", "grad" or both.

    def build(self, sample, device, dtype=torch.float32, fuse=True):
        """Return the module, with the same weights each time, and its inputs by name."""
        torch.manual_seed(0)
        module = self.make(sample["x"].size(1), fuse=fuse).to(device, dtype).eval()
        inputs = {}
        for name in self.inputs.split():
            value = sample[name]
            if name == "edge_index":
                inputs[name] = prepare(value.to(device), len(sample["x"]))
            elif value.is_floating_point():
                value = value.to(device, dtype, copy=True)
                inputs[name] = value.requires_grad_(name not in self.constants.split())
            else:
                inputs[name] = value.to(device)
        return module, inputs

    def step(self, sample, device, route):
        """Return a function that runs forward and backward, and the bytes of its inputs.

        As in a network, the gradients go to the first input and to the parameters.
        """
        module, inputs = self.build(sample, device, fuse=route != "message()")
        first, *others = inputs.values()
        others = [value.detach() if torch.is_tensor(value) else value for value in others]
        size = sum(v.nbytes if torch.is_tensor(v) else 8 * v.num_edges for v in inputs.values())
        call = self.dense if route == "dense" else self.call
        if route == "dense":
            others = dense.matrices(len(first), *others)

        def run():
            out = call(module, first, *others)
            if out.requires_grad:
                leaves = first, *module.parameters()
                torch.autograd.grad(out.square().sum(), leaves, allow_unused=True)
            return out.detach()

        return run, size


def _fixed(layer, *arguments, **options):
    """A module that takes any number of channels."""
    return lambda channels, fuse: layer(*arguments, **options, fuse=fuse)


def _diffusion(name, dense=None):
    make = _fixed(nn.ContextDiffusion, name, num_steps=2, sigma=1.0)
    return Case(f"ContextDiffusion {name}", make, "x edge_index edge_weight", dense=dense)


def _affinity(module, x, neighbors=None):
    """The weights in the order of their edges' ends, which a wrong edge would shift."""
    (source, target), weight = module(x, neighbors=neighbors)
    return weight[(target * len(x) + source).argsort()]


def _divergence(module, x, graph, edge_weight):
    return module(x[graph.edge_index[0]], graph, edge_weight)


def _conv(channels, fuse):
    return nn.EdgeNormalizedConv(torch.nn.Linear(3 * channels, channels), fuse=fuse)


def _level_set(module, phi, x):
    width = math.gcd(len(phi), 100)
    return module(phi, x[:, :3], grid_shape=(len(phi) // width, width))


def _accelerated(name, make, rough=""):
    """By `message()` it is PyG's own layer, so the timings show whether a card gains."""
    return Case(
        f"accelerate({name})",
        lambda channels, fuse: accelerate(make(channels)) if fuse else make(channels),
        "x edge_index",
        lambda module, x, graph: module(x, graph.edge_index),
        rough=rough,
    )


CASES = [
    _diffusion("plain", dense.diffusion),
    _diffusion("smooth", partial(dense.diffusion, smooth=True)),
    Case(
        "AnisotropicLaplacian",
        _fixed(nn.AnisotropicLaplacian),
        "x edge_index edge_weight diffusivity",
        dense=dense.laplacian,
    ),
    Case(
        "OffsetAttention", nn.OffsetAttention, "x edge_index", dense=dense.attention, rough="grad"
    ),
    Case(
        "ContextDiffusion auto",
        _fixed(nn.ContextDiffusion, num_steps=2, teleport=0.1),
        "x edge_index edge_weight",
    ),
    Case(
        "ContextDiffusionConv",
        lambda channels, fuse: nn.ContextDiffusionConv(channels, channels, fuse=fuse),
        "x edge_index edge_weight",
    ),
    Case(
        "OffsetAttentionConv",
        lambda c, fuse: nn.OffsetAttentionConv(c, c, heads=2, edge_dim=2, fuse=fuse),
        "x edge_index edge_attr",
        rough="grad",
    ),
    _accelerated("GCNConv", lambda c: pyg.GCNConv(c, c)),
    _accelerated("SAGEConv, max", lambda c: pyg.SAGEConv(c, c, "max")),
    _accelerated("GATConv", lambda c: pyg.GATConv(c, c, heads=2), "grad"),
    _accelerated("GATv2Conv", lambda c: pyg.GATv2Conv(c, c, heads=2), "grad"),
    _accelerated("TransformerConv", lambda c: pyg.TransformerConv(c, c, heads=2)),
    _accelerated("EdgeConv", lambda c: pyg.EdgeConv(pyg.MLP([2 * c, c, c], norm=None)), "grad"),
    Case(
        "TMDLayer",
        nn.TMDLayer,
        "x edge_index",
        lambda module, x, graph: module(x, None, graph),
        dense.tmd,
        rough="grad",
    ),
    Case(
        "PoissonPropagation",
        _fixed(nn.PoissonPropagation, leak=2.0, tol=1e-6),
        "x edge_index edge_weight",
        rough="value grad",
    ),
    Case("EdgeNormalizedConv", _conv, "x edge_index edge_attr", dense=dense.conv),
    Case("EdgeLabelUpdate", nn.EdgeLabelUpdate, "x edge_index edge_attr", rough="grad"),
    Case("LevelSetStep on a grid", _fixed(nn.LevelSetStep), "phi x", _level_set),
    Case("LevelSetStep on a graph", _fixed(nn.LevelSetStep), "phi x edge_index"),
    Case("KNNAffinity", _fixed(nn.KNNAffinity), "x", _affinity, rough="grad"),
    Case("KNNAffinity from lists", _fixed(nn.KNNAffinity), "x neighbors", _affinity, rough="grad"),
    Case("GraphGradient", lambda _, fuse: nn.GraphGradient(), "x edge_index edge_weight"),
    Case(
        "GraphDivergence",
        lambda _, fuse: nn.GraphDivergence(),
        "x edge_index edge_weight",
        _divergence,
    ),
    Case("PlainDiffusivity", _fixed(nn.PlainDiffusivity, 1.0), "x edge_index"),
    Case("SmoothDiffusivity", _fixed(nn.SmoothDiffusivity, 1.0), "x edge_index"),
    Case(
        "LocalMatchDiffusivity",
        _fixed(nn.LocalMatchDiffusivity, 0.3),
        "pos edge_index",
        rough="grad",
    ),
    Case(
        "ConsistentDiffusivity",
        _fixed(nn.ConsistentDiffusivity, 2),
        "diffusivity pos edge_index edge_weight",
        lambda module, q, pos, graph, w: module(pos, graph, w, q),
        constants="pos",
        rough="value grad",
    ),
    Case(
        "ContextLabelPropagation",
        _fixed(models.ContextLabelPropagation, num_steps=1, tol=1e-3),
        "labels edge_index edge_weight",
        lambda module, y, graph, w: module(y, graph, edge_weight=w),
        constants="edge_weight",
        rough="value",
    ),
    Case(
        "ContextInterpolation",
        _fixed(models.ContextInterpolation, tol=1e-4),
        "x labels edge_index edge_weight",
        lambda module, x, y, graph, w: module(
            x.masked_fill(y[:, None] < 0, float("nan")), graph, w
        ),
        constants="x edge_weight",
        rough="value",
    ),
    Case(
        "PointCloudTransformer",
        _fixed(models.PointCloudTransformer, 10, preset="small"),
        "pos cloud",
        rough="grad",
    ),
    Case(
        "FewShotEGNN",
        partial(models.FewShotEGNN, hidden_channels=16, num_layers=2, tmd=True),
        "x episode_labels episode",
        lambda module, x, y, episode: module(x, y, batch=episode),
        rough="grad",
    ),
    Case("ChanVese", _fixed(models.ChanVese, num_steps=3, tol=0), "image", rough="value grad"),
    Case(
        "DeepActiveContour", _fixed(models.DeepActiveContour, 1, num_steps=2), "image", rough="grad"
    ),
    Case(
        "ScribbleSegmentation",
        _fixed(models.ScribbleSegmentation),
        "image markers",
        lambda module, image, markers: module.solve(image, markers).scores,
        constants="image",
        rough="value",
    ),
]
