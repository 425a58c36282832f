"""What other devices and settings cannot do, simulated on the CPU."""

import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.profiler import ProfilerActivity, profile, record_function
from torch.testing import assert_close
from torch_geometric.data import Data

import pyg_ctxdiff
from pyg_ctxdiff import _devices, _waits, models, nn
from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.kernels import dispatch
from pyg_ctxdiff.models.contour.color_encoder import ColorEncoder
from pyg_ctxdiff.models.contour.deep import _shrink
from tests import graphs
from tests.test_contract import call, cases, cast, leaves, sample

pytestmark = pytest.mark.filterwarnings("ignore:No label reaches")


@pytest.fixture
def on_cpu():
    with torch.device("cpu"):
        yield


def trace(case):
    """The result and gradients in float32, and every operator that ran, inside custom ops too."""
    torch.manual_seed(0)
    inputs, module = cast(sample(), torch.float32), case.make(fuse=True).float()
    variables = list(leaves(case, inputs).values())
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
        out = call(case, module, inputs)
        with record_function("backward"):
            grads = torch.autograd.grad(out.square().sum(), variables) if variables else ()
    return (out, *grads), profiler.events()


def has_no_deterministic_form(event):
    """Whether deterministic mode refuses it on CUDA in some supported torch, by its docs."""
    if event.name in ("aten::median", "aten::nanmedian"):
        return len(event.input_shapes) > 1  # Along an axis, it gives indices too.
    if event.name == "aten::bincount":
        return bool(event.input_shapes[1])  # With weights.
    if event.name in ("aten::cumsum", "aten::cumsum_"):
        return getattr(event, "input_dtypes", [""])[0] in ("float", "double")
    always = "adaptive|EmbeddingBagBackward|kthvalue|histc|::put_|nll_loss2d|unpool"
    backward = "pool3d|grid_sampler_.d|reflection_pad.d|linear.d|bicubic2d"
    return bool(re.search(f"{always}|({backward}).*_backward", event.name))


def ancestors(event):
    while event := event.cpu_parent:
        yield event.name


@cases()
@pytest.mark.slow
@pytest.mark.usefixtures("on_cpu")
def test_a_device_without_float64_eigh_or_segment_reduce(case, monkeypatch):
    expected, on_host, depth = trace(case)[0], _devices._on_host, []

    def marked(*arguments):
        depth.append(1)
        with record_function("host"):
            result = on_host(*arguments)
        depth.pop()
        return result

    monkeypatch.setattr(dispatch, "CPU_KERNELS", False)
    monkeypatch.setattr(_devices, "is_limited", lambda device: not depth)
    monkeypatch.setattr(_devices, "_on_host", marked)
    found, events = trace(case)
    assert_close(found, expected, atol=2e-3, rtol=2e-3)
    for event in events:
        if {"host", "backward"}.isdisjoint(ancestors(event)):  # Gradients run where their op ran.
            inputs = zip(getattr(event, "input_dtypes", ()), event.input_shapes, strict=False)
            doubles = [math.prod(shape) for dtype, shape in inputs if dtype == "double"]
            assert max(doubles, default=0) <= 2  # Numbers and an image's sizes stay on the host.
            assert event.name not in ("aten::linalg_eigh", "aten::segment_reduce")


@cases()
@pytest.mark.slow
@pytest.mark.usefixtures("on_cpu")
def test_deterministic_algorithms_and_cuda_graphs(case, monkeypatch):
    monkeypatch.setattr(dispatch, "CPU_KERNELS", False)
    expected = trace(case)[0]
    torch.use_deterministic_algorithms(True)
    try:
        found, events = trace(case)
    finally:
        torch.use_deterministic_algorithms(False)
    assert_close(found, expected, atol=1e-4, rtol=1e-3)
    for event in events:
        assert not has_no_deterministic_form(event), event.name
        if event.name in ("aten::item", "aten::nonzero"):
            for name in (name for name in ancestors(event) if name.startswith("pyg_ctxdiff::")):
                op = getattr(torch.ops.pyg_ctxdiff, name.split("::")[1]).default
                assert torch.Tag.cudagraph_unsafe in op.tags, name


@pytest.mark.usefixtures("on_cpu")
def test_the_labelling_loop_has_a_deterministic_form(monkeypatch):
    estimator = pytest.importorskip("pyg_ctxdiff.estimator", exc_type=ImportError)
    x, y = (part.numpy() for part in graphs.blobs([60, 60, 60], spread=4.0))
    monkeypatch.setattr(dispatch, "CPU_KERNELS", False)
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
        model = estimator.ContextDiffusionClassifier().fit(x, np.where(np.arange(180) % 4, -1, y))
        _ = model.novelty(x), model.suggest(2), model.explain(1), model.label_quality_
    assert not {event.name for event in profiler.events() if has_no_deterministic_form(event)}


