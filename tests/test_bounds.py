"""Gradients where a value sits exactly on the bound of a clamp, an absolute value or a maximum.

Where the equation has a kink, the right gradient is that of central differences.
"""

from functools import partial

import pytest
import torch
from torch.autograd import gradcheck
from torch.testing import assert_close

from pyg_ctxdiff import models, nn
from pyg_ctxdiff.graph import complete_graph
from pyg_ctxdiff.nn.numerics import bound
from tests import graphs, reference, reference_few_shot, reference_points

pytestmark = pytest.mark.smoke
rand = partial(torch.rand, dtype=torch.float64)


def assert_same_gradients(out, expected, inputs):
    grad = torch.randn_like(out)
    assert_close(out, expected)
    assert_close(*(torch.autograd.grad(t, inputs, grad) for t in (out, expected)))


def test_a_value_on_its_bound_keeps_its_gradient():
    x, low = torch.tensor([-1.0, 0, 1, 2, 3]).requires_grad_(), torch.zeros(()).requires_grad_()
    out = bound(x, low, 2)
    assert out.tolist() == [0, 0, 1, 2, 2]
    assert [g.tolist() for g in torch.autograd.grad(out.sum(), (x, low))] == [[0, 1, 1, 1, 0], 1]


@pytest.mark.parametrize("fuse", [True, False])
def test_the_strongest_edge_and_labels_of_zero(fuse):
    """Each node has a strongest edge, and here some are stronger still but have a label of 0."""
    edges, x = complete_graph(torch.zeros(6).long()), rand(6, 3).requires_grad_()
    labels = rand(30, 2)
    labels[::5, 0] = labels[2::5, 1] = 0
    inputs, layer = (x, edges, labels.requires_grad_()), nn.EdgeLabelUpdate(3, fuse=fuse).double()
    expected = reference_few_shot.edges(layer, *inputs)
    assert_same_gradients(layer(*inputs), expected, (x, labels, *layer.parameters()))


def test_channels_that_are_equal_at_both_ends():
    """As after a ReLU."""
    edges, x = graphs.random_graph(6, 14)[0], (rand(6, 3) - 0.5).relu().requires_grad_()
    layer, labels = nn.EdgeLabelUpdate(3).double(), rand(edges.size(1), 2)
    assert gradcheck(lambda x: layer(x, edges, labels), x, nondet_tol=1e-12)


@pytest.mark.parametrize("name", ["plain", "smooth", "local_match"])
@pytest.mark.parametrize("copies", [2, 4])
def test_equal_values_in_a_clique(name, copies):
    """Their distance is 0, and with four copies the smooth diffusivity is exactly its cap of 1."""
    edges, f = complete_graph(torch.zeros(4).long()), rand(4, 2)
    f[:copies] = f[0].clone()
    f.requires_grad_()
    q = partial(getattr(reference, name), sigma=1.0)
    expected = reference.diffusion(f, edges, f.new_ones(12), q, 1)
    assert_same_gradients(nn.ContextDiffusion(name, num_steps=1, sigma=1.0)(f, edges), expected, f)


@pytest.mark.parametrize("normalization", ["softmax", "pct"])
def test_attention_whose_logits_all_tie_for_the_largest(normalization):
    layer = nn.OffsetAttention(4, normalization=normalization).double().eval()
    edges, x = graphs.random_graph(6, 12)[0], rand(1, 4).repeat(6, 1).requires_grad_()
    assert_same_gradients(layer(x, edges), reference_points.attention(layer, x, edges), x)


@pytest.mark.parametrize("sigma", ["local", "mean"])
def test_a_repeated_point_has_a_distance_of_zero(sigma):
    x = rand(5, 2)
    x[1] = x[0]
    x[2:4] = x[0] + torch.tensor([[0.1], [-0.3]])
    x[4] = x[2] + 5
    layer = nn.KNNAffinity(4, sigma=sigma)
    assert gradcheck(lambda x: layer(x)[1], x.requires_grad_(), atol=1e-4, nondet_tol=1e-12)


def test_the_length_of_a_flat_level_set():
    phi, x = torch.tensor([1.0, 1, 1, -1, -1, -1]).repeat(3).double(), rand(18, 1)
    energy = partial(nn.LevelSetStep().energy, x=x, grid_shape=(3, 6))
    assert gradcheck(energy, phi.requires_grad_(), nondet_tol=1e-12)


def test_the_darkest_and_brightest_pixels_that_are_kept():
    """They are the bounds that `ChanVese` clips the others to, and φ starts on its bounds too."""
    image = 0.3 * rand(1, 1, 6, 7)
    image[..., 2:5, 2:5] += 1
    model = models.ChanVese(num_steps=2, tol=0, lambda1=0.2, lambda2=0.2)
    assert gradcheck(model, image.requires_grad_(), nondet_tol=1e-12)
    assert torch.autograd.grad(model(image).sum(), image)[0].any()


def test_a_loss_on_one_query():
    model, x = models.FewShotEGNN(3, hidden_channels=4).double(), rand(3, 3).requires_grad_()
    loss = partial(model.loss, y=torch.tensor([0, 1, 1]), mask=torch.tensor([0, 1]))
    assert gradcheck(loss, x, nondet_tol=1e-12)
