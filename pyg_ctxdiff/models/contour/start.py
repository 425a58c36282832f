"""What `ChanVese` reads off an image `[C, *size]` before the first step: a scale and a start."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from pyg_ctxdiff._devices import on_host_if_limited
from pyg_ctxdiff.nn.numerics import bound

SHAPES = ("ball", "box", "checkerboard")
_SAMPLE = 1 << 13  # Pixels that an order statistic is taken from.
_BINS = 128
_COST_OF_A_CUT = 2.0  # In variances of the noise. Splitting pure noise gains about 0.64.


class Survey(NamedTuple):
    """An image in units of the contrast between its two regions, its noise, and the inside."""

    image: Tensor
    noise: Tensor
    inside: Tensor


@on_host_if_limited
def survey(image: Tensor) -> Survey:
    image = _clip(image)
    grey = _principal_component(image)
    noise = _noise(grey)
    bright = _threshold(grey.detach(), noise.item())
    count = int(bright.sum())
    if not 0 < count < bright.numel():
        return Survey(image, noise, torch.zeros_like(bright))
    weight = bright.to(image.dtype) * (1 / count + 1 / (bright.numel() - count))
    weight = weight - 1 / (bright.numel() - count)
    contrast = (image * weight).flatten(1).sum(1).norm()
    faces = [bright.select(axis, end) for axis in _axes(bright, 3) for end in (0, -1)]
    surrounds = 2 * sum(int(face.sum()) for face in faces) > sum(face.numel() for face in faces)
    return Survey(image / contrast, noise / contrast, ~bright if surrounds else bright)


def shape_mask(name: str, guess: Tensor) -> Tensor:
    """A named shape, or its complement if that lies more within the `guess` of the inside."""
    axes = [torch.arange(size, device=guess.device) for size in guess.shape]
    offsets = [(2 * axis + 1 - len(axis)) / len(axis) for axis in axes]  # From −1 to 1.
    if name == "checkerboard":
        mask = _outer_sum([axis // 5 for axis in axes]) % 2 == 0
    elif name == "ball":
        mask = _outer_sum([offset.square() for offset in offsets]) < 0.75**2
    else:
        mask = _outer_sum([(offset.abs() > 0.75).int() for offset in offsets]) == 0
    return ~mask if opposes(mask, guess) else mask


def opposes(mask: Tensor, guess: Tensor) -> bool:
    """Whether two masks overlap less than by chance."""
    return bool((mask & guess).sum() * mask.numel() < mask.sum() * guess.sum())


def edge_stopping(image: Tensor, noise: Tensor) -> Tensor:
    """1 / (1 + |∇(G ∗ I)|² / κ²), which is about ⅕ on a clean edge. κ grows with the noise."""
    for axis in range(1, image.dim()):
        for _ in range(2):  # Together they are a Gaussian with σ = 1.
            before, after = _neighbors(image, axis)
            image = (before + 2 * image + after) / 4
    pairs = (_neighbors(image, axis) for axis in range(1, image.dim()))
    squares = torch.stack([(after - before).square().sum(0) for before, after in pairs])
    return 1 / (1 + squares.sum(0) / (0.1 + 4 * len(image) * noise**2))


def _clip(image: Tensor) -> Tensor:
    """Scale to [0, 1], cutting off values that are rare and that fill no block of 2 × 2 pixels."""
    least = most = image
    for axis in _axes(image[0], 2):
        count = image.size(axis + 1) - 1
        least = least.narrow(axis + 1, 0, count).minimum(least.narrow(axis + 1, 1, count))
        most = most.narrow(axis + 1, 0, count).maximum(most.narrow(axis + 1, 1, count))
    sample = _sample(image.flatten(1))
    rank = min(2 + sample.size(1) // 500, (sample.size(1) + 1) // 2)
    low = most.flatten(1).amin(1).minimum(sample.topk(rank, largest=False).values[:, -1])
    high = least.flatten(1).amax(1).maximum(sample.topk(rank).values[:, -1])
    if (high <= low).all():  # Those values are all that there is to see.
        low, high = image.flatten(1).amin(1), image.flatten(1).amax(1)
    span, low, high = (high - low).max(), low[:, None], high[:, None]
    return ((bound(image.flatten(1), low, high) - low) / span.where(span > 0, 1)).view_as(image)


def _principal_component(image: Tensor) -> Tensor:
    """The image along the colour that varies most once noise is averaged out, towards bright."""
    if len(image) == 1:
        return image[0]
    coarse = image.detach()
    while coarse[0].numel() > _SAMPLE:
        coarse = _halve(coarse)
    colour = torch.linalg.eigh(coarse.flatten(1).double().cov(correction=0)).eigenvectors[:, -1]
    colour = (colour * colour.new_ones(()).copysign(colour.sum())).to(image.dtype)
    return (image.flatten(1) * colour[:, None]).sum(0).view(image.shape[1:])


def _noise(grey: Tensor) -> Tensor:
    """The deviation of Gaussian noise with this median difference between neighbours."""
    if grey.numel() == 1:
        return grey.new_zeros(())
    steps = _sample(grey.diff(dim=_axes(grey, 2)[-1]).flatten())
    return steps.abs().median() / 0.954


def _threshold(grey: Tensor, noise: float) -> Tensor:
    """The best two-region fit among all thresholds of the image at several resolutions."""
    best, mask, level = 0.0, torch.zeros_like(grey, dtype=torch.bool), grey
    for _ in range(5):
        gain, cuts, thresholds = _splits(level)
        score, index = (gain * grey.numel() - _COST_OF_A_CUT * noise**2 * cuts).max(0)
        if score > best:
            best, mask = float(score), level - thresholds[index]
        level = _halve(level[None])[0]
    if best == 0:
        return mask
    mode = "bilinear" if grey.dim() == 2 else "trilinear"
    return F.interpolate(mask[None, None], grey.shape, mode=mode)[0, 0] > 0


def _splits(grey: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each threshold, Otsu's variance between the classes and the number of edges it cuts."""
    low, high = torch.stack(grey.aminmax()).tolist()
    width = (high - low) / (_BINS - 1) or 1.0
    bins = ((grey - low) / width + 0.5).byte()

    def below(values: Tensor) -> Tensor:
        return values.flatten().bincount(minlength=_BINS).double().cumsum(0)

    share = below(bins) / grey.numel()
    centres = low + width * torch.arange(_BINS, dtype=torch.float64, device=grey.device)
    moment = (share.diff(prepend=share.new_zeros(1)) * centres).cumsum(0)
    gain = (moment[-1] * share - moment).square() / (share * (1 - share)).clamp(min=1e-300)
    cuts = torch.zeros_like(gain)
    for axis in _axes(bins, 2):
        a, b = (bins.narrow(axis, end, bins.size(axis) - 1) for end in (0, 1))
        cuts += below(a.minimum(b)) - below(a.maximum(b))
    return gain, cuts, (centres + width / 2).to(grey.dtype)