@pytest.mark.parametrize("kind", ["cuda", "mps", "xpu"])
def test_a_copy_to_a_device_blocks_except_on_cuda(kind, monkeypatch):
    graph = prepare(graphs.path(2), 2)
    monkeypatch.setattr(torch.Tensor, "to", lambda _, device, non_blocking=False: non_blocking)
    assert _waits.send(np.ones(3), torch.device(kind)) == (kind == "cuda")
    assert graph.to(kind, non_blocking=True).edge_index == (kind == "cuda")


@pytest.mark.parametrize("size", [(2, 9), (10, 7), (5, 4, 13)])
def test_thumbnails_are_adaptive_averages(size):
    images = torch.rand(2, 1, *size)
    pool = getattr(torch.nn.functional, f"adaptive_avg_pool{len(size)}d")
    assert_close(_shrink(images), pool(images, 4))


class TF32(TorchFunctionMode):
    """Round the factors of float32 products to 10 bits."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        products = (torch.Tensor.matmul, torch.Tensor.__matmul__, torch.baddbmm)
        if function in products and args[0].dtype == torch.float32:
            factors = ((t.view(torch.int32) + 4096 & -8192).view(t.dtype) for t in args[-2:])
            args = (*args[:-2], *factors)
        return function(*args, **(kwargs or {}))


def test_the_consistent_fit_is_the_same_under_tf32():
    pos = torch.nn.functional.normalize(torch.randn(500, 3))
    edges, w = nn.KNNAffinity(12)(pos)
    q, layer = nn.PlainDiffusivity(0.5)((9 * pos[:, 0]).sin(), edges), nn.ConsistentDiffusivity(2)
    expected = layer(pos.double(), edges, w, q).float()
    with TF32():
        assert (layer(pos, edges, w, q) - expected).abs().mean() > 1e-4  # The rounding matters.
        torch.set_float32_matmul_precision("high")
        try:
            fit = layer.fit(pos, edges, w, q)
        finally:
            torch.set_float32_matmul_precision("highest")
    assert_close(fit.diffusivity, expected)
    assert {part.dtype for part in fit} == {torch.float32}


def test_the_mean_width_of_many_points():
    """Each point has one neighbour, as far away as all others have, so each weight is 1 / e."""
    n = 1_000_000
    x = torch.tensor([[0.0], [5.57]]).repeat(n // 2, 1)
    weight = nn.KNNAffinity(1, sigma="mean")(x, neighbors=(torch.arange(n) ^ 1)[:, None])[1]
    assert_close(weight, torch.full((n,), -1.0).exp())


def test_the_colour_encoder_averages_many_pixels():
    encoder, means = ColorEncoder(1), torch.zeros(1, 2, 1)
    torch.nn.init.normal_(encoder.correction.weight)
    few, many = (
        encoder(torch.full((n, 1), 0.7), torch.ones(n), torch.zeros(n).long(), means)
        for n in (1, 1_000_000)
    )
    assert_close(many, few)


@cases(lambda case: "edge_index" in case.inputs and case.differentiable)
@pytest.mark.parametrize("prepared_there", [False, True])
def test_a_graph_trains_after_inference(case, prepared_there):
    inputs, module = sample(), case.make(fuse=True)
    with torch.inference_mode(prepared_there):
        graph = prepare(inputs["edge_index"].clone(), 12).to(inputs["x"].device)
    with torch.inference_mode():
        call(case, module, inputs | {"edge_index": graph})
    variables = list(leaves(case, inputs).values())
    outs = [call(case, module, inputs | change) for change in ({"edge_index": graph}, {})]
    assert_close(*(torch.autograd.grad(out.square().sum(), variables) for out in outs))


def test_a_graph_moves_with_its_data(device):
    data = Data(x=torch.rand(3, 2), graph=prepare(graphs.path(3), 3))
    assert data.clone().cpu().graph.edge_index.is_cpu
    moved = data.clone().to("meta", non_blocking=True)
    assert moved.graph.edge_index.is_meta
    assert data.graph.edge_index.device.type == device.type


def test_priors_as_tensors_of_any_dtype():
    y, label = torch.tensor([0, -1, -1, -1, -1, 1]), models.ContextLabelPropagation()
    priors = [[1, 2], torch.tensor([1, 2]), torch.tensor([1, 2]).half()]
    first, *others = (label(y, graphs.path(6), class_prior=prior) for prior in priors)
    assert_close(others, [first, first])


@pytest.mark.slow
def test_an_install_with_nowhere_to_write_runs_uncached_and_without_warnings(tmp_path):
    """Files stand where the folders would go, which stops the superuser too."""
    package = tmp_path / "pyg_ctxdiff"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(pyg_ctxdiff.__file__).parent, package, ignore=ignore)
    for blocked in (package / "kernels" / "cpu" / "__pycache__", tmp_path / "home"):
        blocked.touch()
    environment = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "home"))
    environment.pop("NUMBA_CACHE_DIR", None)
    code = """
import torch
from pyg_ctxdiff import nn
print(nn.__file__, nn.AnisotropicLaplacian()(torch.tensor([1., 4]), torch.tensor([[0], [1]])))
"""
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == f"{package / 'nn' / '__init__.py'} tensor([0., 3.])"
    assert "Warning" not in done.stderr
