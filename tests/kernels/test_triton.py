"""Triton's kernels, on the card with `--device cuda` and otherwise under the interpreter."""

import math
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.profiler import ProfilerActivity, profile
from torch.testing import assert_close

from pyg_ctxdiff import kernels, nn
from pyg_ctxdiff.graph import fps, prepare
from pyg_ctxdiff.kernels import dispatch
from pyg_ctxdiff.models import ContextLabelPropagation, DeepActiveContour
from tests import graphs, reference, reference_contour
from tests.kernels.test_primitives import OPS, problem

pytest.importorskip("triton", minversion="3.6")


@pytest.fixture(autouse=True)
def triton_back_end(device, monkeypatch):
    if device.type == "cpu" and torch.cuda.is_available():
        pytest.skip("beside a GPU these run with --device cuda")
    monkeypatch.setattr(dispatch, "TRITON_DEVICE", device.type)
    assert dispatch.backend(torch.empty(0)).__name__ == "pyg_ctxdiff.kernels.gpu"


@pytest.mark.parametrize("name", [name for name in OPS if name != "best_match_sum"])
@pytest.mark.parametrize(
    ("n", "num_edges", "channels", "dtype"),
    [
        (1, 0, 1, torch.float32),
        (3, 70, 0, torch.float64),
        (40, 130, 10, torch.float32),
        (6, 14, 150, torch.float64),
    ],
)
def test_primitives_and_their_gradients(name, n, num_edges, channels, dtype):
    edges, csr, inputs = problem(name, n, num_edges, channels, dtype)
    out = getattr(kernels, name)(*inputs, *csr)
    expected = OPS[name][1](edges, n, *(t.double() for t in inputs)).to(dtype)
    assert_close(out, expected)
    grad = torch.randn_like(out)
    assert_close(*(torch.autograd.grad(t, inputs, grad) for t in (out, expected)))


def test_rows_wider_than_the_grid_allows(monkeypatch):
    monkeypatch.setattr("pyg_ctxdiff.kernels.gpu.one_hop._MOST_PROGRAMS", 2)
    edges, csr, inputs = problem("difference_sum", 5, 12, 700)
    assert_close(kernels.difference_sum(*inputs, *csr), OPS["difference_sum"][1](edges, 5, *inputs))


def test_the_maximum():
    edges, w = torch.randint(4, (2, 90)), -torch.rand(90)
    expected = w.new_full((40,), -torch.inf).scatter_reduce(0, edges[1], w, "amax")
    assert torch.equal(kernels.edge_max(w, *prepare(edges, 40)._csr), expected)


@pytest.mark.parametrize("channels", [1, 10, 130])
def test_the_diffusion_step_in_one_kernel(channels, monkeypatch):
    (edges, w), f = graphs.random_graph(12, 30), torch.rand(12, channels).double()
    q = reference.on_edges(torch.exp(-reference.sqdist(f) / 9), edges)
    monkeypatch.delattr("pyg_ctxdiff.kernels.gpu.difference_sum")
    out = nn.ContextDiffusion("plain", num_steps=1, sigma=3.0)(f, edges, w)
    degree = reference.dense(edges, w, 12).sum(1, keepdim=True)
    flux = OPS["difference_sum"][1](edges, 12, f, w * q)
    assert_close(out, f - 0.5 * (flux / degree).nan_to_num())


@pytest.mark.smoke
@pytest.mark.parametrize("name", ["plain", "smooth", "softmax", "pct"])
def test_layers_equal_their_message_path_on_torch(name, monkeypatch):
    edges, x = graphs.random_graph(14, 40)[0], torch.rand(14, 4).double().requires_grad_()

    def run(fuse):
        if name in ("plain", "smooth"):
            out = nn.ContextDiffusion(name, num_steps=2, fuse=fuse)(x, edges)
        else:
            out = nn.OffsetAttention(4, normalization=name, fuse=fuse).attend(x, -x, x, edges)[0]
        return out, torch.autograd.grad(out.square().sum(), x)

    found = run(fuse=True)
    monkeypatch.setattr(dispatch, "TRITON_DEVICE", None)
    assert_close(found, run(fuse=False))


