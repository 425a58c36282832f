import pytest
import torch
from torch.testing import assert_close

from pyg_ctxdiff.graph import knn_interpolate

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize(("known", "new"), [(12, 30), (30, 7)])
def test_equals_the_dense_formula(known, new):
    shapes = (known, 4), (known, 3), (new, 3)
    x, pos_x, pos_y = inputs = [torch.rand(s).double().requires_grad_() for s in shapes]
    batch_x, batch_y = torch.arange(known) % 2, torch.randint(2, (new,))
    weight = (pos_y[:, None] - pos_x).square().sum(2) ** -1 * (batch_y[:, None] == batch_x)
    weight = weight * (weight >= weight.topk(4).values[:, -1:])
    expected = weight @ x / weight.sum(1, keepdim=True)
    out = knn_interpolate(x, pos_x, pos_y, batch_x, batch_y, k=4)
    assert_close(out, expected)
    assert_close(*(torch.autograd.grad(t.square().sum(), inputs) for t in (out, expected)))


def test_a_known_point_keeps_its_value_and_a_cloud_without_any_gets_zeros():
    x, pos = torch.rand(5, 2, 2), torch.rand(6, 3, requires_grad=True)
    batch = torch.arange(6) // 5
    out = knn_interpolate(x, pos[:5], pos, batch[:5], batch)
    assert_close(out, torch.cat([x, torch.zeros(1, 2, 2)]))
    assert_close(torch.autograd.grad(out.sum(), pos)[0], torch.zeros(6, 3))


def test_values_need_their_points():
    with pytest.raises(ValueError, match="a row for each of 'pos_x'"):
        knn_interpolate(torch.rand(4, 2), torch.rand(5, 3), torch.rand(6, 3))


def test_the_gradient_vanishes_beside_a_known_point():
    pos = torch.tensor([[-1.0], [0.0], [1.0]])
    near = (pos + 1e-5).requires_grad_()
    out = knn_interpolate(torch.tensor([1.0, 10.0, 100.0]), pos, near)
    assert torch.autograd.grad(out.sum(), near)[0].abs().max() < 0.01
