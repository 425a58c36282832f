import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn import functional as F
from torch_geometric.data import Data
from torch_geometric.nn.inits import reset

from pyg_ctxdiff._checks import check_batch, check_count, check_share
from pyg_ctxdiff._features import check_features, weight_dtype
from pyg_ctxdiff.exceptions import warn_unused
from pyg_ctxdiff.models.contour.color_encoder import ColorEncoder
from pyg_ctxdiff.models.contour.images import Images, check_images
from pyg_ctxdiff.models.contour.unet import UNet
from pyg_ctxdiff.nn import LevelSetStep, TMDLayer
from pyg_ctxdiff.nn.explain import ignore_edge_masks
from pyg_ctxdiff.nn.level_set.domain import grid_domain
from pyg_ctxdiff.nn.level_set.regions import Regions

_MAPS = ("phi", "phi0", "mu", "lambda1", "lambda2")
_GAIN = 2.0  # H has long tails, so a confident φ is large.
_CONTRAST = 3.0  # It gives an ordinary image a variance of about 1.
_ENERGY_MU = 0.3
_THUMBNAIL = 4  # TMD compares images by their soft masks at this many pixels a side.


class DeepActiveContour(Module):
    """Segment images or volumes by a contour whose start and weights are learned, after the
    supplement of Meng et al., *Neural TMDlayer* (ICCV 2021). Inside is where φ > 0.

    An encoder gives φ₀ and the maps μ, λ₁ and λ₂, and `LevelSetStep` moves the contour from there.
    Its regions are told apart by the image's colours and by features that the encoder adds. Beside
    the encoder, T steps cost O(T N C) time, and as much memory in training.

    Paper: https://arxiv.org/abs/2108.08891. The learned features and the loss on φ₀ are ours.

    Args:
        in_channels: The images' channels. Floats should lie in about [0, 1]; unsigned integers
            are scaled to that.
        ndim: 2 for images, 3 for volumes.
        encoder: A module from `[B, in_channels, *size]` to `[B, 4 + feature_channels, *size]`:
            unbounded values for φ₀, μ, λ₁ and λ₂, then the features. By default a small U-Net.
        feature_channels: The number of those features.
        num_steps: The number of steps, T. With 0 the model is its encoder.
        weight_maps: Let μ, λ₁ and λ₂ vary by pixel. Otherwise they are three learned numbers.
        color_encoder: Learn the regions' constants, in place of their means.
        tmd: Follow each step with a `TMDLayer` across the images that share a size and a `group`,
            which makes an image's result depend on those.
        fuse: Use compiled kernels that store no messages. With `False`, `message` is called.

    Shapes:
        - **input:** `image` `[B, in_channels, *size]`, or a `Data` with `x` and `grid_shape`;
          `group` `[B]`, by default all the same
        - **output:** φ `[B, *size]`, or `[pixels]` for a `Data`

    Example:
        >>> DeepActiveContour(3)(torch.rand(2, 3, 20, 30)).shape
        torch.Size([2, 20, 30])
    """

    def __init__(
        self,
        in_channels: int,
        *,
        ndim: int = 2,
        encoder: Module | None = None,
        feature_channels: int = 4,
        num_steps: int = 5,
        weight_maps: bool = True,
        color_encoder: bool = False,
        tmd: bool = False,
        fuse: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels = check_count("in_channels", in_channels)
        if check_count("ndim", ndim) not in (2, 3):
            raise ValueError(f"'ndim' must be 2 or 3 (got {ndim})")
        self.ndim = ndim
        self.feature_channels = check_count("feature_channels", feature_channels, minimum=0)
        self.num_steps = check_count("num_steps", num_steps, minimum=0)
        if num_steps == 0:
            warn_unused("with num_steps=0", color_encoder=color_encoder, tmd=tmd)
        self.encoder = UNet(in_channels, 4 + feature_channels, ndim) if encoder is None else encoder
        self.weights = None if weight_maps else Parameter(torch.zeros(3, 1))
        constants = ColorEncoder(in_channels + feature_channels) if color_encoder else None
        self.step = LevelSetStep(step_size=0.6, eta=0.125, constants=constants, fuse=fuse)
        # Soft masks lie in [0, 1], so a fixed width suits them, and unlike images do not mix.
        self.tmd = TMDLayer(_THUMBNAIL**ndim, eps=0.25, step_size=1e-3, fuse=fuse) if tmd else None
        ignore_edge_masks(self.step, self.tmd)

    def reset_parameters(self) -> None:
        for module in self.children():
            reset(module)
        if self.weights is not None:
            torch.nn.init.zeros_(self.weights)

    def forward(self, image: Tensor | Data, *, group: Tensor | None = None) -> Tensor:
        images = self._check(image)
        return images.write(self._evolve(images, group)[0])

    def maps(self, image: Tensor | Data, *, group: Tensor | None = None) -> dict[str, Tensor]:
        """Return `phi`, `phi0`, `mu`, `lambda1` and `lambda2`, each shaped like the output."""
        images = self._check(image)
        return dict(zip(_MAPS, map(images.write, self._evolve(images, group)), strict=True))

    def loss(
        self,
        image: Tensor | Data,
        mask: Tensor | None = None,
        *,
        group: Tensor | None = None,
        start_share: float = 1 / 3,
    ) -> Tensor:
        """Return the mean binary cross-entropy of H(φ_T), mixed with a `start_share` of H(φ₀)'s.

        `mask` is shaped like the output, and is `y` by default. It is boolean, or lies in [0, 1].
        The paper's loss has no `start_share`, and leaves the contour a worse start.
        """
        start_share = check_share("start_share", start_share, or_zero=True)
        images = self._check(image)
        inside = images.read("mask", image.y if mask is None and isinstance(image, Data) else mask)
        if ((inside < 0) | (inside > 1)).any():
            raise ValueError("'mask' must lie in [0, 1]; for a mask of 0 and 255, give mask > 0")
        phi = torch.stack(self._evolve(images, group)[:2])
        # As angles, H and 1 − H keep their precision far from the contour.
        log_in, log_out = (torch.ones_like(phi).atan2(v).log() for v in (-phi, phi))
        last, first = (math.log(math.pi) - log_out.lerp(log_in, inside)).sum(1) / max(
            len(inside), 1
        )
        return last.lerp(first, start_share)

    def energy_loss(self, image: Tensor | Data, *, group: Tensor | None = None) -> Tensor:
        """Return the energy of φ_T per pixel, to add to `loss` for images without a mask.

        It compares the regions by colour alone and with fixed weights, and sends no gradient to
        the learned μ, λ₁ and λ₂. The energy would otherwise be least where those vanish.
        It suits regions of one colour each. For photographs, train on `pseudo_mask` instead.
        """
        images = self._check(image)
        phi, colors = self._evolve(images, group, hold_weights=True)[0], _CONTRAST * images.pixels.T
        energy = LevelSetStep().energy(phi, colors, grid_shape=images.shapes, mu=_ENERGY_MU)
        return energy.sum() / max(len(phi), 1)

    @torch.no_grad()
    def pseudo_mask(
        self, image: Tensor | Data, *, mirror: bool = False, group: Tensor | None = None
    ) -> Tensor:
        """Return φ_T > 0, as the `mask` to train on for images that have none.

        It runs in eval mode and leaves the model as it was, so it can be called during training.
        Distort each image together with its mask before `loss`, or there is little to learn.

        With `mirror`, φ_T is averaged with that of the image reversed along its last axis. That
        takes twice as long, and gives a better mask if the model trains on mirrored images.
        """
        images = self._check(image)
        modes = {module: module.training for module in self.modules()}
        try:
            phi = self.eval()._evolve(images, group)[0]
            if mirror:
                mirrored = replace(images, pixels=_mirror(images, images.pixels))
                phi = phi + _mirror(images, self._evolve(mirrored, group)[0][None])[0]
        finally:
            for module, mode in modes.items():
                module.training = mode
        return (phi > 0).reshape(images.layout)

    def _check(self, image: Tensor | Data) -> Images:
        images = check_images(image)
        channels, ndim = len(images.pixels), images.shapes.size(1)
        if (channels, ndim) != (self.in_channels, self.ndim):
            raise ValueError(
                f"'image' has {channels} channels and {ndim} axes, but 'in_channels' is "
                f"{self.in_channels} and 'ndim' is {self.ndim}"
            )
        check_features("image", images.pixels.T)
        return images

    def _evolve(
        self, images: Images, group: Tensor | None, hold_weights: bool = False
    ) -> tuple[Tensor, ...]:
        """The `_MAPS`, each `[N]`."""
        warn_unused("without 'tmd'", group=group is not None and self.tmd is None)
        group = check_batch("group", group, len(images.sizes), images.pixels.device)
        start, weights, features = self._encode(images).split([1, 3, self.feature_channels])
        weights = weights if self.weights is None else self.weights.to(start).expand_as(weights)
        weights = weights.detach() if hold_weights else weights
        mu, (lambda1, lambda2) = F.softplus(weights[0]), F.softplus(weights[1:] - 1)
        phi = phi0 = _GAIN * start[0]
        domain = grid_domain(images.shapes, phi, self.step.uses_kernels)
        values = torch.cat([_CONTRAST * images.pixels, features.tanh()])
        regions = Regions(domain, values, lambda1, lambda2)
        for _ in range(self.num_steps):
            phi = self.step._advance(phi, mu, regions)
            phi = phi if self.tmd is None else self._mix(images, phi, group)
        return phi, phi0, mu, lambda1, lambda2

    def _encode(self, images: Images) -> Tensor:
        channels = 4 + self.feature_channels

        def encode(stack: Tensor, members: list[int]) -> Tensor:
            out = self.encoder(stack.to(weight_dtype(self.encoder, stack)))
            shape = [len(members), channels, *stack.shape[2:]]
            if not isinstance(out, Tensor) or list(out.shape) != shape:
                raise ValueError(f"'encoder' must return a tensor of shape {shape}")
            return out.to(stack.dtype)

        return images.map(encode, images.pixels, channels)

    def _mix(self, images: Images, phi: Tensor, group: Tensor) -> Tensor:
        def mix(stack: Tensor, members: list[int]) -> Tensor:
            assert self.tmd is not None
            thumbnails = _shrink(self.step.heaviside(stack)).flatten(1)
            return self.tmd(thumbnails.to(self.tmd.step_size.dtype), stack, batch=group[members])

        return images.map(mix, phi[None], 1)[0]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, num_steps={self.num_steps})"


def _mirror(images: Images, values: Tensor) -> Tensor:
    return images.map(lambda stack, _: stack.flip(-1), values, len(values))


def _shrink(images: Tensor) -> Tensor:
    """Adaptive average pooling. torch's own has no deterministic gradient on CUDA."""
    for axis, size in enumerate(images.shape[2:], start=2):
        starts = [k * size // _THUMBNAIL for k in range(_THUMBNAIL)]
        ends = [-(-(k + 1) * size // _THUMBNAIL) for k in range(_THUMBNAIL)]
        windows = (images.narrow(axis, a, b - a) for a, b in zip(starts, ends, strict=True))
        images = torch.stack([window.mean(axis) for window in windows], axis)
    return images
