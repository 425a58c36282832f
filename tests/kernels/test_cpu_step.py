"""The CPU's whole step of diffusion, against the layer's `message` path."""

import pytest
import torch
from torch.testing import assert_close

from pyg_ctxdiff import nn
from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.kernels import cpu
from tests import graphs


@pytest.fixture(autouse=True)
def without_the_parts(monkeypatch, device):
    if device.type != "cpu":
        pytest.skip("these kernels are the CPU's")
    monkeypatch.delattr(cpu, "difference_sum")


def problem(directed, channels, dtype):
    """With a hub, an outlier that a robust width caps, and if directed with loops and repeats."""
    edges = torch.cat([graphs.random_graph(300, 900)[0], graphs.star(100)], 1).unique(dim=1)
    edges = torch.randint(290, (2, 2500)) if directed else edges[:, torch.randperm(edges.size(1))]
    f = torch.rand(300, channels, dtype=dtype)
    f[7] *= 300
    return f, edges, torch.rand(edges.size(1), dtype=dtype)


@pytest.mark.parametrize("sigma", [1.5, "auto", "robust"])
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(
    ("channels", "dtype"), [(1, torch.float64), (19, torch.float64), (10, torch.float32)]
)
def test_values_and_gradients(sigma, directed, channels, dtype, threaded):
    f, edges, w = problem(directed, channels, dtype)
    grad, found = torch.randn_like(f.requires_grad_()), []
    for fuse in (True, False):
        layer = nn.ContextDiffusion(sigma=sigma, num_steps=2, teleport=0.1, fuse=fuse)
        found.append((out := layer(f, prepare(edges, 300), w), torch.autograd.grad(out, f, grad)))
    assert_close(*found, **({"atol": 1e-4, "rtol": 1e-4} if dtype == torch.float32 else {}))


@pytest.mark.parametrize("sigma", [1.5, "auto", "robust"])
@pytest.mark.parametrize("channels", [3, 19])
def test_one_step_on_plain_edges_sorts_nothing(sigma, channels, threaded, monkeypatch):
    inputs = problem(True, channels, torch.float64)
    expected = nn.ContextDiffusion(sigma=sigma, num_steps=1, teleport=0.1, fuse=False)(*inputs)
    monkeypatch.delattr(cpu, "sort_edges")
    layer = nn.ContextDiffusion(sigma=sigma, num_steps=1, teleport=0.1)
    assert_close(layer(*inputs), expected)
    with pytest.raises(ValueError, match="out of range"):
        layer(inputs[0], inputs[1] - 1)