def _halve(image: Tensor) -> Tensor:
    for axis in _axes(image[0], 2):
        even = image.narrow(axis + 1, 0, image.size(axis + 1) // 2 * 2)
        first, second = even.unflatten(axis + 1, (-1, 2)).unbind(axis + 2)
        image = first.lerp(second, 0.5)
    return image


def _sample(values: Tensor) -> Tensor:
    """Well-spread entries of the last axis. A fixed stride could keep to a few columns."""
    count = values.size(-1)
    if count <= _SAMPLE:
        return values
    spread = torch.arange(_SAMPLE, dtype=torch.float64, device=values.device) * math.sqrt(2) % 1
    return values[..., (spread * count).long()]


def _neighbors(image: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    last = image.size(axis) - 1
    padded = torch.cat([image.narrow(axis, 0, 1), image, image.narrow(axis, last, 1)], axis)
    return padded.narrow(axis, 0, last + 1), padded.narrow(axis, 2, last + 1)


def _outer_sum(vectors: list[Tensor]) -> Tensor:
    return vectors[0] if len(vectors) == 1 else _outer_sum(vectors[:-1])[..., None] + vectors[-1]


def _axes(grey: Tensor, min_size: int) -> list[int]:
    return [axis for axis, size in enumerate(grey.shape) if size >= min_size]
