"""Triton's kernels, on the card with `--device cuda` and otherwise under the interpreter."""

import math
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from pyg_ctxdiff import kernels, nn
from pyg_ctxdiff.graph import fps, prepare
from pyg_ctxdiff.kernels import dispatch
from pyg_ctxdiff.models import ChanVese, ContextLabelPropagation
from tests import graphs, reference, reference_contour
from tests.kernels.test_primitives import OPS, problem
from tests.ops import test_ops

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


@pytest.mark.parametrize("name", test_ops.WITH_HEADS)
def test_heads(name):
    test_ops.test_each_head_is_on_its_own(name, None)


@pytest.mark.parametrize("name", ["neighbor_max", "neighbor_layer_max"])
def test_maxima_with_ties(name, monkeypatch):
    test_ops.test_ties_share_the_gradient_and_lone_nodes_get_zero(name, None, monkeypatch)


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
            out = nn.ContextDiffusion(
                name, num_steps=2, fuse=fuse, **({"sigma": 1.0} if name else {})
            )(x, edges)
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


@pytest.mark.parametrize("size", [(17, 19), (3, 5, 6)])
@pytest.mark.parametrize("num_regions", [2, 3])
@pytest.mark.parametrize("masked", [False, True])
def test_the_contours_steps_equal_its_message_path(size, num_regions, masked):
    image, spacing = torch.rand(2, 2, *size), (2.0, 1.0, 1.5)[: len(size)]
    mask = torch.rand(2, *size) > 0.2 if masked else None
    lambda2 = 2.0 if num_regions == 2 else 1.0
    model = partial(ChanVese, num_steps=2, tol=0, num_regions=num_regions, lambda2=lambda2)
    found, expected = (model(fuse=fuse)(image, None, mask, spacing) for fuse in (True, False))
    assert_close(found, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("programs", [1, 1024])
def test_the_solver_equals_a_dense_solve(programs, monkeypatch):
    monkeypatch.setattr("pyg_ctxdiff.kernels.gpu.descent._MOST_PROGRAMS", programs)
    edges, b = graphs.lattice(6), torch.randn(36, 10).double()
    w = reference.dense(edges, b.new_ones(edges.size(1)), 36)
    expected = torch.linalg.solve(1.5 * w.sum(1).diag() - w, b)
    assert_close(nn.PoissonPropagation(leak=0.5, tol=1e-9)(b, edges), expected)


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
        *("_sum_rows", "_compare_rows", "_reduce_edges", "_softmax", "_common_sum", "_listed_sum"),
        *("_step", "_step_backward", "_similarities", "_support", "_support_backward"),
        *("_curve", "_move", "_turn", "_rates_and_sums", "_forces_and_steps"),
        *("_rates", "_steps", "_steps_backward", "_rates_backward", "_sums_backward"),
        *("_farthest_points", "_reduce", "_score"),
    }
    assert set(output.decode().splitlines()) == {f"{n} {a}" for n in names for a in (80, 90)}
