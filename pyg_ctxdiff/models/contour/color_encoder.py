"""Learned region constants for `DeepActiveContour`."""

import torch
from torch import Tensor
from torch.nn import Linear, Module
from torch_geometric.utils import scatter

from pyg_ctxdiff._devices import widest

_WIDTH = 8


class ColorEncoder(Module):
    """C₁ and C₂ from an image's pixels and φ, as a correction to the means that starts at 0."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pixel = Linear(channels + 1, _WIDTH)
        self.correction = Linear(_WIDTH + 2 * channels, 2 * channels, bias=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.pixel.reset_parameters()
        torch.nn.init.zeros_(self.correction.weight)

    def forward(self, x: Tensor, phi: Tensor, batch: Tensor, means: Tensor) -> Tensor:
        dtype = self.pixel.weight.dtype
        hidden = self.pixel(torch.cat([x, phi.tanh()[:, None]], dim=1).to(dtype)).relu()
        summary = scatter(widest(hidden), batch, dim_size=len(means), reduce="mean").to(means.dtype)
        correction = self.correction(torch.cat([summary, means.flatten(1)], dim=1).to(dtype))
        return means + correction.view_as(means)
