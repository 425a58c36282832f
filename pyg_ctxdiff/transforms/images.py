"""From images and volumes to `Data`, and back."""

from typing import Any

import numpy as np
from torch import Tensor
from torch_geometric.data import Batch, Data

from pyg_ctxdiff._checks import check_data, check_tensor, from_array
from pyg_ctxdiff._features import widen
from pyg_ctxdiff.graph.grid import check_shapes, grid_graph
from pyg_ctxdiff.models.contour.images import intensities
from pyg_ctxdiff.models.scribbles.features import edge_contrast


def from_image(
    image: Tensor | np.ndarray,
    mask: Tensor | np.ndarray | None = None,
    *,
    channel_axis: int | None = None,
    edges: bool = False,
    contrast: bool = False,
) -> Data:
    """Turn an image or a volume into a `Data` with a node a pixel. Any sizes can share a `Batch`.

    Args:
        image: The pixels, which become `x` `[pixels, channels]`. Unsigned integers are scaled
            to [0, 1].
        mask: A value a pixel, which becomes `y` `[pixels]`.
        channel_axis: The axis of the channels: 0 in torchvision, −1 in scikit-image. Without one,
            three axes make a volume, and are refused if the last has 3 or 4 entries.
        edges: Add the `grid_graph` and each pixel's indices as `pos`, for other layers or for
            networkx. The contour layers need only `grid_shape`.
        contrast: Add the edges, and as `edge_weight` the weights of `ScribbleSegmentation`: about
            1 between like pixels, and near 0 across an outline. They need no tuning.

    Example:
        >>> from_image(np.ones((3, 4, 5)), channel_axis=0)
        Data(x=[20, 3], grid_shape=[1, 2])
    """
    image = intensities("image", _as_tensor("image", image))
    if channel_axis is not None and channel_axis not in range(-image.dim(), image.dim()):
        raise ValueError(f"'channel_axis' is {channel_axis!r}, but 'image' has {image.dim()} axes")
    if channel_axis is None and image.shape[2:] in ((3,), (4,)):
        raise ValueError(
            f"'image' of shape {list(image.shape)} could be a colour image. If it is, pass "
            "channel_axis=-1. If it is a volume, pass image[..., None] with channel_axis=-1"
        )
    image = image[..., None] if channel_axis is None else image.movedim(channel_axis, -1)
    size = image.shape[:-1]
    shapes = check_shapes("image", size).to(image.device)
    data = Data(x=image.flatten(0, -2), grid_shape=shapes)
    if mask is not None:
        check_tensor("mask", mask := _as_tensor("mask", mask), image.device)
        if mask.shape != size:
            raise ValueError(f"'mask' must have shape {list(size)} (got {list(mask.shape)})")
        data.y = mask.flatten()
    if edges or contrast:
        data.edge_index = grid_graph(shapes)
        data.pos = image.new_ones(size).nonzero().float()
    if contrast:
        data.edge_weight = edge_contrast(widen(image).movedim(-1, 0), data.edge_index).to(
            image.dtype
        )
    return data


def to_image(
    data: Data, values: Tensor | None = None, *, channel_axis: int = -1
) -> Tensor | list[Tensor]:
    """Lay out a value a node as an image, or as a list of images if `data` is a `Batch`.

    Args:
        data: Pixels with a `grid_shape`.
        values: `[pixels]` or `[pixels, channels]`; by default `x`.
        channel_axis: Where the channels go. A single channel gets no axis if it goes last.

    Example:
        >>> to_image(from_image(np.eye(2, dtype=bool)))
        tensor([[1., 0.],
                [0., 1.]])
    """
    check_data(data)
    values = data.x if values is None else values
    check_tensor("values", values)
    if values.dim() not in (1, 2):
        raise ValueError(f"'values' must be [pixels] or [pixels, channels] (got {values.shape})")
    shapes = check_shapes("grid_shape", data.get("grid_shape"), len(values))
    parts = zip(values.split(shapes.prod(1).tolist()), shapes.tolist(), strict=True)
    if values.dim() == 1 or (values.size(1) == 1 and channel_axis == -1):
        images = [part.reshape(size) for part, size in parts]
    else:
        images = [part.unflatten(0, size).movedim(-1, channel_axis) for part, size in parts]
    return images if isinstance(data, Batch) or len(images) != 1 else images[0]


def _as_tensor(name: str, values: Any) -> Any:
    if np.ma.is_masked(values):
        raise ValueError(f"'{name}' is a masked array, and every pixel counts; fill it first")
    return from_array(values)
