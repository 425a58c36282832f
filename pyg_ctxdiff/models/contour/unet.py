"""The default encoder of `DeepActiveContour`."""

from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import Conv2d, Conv3d, Module, ModuleList, Sequential
from torch.nn.functional import interpolate
from torch_geometric.nn import BatchNorm

_WIDTHS = (16, 32, 48, 64, 96)
_CONVS = {2: Conv2d, 3: Conv3d}


class UNet(Module):
    """A small U-Net, after Ronneberger, Fischer and Brox (2015), for images of any size.

    Beside its colour a pixel has its place in the image, as in CoordConv (Liu et al., 2018).
    """

    def __init__(self, in_channels: int, out_channels: int, ndim: int) -> None:
        super().__init__()
        pairs, conv = list(pairwise(_WIDTHS)), _CONVS[ndim]
        self.stem = _Block(in_channels + ndim, _WIDTHS[0], ndim)
        self.down = ModuleList(
            Sequential(_Block(a, b, ndim, stride=2), _Block(b, b, ndim)) for a, b in pairs
        )
        self.narrow = ModuleList(conv(b, a, 1, bias=False) for a, b in pairs)
        self.up = ModuleList(_Block(a, a, ndim) for a, _ in pairs)
        self.head = conv(_WIDTHS[0], out_channels, 1)

    def forward(self, image: Tensor) -> Tensor:
        layout = torch.channels_last if image.dim() == 4 else torch.channels_last_3d
        axes = (torch.linspace(-2, 2, size, device=image.device) for size in image.shape[2:])
        place = torch.stack(torch.meshgrid(*axes, indexing="ij")).to(image.dtype)
        x = torch.cat([4 * image - 2, place.expand(len(image), *place.shape)], dim=1)
        levels = [self.stem(x.clone(memory_format=layout))]
        for down in self.down:
            levels.append(down(levels[-1]))
        x = levels.pop()
        for narrow, up, skip in reversed(list(zip(self.narrow, self.up, levels, strict=True))):
            x = up(skip + interpolate(narrow(x), skip.shape[2:]))
        return self.head(x)


class _Block(Module):
    def __init__(self, in_channels: int, out_channels: int, ndim: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = _CONVS[ndim](in_channels, out_channels, 3, stride, padding=1, bias=False)
        self.norm = BatchNorm(out_channels, allow_single_element=True)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x).movedim(1, -1)
        return self.norm(x.flatten(0, -2)).relu().view(x.shape).movedim(-1, 1)
