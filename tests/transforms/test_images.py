import numpy as np
import pytest
import torch
from torch_geometric.data import Batch

from pyg_ctxdiff.models import ChanVese
from pyg_ctxdiff.transforms import from_image, to_image
from tests.reference_contour import grid


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("shape", [(3, 4, 5), (2, 3, 4, 5)])
def test_images_and_volumes_come_back(shape, axis):
    image = torch.rand(shape)
    data = from_image(image, channel_axis=axis)
    assert torch.equal(data.x[0], image.movedim(axis, -1).flatten(0, -2)[0])
    assert torch.equal(to_image(data, channel_axis=axis), image)


def test_sizes_share_a_batch():
    images = [torch.rand(3, 4), torch.rand(5, 2)]
    batch = Batch.from_data_list([from_image(image, image > 0.5, edges=True) for image in images])
    torch.testing.assert_close(to_image(batch), images)
    torch.testing.assert_close(to_image(batch, batch.y), [image > 0.5 for image in images])
    assert torch.equal(batch.edge_index, torch.cat([grid(3, 4), grid(5, 2) + 12], dim=1))
    assert batch.pos[[6, 15]].tolist() == [[1, 2], [1, 1]]


@pytest.mark.parametrize(("dtype", "top"), [("u1", 255), (">u2", 65535), ("f8", 1), ("?", 1)])
def test_arrays_of_any_layout_are_scaled_by_their_dtype(dtype, top):
    image = np.array([[0, top], [0, 0]], dtype)[::-1]
    assert to_image(from_image(image)).tolist() == [[0, 0], [0, 1]]


def test_bad_input_is_named():
    image = torch.rand(3, 4)
    with pytest.raises(ValueError, match="'mask' must have shape"):
        from_image(image, image.T)
    with pytest.raises(ValueError, match="'channel_axis' is 2"):
        from_image(image, channel_axis=2)
    with pytest.raises(ValueError, match="does not add up"):
        to_image(from_image(image), torch.ones(11))


def test_a_masked_image_is_refused():
    with pytest.raises(ValueError, match="'image' is a masked array"):
        from_image(np.ma.masked_equal(np.eye(3), 1))


@pytest.mark.filterwarnings("error")
def test_a_colour_image_without_its_axis_is_refused():
    photo = np.ones((6, 5, 3))
    with pytest.raises(ValueError, match="channel_axis=-1"):
        from_image(photo)
    assert from_image(photo[..., None], channel_axis=-1).grid_shape.tolist() == [[6, 5, 3]]
    assert from_image(photo[0]).grid_shape.tolist() == [[5, 3]]


def test_a_model_that_gets_an_array_names_the_converter():
    with pytest.raises(TypeError, match="from_image converts an array"):
        ChanVese().predict(np.ones((6, 5)))
