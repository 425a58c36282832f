"""Modules whose defaults have changed. The folder `defaults` has a file from before, for each.

Each file holds a `state_dict`, the inputs, and the output under the earlier defaults.
"""

import torch
from torch_geometric.data import Data

from pyg_ctxdiff import models, nn


class Net(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.linear, self.layer = torch.nn.Linear(4, 3), layer

    def forward(self, x, edge_index):
        return self.layer(self.linear(x), edge_index)


class OnData(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.model = models.ContextLabelPropagation(**options)

    def forward(self, x, edge_index, y):
        return self.model(Data(x, edge_index, y=y))


class OnStrokes(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = models.ScribbleSegmentation()

    def forward(self, image, markers):
        return self.model.solve(image, markers).scores


MODULES = {
    "isotropic": (lambda: nn.ContextDiffusion(num_steps=3), "x edges"),
    "plain": (lambda: nn.ContextDiffusion("plain", num_steps=3), "x edges"),
    "nested-isotropic": (lambda: Net(nn.ContextDiffusion(num_steps=3, teleport=0.1)), "x edges"),
    "nested-smooth": (lambda: Net(nn.ContextDiffusion("smooth", num_steps=3)), "x edges"),
    "nested-auto": (
        lambda: Net(nn.ContextDiffusion("plain", num_steps=3, sigma="auto")),
        "x edges",
    ),
    "tmd-fixed": (lambda: nn.TMDLayer(4, eps=1.0), "x x edges"),
    "clouds-dense": (lambda: models.PointCloudTransformer(3, preset="small", radius=None), "pos"),
    "propagation": (lambda: OnData(feature_weight=0.5), "x edges y"),
    "propagation-paper": (lambda: OnData(method="paper"), "x edges y"),
    "strokes": (OnStrokes, "image markers"),
}
