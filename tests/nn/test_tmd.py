import math

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import GCNConv

from pyg_ctxdiff.graph import complete_graph, radius_graph
from pyg_ctxdiff.nn import TMDLayer
from tests import graphs, reference_points


class LogitOfDensity(torch.nn.Module):
    """π = exp(cos θ / 2) / 2 on the unit circle."""

    def forward(self, z):
        return (torch.exp(z[:, 0] / 2) / 2).logit()


def generator_error(eps, unevenness):
    even = 2 * math.pi * torch.arange(1200, dtype=torch.float64) / 1200
    angle = even + unevenness * torch.sin(even + 1)
    x, f = torch.stack([angle.cos(), angle.sin()], dim=1), torch.sin(2 * angle)
    layer = TMDLayer(2, eps=eps, encoder=torch.nn.Identity(), density=LogitOfDensity(), step_size=1)
    expected = -4 * f - angle.sin() * 2 * torch.cos(2 * angle)  # f″ + (log π²)′ f′
    found = layer(x, f, radius_graph(x, 8 * eps**0.5)) - f
    return ((found - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("unevenness", [0, 0.6])  # 0.6 varies the sampling density fourfold.
def test_the_generator_approaches_the_analytic_one(unevenness):
    errors = [generator_error(eps, unevenness) for eps in (0.016, 0.004, 0.001)]
    assert errors[2] < errors[1] / 2.5 < errors[0] / 6
    assert errors[2] < 0.02


@pytest.mark.parametrize("edges", [True, False])
def test_keeps_constants(edges):
    f, edge_index = torch.randn(2, 3).expand(9, 2, 3), graphs.path(9) if edges else None
    assert torch.equal(TMDLayer(4)(torch.randn(9, 4), f, edge_index), f)


def test_the_original_operator_does_not():
    out = TMDLayer(4, operator="original")(torch.randn(9, 4), torch.ones(9))
    assert_close(out, torch.full((9,), 1 + 0.1 * 3))


def test_batch_decides_who_sees_whom():
    layer, x, batch = TMDLayer(4), 0.3 * torch.randn(12, 4), torch.arange(12) % 3
    out = layer(x, batch=batch)
    assert_close(out[1::3], reference_points.tmd(layer, x[1::3], x[1::3]))
    assert_close(layer(x, edge_index=complete_graph(batch, loop=True), batch=batch), out)


def test_on_top_of_a_pyg_convolution():
    conv, layer, x, edges = GCNConv(4, 6), TMDLayer(4), 0.3 * torch.randn(9, 4), graphs.path(9)
    parameters = [*conv.parameters(), *layer.parameters()]
    outs = layer(x, conv(x, edges), edges), reference_points.tmd(layer, x, conv(x, edges), edges)
    gradients = [torch.autograd.grad(out.square().sum(), parameters) for out in outs]
    assert_close(*outs)
    assert_close(*gradients)


def test_an_encoder_may_take_images():
    encoder = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(12, 5))
    layer, x = TMDLayer(3, encoder=encoder, latent_channels=5), 0.3 * torch.randn(6, 3, 2, 2)
    assert_close(layer(x), reference_points.tmd(layer, x, x.flatten(1)).view_as(x))
    with pytest.raises(ValueError, match="'latent_channels'"):
        TMDLayer(3, encoder=encoder)(x)


def test_large_inputs_stay_finite():
    layer, x = TMDLayer(4), (1e4 * torch.randn(30, 4)).requires_grad_()
    gradients = torch.autograd.grad(layer(x).sum(), [x, *layer.parameters()])
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_errors():
    with pytest.raises(ValueError, match="knn_graph or radius_graph"):
        TMDLayer(1)(torch.zeros(100_000, 1))
    with pytest.raises(ValueError, match="'out' must have 3 rows"):
        TMDLayer(1)(torch.zeros(3, 1), torch.zeros(2))
    with pytest.raises(ValueError, match="'generator', 'original'"):
        TMDLayer(1, operator="paper")


@pytest.mark.parametrize("eps", [1e-3, 0.25, 10])
def test_the_default_step_keeps_values_in_their_range(eps):
    f = torch.randn(100)
    out = TMDLayer(2, eps=eps)(0.02 * torch.randn(100, 2), f)
    assert f.min() < out.min() < out.max() < f.max()


def test_a_density_of_the_wrong_width_is_named():
    with pytest.raises(ValueError, match="'density' must return one logit per row"):
        TMDLayer(8, density=torch.nn.Linear(16, 2))(torch.randn(5, 8))


@pytest.mark.parametrize("num_nodes", [2, 5])
def test_edges_in_second_place_get_a_hint(num_nodes):
    with pytest.raises(TypeError, match="pass edges as 'edge_index='"):
        TMDLayer(8)(torch.rand(num_nodes, 8), torch.tensor([[0, 1], [1, 0]]))
