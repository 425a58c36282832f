"""The layers and models that the contract is checked on. A new one joins by adding a `Case`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch

from pyg_ctxdiff import models, nn
from tests import (
    guide,
    reference_contour,
    reference_conv,
    reference_few_shot,
    reference_metric,
    reference_points,
    reference_propagation,
    reference_scribbles,
)
from tests import reference as ref

# What each input is indexed by.
NODE_INPUTS = ("f", "x", "y", "pos", "out", "sources", "phi", "mu", "lambda1", "lambda2")
NODE_INPUTS += ("y_soft", "values")
EDGE_INPUTS = ("edge_weight", "diffusivity", "flux", "edge_attr")


@dataclass(frozen=True)
class Case:
    """`make(fuse=...)` builds the module; `equation` takes the same `inputs` as its `forward`."""

    name: str
    make: Callable
    inputs: str
    equation: Callable | None
    output: str = "node"  # Or "edge", or "graph" for a pair (edge_index, edge_weight).
    takes_batch: bool = False
    static: bool = True  # False for graph builders and models that run to convergence.
    differentiable: bool = True
    moves_features: bool = False
    learned: bool = False  # Then `equation` takes the module first, for its parameters.
    constants: str = ""  # Inputs that get no gradient.
    image: bool = False  # Then it takes `x` in a `Data`, with a `grid_shape`.
    edge_mlp: bool = False  # Then it may hold edges × channels.
    run: Callable = lambda module, *inputs, **named: module(*inputs, **named)


def exact_scribbles(**options):
    model = models.ScribbleSegmentation(**options)
    model.whole.tol = model.near_borders.tol = 1e-10
    return model


def _scribbles(name, equation, **options):
    return Case(
        f"ScribbleSegmentation-{name}",
        partial(exact_scribbles, **options),
        "x grid_shape markers",
        equation,
        static=False,
        differentiable=False,
        image=True,
        run=lambda module, data, markers: module.predict_proba(data, markers),
    )


def _diffusion(name, q, **options):
    return Case(
        f"ContextDiffusion-{name}",
        partial(
            nn.ContextDiffusion, name, num_steps=2, **({"sigma": 2.0} if name else {}), **options
        ),
        "f edge_index edge_weight",
        lambda f, e, w: ref.diffusion(f, e, w, partial(q, sigma=2.0), 2),
        takes_batch=True,
        moves_features=True,
    )


def _diffusivity(layer, q):
    return Case(layer.__name__, partial(layer, 2.0), "f edge_index", partial(q, sigma=2.0), "edge")


def _affinity(sigma):
    return Case(
        f"KNNAffinity-{sigma}",
        partial(nn.KNNAffinity, 3, sigma=sigma),
        "x",
        partial(ref.affinity, k=3, sigma=sigma),
        "graph",
        takes_batch=True,
        static=False,
    )


def _propagation(name, equation, **options):
    return Case(
        f"ContextLabelPropagation-{name}",
        partial(models.ContextLabelPropagation, **options),
        "y edge_index edge_weight",
        equation,
        takes_batch=True,
        static=False,
        differentiable=False,
    )


def _as_tags(module, y, **inputs):
    """A row of zeros marks an unlabelled node in the other cases."""
    is_matrix = torch.is_tensor(y) and y.dim() == 2 and y.layout == torch.strided
    return module(y, mask=(y != 0).any(1) if is_matrix else None, **inputs)


def _learned(layer, channels, **options):
    def make(fuse, channels=channels):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return layer(channels, **options, fuse=fuse).double().eval()

    return make


def _attention(normalization):
    return Case(
        f"OffsetAttention-{normalization}",
        _learned(nn.OffsetAttention, 3, normalization=normalization),
        "x edge_index",
        reference_points.attention,
        moves_features=True,
        learned=True,
    )


def _conv(name, layer, inputs, equation, **options):
    def make(channels, fuse):
        conv = layer(channels, channels, **options, fuse=fuse)
        for parameter in conv.parameters():  # Some start at zero, or equal to others.
            parameter.data += 0.1 * torch.randn_like(parameter)
        return conv

    name = layer.__name__ + name
    return Case(name, _learned(make, 3), inputs, equation, moves_features=True, learned=True)


def _auto(name, q):
    def scale_free(f, edge_index):
        typical = (f[edge_index[0]] - f[edge_index[1]]).square().sum(1).mean().sqrt()
        return q(f, edge_index, 2 * typical)

    def equation(f, edge_index, w):
        out = f
        for _ in range(2):
            out = 0.8 * ref.diffusion(out, edge_index, w, scale_free, 1) + 0.2 * f
        return out

    return Case(
        f"ContextDiffusion-{name}-auto",
        partial(nn.ContextDiffusion, name, num_steps=2, sigma="auto", teleport=0.2),
        "f edge_index edge_weight",
        equation,
        takes_batch=True,
    )


def _tmd(name, inputs, **options):
    return Case(
        f"TMDLayer-{name}",
        _learned(nn.TMDLayer, 3, **options),
        inputs,
        reference_points.tmd,
        takes_batch=True,
        static="edge_index" in inputs,
        moves_features="edge_index" in inputs,
        learned=True,
    )


def _node_update(channels, fuse):
    return nn.EdgeNormalizedConv(torch.nn.Linear(3 * channels, channels), fuse=fuse)


def _few_shot(equation, **options):
    return Case(
        f"FewShotEGNN-{equation.__name__}",
        _learned(models.FewShotEGNN, 3, hidden_channels=8, **options),
        "x y",
        equation,
        takes_batch=True,
        static=False,
        learned=True,
        constants="y",
    )


def _level_set(length):
    return Case(
        f"LevelSetStep-{length}",
        partial(nn.LevelSetStep, length=length),
        "phi x edge_index mu lambda1 lambda2",
        partial(reference_contour.step, length=length),
        takes_batch=True,
    )


def _deep_contour(name, **options):
    return Case(
        f"DeepActiveContour-{name}",
        _learned(models.DeepActiveContour, 3, num_steps=2, **options),
        "x grid_shape",
        reference_contour.deep,
        learned=True,
        constants="grid_shape",
        image=True,
    )


def _divergence(flux, edge_index, w):
    return ref.divergence(flux, edge_index, w, int(torch.max(edge_index)) + 1)


CASES = [
    *map(_affinity, ["local", "mean", 1.5]),
    Case(
        "GraphGradient",
        lambda fuse: nn.GraphGradient(),
        "f edge_index edge_weight",
        ref.gradient,
        "edge",
    ),
    Case(
        "GraphDivergence",
        lambda fuse: nn.GraphDivergence(),
        "flux edge_index edge_weight",
        _divergence,
    ),
    Case(
        "AnisotropicLaplacian",
        nn.AnisotropicLaplacian,
        "f edge_index edge_weight diffusivity",
        ref.laplacian,
        moves_features=True,
    ),
    _diffusivity(nn.PlainDiffusivity, ref.plain),
    _diffusivity(nn.SmoothDiffusivity, ref.smooth),
    _diffusivity(nn.LocalMatchDiffusivity, ref.local_match),
    Case(
        "ConsistentDiffusivity",
        partial(nn.ConsistentDiffusivity, 1, tol=1e-13, max_iter=500),
        "pos edge_index edge_weight diffusivity",
        reference_metric.consistent_on_curves,
        "edge",
        static=False,
        constants="pos",
    ),
    _diffusion(None, lambda f, edge_index, sigma: 1),
    _diffusion("plain", ref.plain),
    _diffusion("smooth", ref.smooth),
    _diffusion("local_match", ref.local_match),
    _auto("plain", ref.plain),
    _auto("local_match", ref.local_match),
    _conv("", nn.ContextDiffusionConv, "x edge_index edge_weight", reference_conv.diffusion),
    _conv("", nn.OffsetAttentionConv, "x edge_index", reference_conv.attention),
    Case(
        "PoissonPropagation",
        partial(nn.PoissonPropagation, tol=1e-13),
        "sources edge_index edge_weight",
        ref.poisson,
        takes_batch=True,
        static=False,
    ),
    Case(
        "NeighborMean",
        guide.NeighborMean,
        "x edge_index edge_weight",
        lambda x, e, w: x - ref.laplacian(x, e, w),
        moves_features=True,
    ),
    _propagation("read-out", None, tol=1e-12),  # tests/models/test_sources.py checks its parts.
    _propagation(
        "poisson",
        reference_propagation.poisson,
        tol=1e-12,
        settings=models.PropagationSettings(read_out=False),
    ),
    _propagation(
        "paper",
        partial(reference_propagation.paper, diffusivity=partial(ref.smooth, sigma=1), num_steps=9),
        method="paper",
        sigma=1.0,
        num_steps=9,
    ),
    replace(_propagation("guesses", None, tol=1e-12), inputs="y edge_index edge_weight y_soft"),
    replace(
        _propagation("tags", None, tol=1e-12, multilabel=True),
        inputs="y edge_index edge_weight",
        run=_as_tags,
    ),
    Case(
        "ContextInterpolation",
        partial(models.ContextInterpolation, tol=1e-12),
        "values edge_index edge_weight",
        reference_propagation.interpolation,
        takes_batch=True,
        static=False,
        differentiable=False,
    ),
    *map(_attention, ["softmax", "pct"]),
    _tmd("edges", "x out edge_index"),
    _tmd("fixed", "x out edge_index", eps=1.0),
    _tmd("pairs", "x out"),
    Case(
        "PointCloudTransformer",
        _learned(models.PointCloudTransformer, 3, preset="small", head="point"),
        "pos",
        reference_points.transformer,
        takes_batch=True,
        static=False,
        learned=True,
    ),
    Case(
        "EdgeNormalizedConv",
        _learned(_node_update, 3),
        "x edge_index edge_attr",
        reference_few_shot.nodes,
        moves_features=True,
        learned=True,
    ),
    Case(
        "EdgeLabelUpdate",
        _learned(nn.EdgeLabelUpdate, 3),
        "x edge_index edge_attr",
        reference_few_shot.edges,
        "edge",
        learned=True,
        edge_mlp=True,
    ),
    _few_shot(reference_few_shot.transductive, tmd=True),
    _few_shot(reference_few_shot.inductive, transductive=False),
    *map(_level_set, ["delta", "gradient"]),
    Case(
        "ChanVese",
        partial(models.ChanVese, num_steps=3, tol=0),
        "x grid_shape",
        reference_contour.chan_vese,
        static=False,
        constants="grid_shape",
        image=True,
    ),
    _scribbles("flow", reference_scribbles.scribbles, appearance=1),
    _scribbles("read-out", None),
    _deep_contour("maps"),
    _deep_contour("constants", weight_maps=False, color_encoder=True),
]
