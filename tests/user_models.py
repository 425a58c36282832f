"""Each layer inside a small node classifier, as a user would write it.

Any path around a layer is detached, so that gradients have to pass through it.
"""

import torch
from torch.nn import Linear
from torch_geometric.nn import SimpleConv

from pyg_ctxdiff import models, nn

FEATURES, WIDTH, CLASSES = 34, 3, 4  # KarateClub has these features and classes.
_sum = SimpleConv()


def public_modules():
    """The names of the exported layers and models, without the bases that users subclass."""
    exports = (getattr(package, name) for package in (nn, models) for name in package.__all__)
    classes = (export for export in exports if isinstance(export, type))
    names = {export.__name__ for export in classes if issubclass(export, torch.nn.Module)}
    return names - {"Diffusivity", "FusedMessagePassing"}


def _on_nodes(layer, h, edge_index):
    return layer(h, edge_index)


def _weighing(layer, h, edge_index):
    return _sum(h.detach(), edge_index, layer(h, edge_index))


def _labels(edge_index):
    return torch.stack([edge_index[0] % 3, 1 + edge_index[1] % 2], 1).float()


def _consistent(layer, h, edge_index):
    q = h[edge_index].square().sum((0, 2)).neg().exp()
    return _sum(h.detach(), edge_index, layer(h.detach(), edge_index, torch.full_like(q, 0.5), q))


def _supports(h):
    nodes = torch.arange(len(h), device=h.device)
    return nodes.where(nodes < WIDTH, -1)


def _as_image(layer, h, edge_index):
    return layer(h.T[None, :, None]).view(-1, 1) * h.detach()


def _strokes(x):
    return (_supports(x) + 1)[None, None]


# How to build each layer, and how to get [N, WIDTH] from it.
LAYERS = {
    "KNNAffinity": (lambda: nn.KNNAffinity(3), lambda layer, h, e: _sum(h.detach(), *layer(h))),
    "GraphGradient": (
        nn.GraphGradient,
        lambda layer, h, e: _sum(h.detach(), e, layer(h, e).sum(1)),
    ),
    "GraphDivergence": (
        nn.GraphDivergence,
        lambda layer, h, e: layer(h[e[0]] * h[e[0]], e, num_nodes=h.size(0)),
    ),
    "AnisotropicLaplacian": (nn.AnisotropicLaplacian, _on_nodes),
    "PlainDiffusivity": (lambda: nn.PlainDiffusivity(1.0), _weighing),
    "SmoothDiffusivity": (lambda: nn.SmoothDiffusivity(1.0), _weighing),
    "LocalMatchDiffusivity": (lambda: nn.LocalMatchDiffusivity(1.0), _weighing),
    "ConsistentDiffusivity": (lambda: nn.ConsistentDiffusivity(1), _consistent),
    "ContextDiffusion": (
        lambda: nn.ContextDiffusion("plain", num_steps=2, learn_sigma=True),
        _on_nodes,
    ),
    "ContextDiffusionConv": (lambda: nn.ContextDiffusionConv(WIDTH, WIDTH), _on_nodes),
    "PoissonPropagation": (nn.PoissonPropagation, _on_nodes),
    "TMDLayer": (lambda: nn.TMDLayer(WIDTH), lambda layer, h, e: layer(h, h.tanh(), e)),
    "OffsetAttention": (lambda: nn.OffsetAttention(WIDTH), _on_nodes),
    "OffsetAttentionConv": (lambda: nn.OffsetAttentionConv(WIDTH, WIDTH, heads=2), _on_nodes),
    "EdgeNormalizedConv": (
        lambda: nn.EdgeNormalizedConv(Linear(3 * WIDTH, WIDTH)),
        lambda layer, h, e: layer(h, e, _labels(e)),
    ),
    "EdgeLabelUpdate": (
        lambda: nn.EdgeLabelUpdate(WIDTH),
        lambda layer, h, e: _sum(h.detach(), e, layer(h, e, _labels(e))[:, 0]),
    ),
    "LevelSetStep": (
        nn.LevelSetStep,
        lambda layer, h, e: layer(h[:, 0], h, e)[:, None] * h.detach(),
    ),
    "ContextLabelPropagation": (
        models.ContextLabelPropagation,
        lambda layer, h, e: layer(_supports(h), e) * h,  # It has no gradient to pass.
    ),
    "ContextInterpolation": (
        models.ContextInterpolation,
        lambda layer, h, e: layer(h.where(_supports(h)[:, None] != 1, torch.nan), e) * h,
    ),
    "PointCloudTransformer": (
        lambda: models.PointCloudTransformer(WIDTH, preset="small", head="point"),
        lambda layer, h, e: layer(h),
    ),
    "FewShotEGNN": (
        lambda: models.FewShotEGNN(WIDTH, hidden_channels=8, num_layers=1),
        lambda layer, h, e: layer(h, _supports(h)),
    ),
    "ChanVese": (lambda: models.ChanVese(num_steps=2, tol=0), _as_image),
    "DeepActiveContour": (lambda: models.DeepActiveContour(WIDTH, num_steps=1), _as_image),
    "ScribbleSegmentation": (
        models.ScribbleSegmentation,
        lambda layer, h, e: layer(h.T[None, :, None], _strokes(h)).view(-1, 1) * h,  # No gradient.
    ),
}


class Classifier(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name = name
        self.embed, self.head = Linear(FEATURES, WIDTH), Linear(WIDTH, CLASSES)
        self.layer = LAYERS[name][0]()

    def forward(self, x, edge_index):
        return self.head(LAYERS[self.name][1](self.layer, self.embed(x), edge_index))