@pytest.mark.parametrize("length", ["delta", "gradient"])
@pytest.mark.parametrize("size", [(1, 1), (17, 19), (3, 1, 4), (3, 4, 2)])
def test_the_stencil_and_its_gradients(size, length):
    n = math.prod(size)
    phi, x, mu = torch.randn(2 * n), torch.randn(2 * n, 2), torch.rand(2 * n)
    inputs = phi, x, mu = [value.double().requires_grad_() for value in (phi, x, mu)]
    images, edges = zip(*(v.split(n) for v in inputs), strict=True), reference_contour.grid(*size)
    expected = torch.cat(
        [reference_contour.step(p, i, edges, m, 1, 1, length) for p, i, m in images]
    )
    out = nn.LevelSetStep(length=length)(phi, x, grid_shape=torch.tensor([size] * 2), mu=mu)
    assert_close(out, expected, rtol=1e-10, atol=1e-10)
    grad = torch.randn_like(out)
    assert_close(*(torch.autograd.grad(t, inputs, grad) for t in (out, expected)))


def test_sampling_breaks_ties_as_the_other_back_ends_do(monkeypatch):
    monkeypatch.setattr("pyg_ctxdiff.kernels.gpu.sampling._BLOCK", 8)
    x, batch = torch.randint(3, (30, 2)), (torch.arange(30) > 0).long() + (torch.arange(30) > 9)
    found = fps(x, batch, 0.6, random_start=False)
    monkeypatch.setattr(dispatch, "TRITON_DEVICE", None)
    assert torch.equal(found, fps(x, batch, 0.6, random_start=False))


WAITS = ("item", "nonzero", "equal", "_unique2", "masked_select", "unique_consecutive")


@pytest.mark.parametrize("name", [None, "plain", "smooth", "contour"])
def test_more_steps_make_the_host_wait_no_more_often(name, monkeypatch):
    """The operations whose results the host must see, also those within a custom op."""
    edges, x = graphs.random_graph(8, 12)[0], torch.rand(8, 2, requires_grad=True)

    def count(num_steps):
        if name == "contour":
            run = partial(DeepActiveContour(2, num_steps=num_steps).eval(), x.view(1, 2, 2, 4))
        else:
            run = partial(nn.ContextDiffusion(name, num_steps=num_steps), x, edges)
        with profile(activities=[ProfilerActivity.CPU]) as profiler:
            run().sum().backward()
        return sum(event.name.removeprefix("aten::") in WAITS for event in profiler.events())

    assert count(1) == count(3)
    if name == "smooth":  # The count does see the waits of torch's own operations.
        monkeypatch.setattr(dispatch, "TRITON_DEVICE", None)
        monkeypatch.setattr(dispatch, "CPU_KERNELS", False)
        assert count(1) < count(3)


def test_label_propagation_makes_no_tensor_on_another_device():
    edges, y = torch.tensor([[0, 1, 2], [1, 2, 3]]), torch.tensor([0, -1, -1, 1])
    with torch.device("meta"):
        labels = ContextLabelPropagation(num_steps=1).predict(y, edges)
    assert labels.tolist() == [0, 0, 1, 1]


@pytest.mark.slow
def test_every_kernel_compiles_for_ampere_and_hopper():
    script = Path(__file__).with_name("compile_ahead.py")
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    output = subprocess.check_output([sys.executable, script, "80", "90"], env=environment)
    names = {
        *("_sum_rows", "_compare_rows", "_reduce_edges", "_plain_step", "_common_sum"),
        *("_rates", "_steps", "_steps_backward", "_rates_backward", "_sums_backward"),
        "_farthest_points",
    }
    assert set(output.decode().splitlines()) == {f"{n} {a}" for n in names for a in (80, 90)}
