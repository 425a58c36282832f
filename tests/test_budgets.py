"""Launches and waits on a device's code path, as examples/benchmarks/launches.py counts them."""

import importlib
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from pyg_ctxdiff import _devices, models, nn
from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.kernels import dispatch
from tests import graphs

# name: launches, waits, and launches with Triton
BUDGETS = {
    "10 isotropic steps": (100, 1, 30),
    "10 plain steps": (1400, 1, None),
    "10 plain steps, fixed sigma": (300, 1, 40),
    "10 smooth steps, fixed sigma": (600, 1, 80),
    "OffsetAttention": (65, 1, 40),
    "Label propagation": (4400, 23, 2800),
    "ConsistentDiffusivity": (3400, 17, None),
    "PointCloudTransformer": (3000, 6, 600),
    "ChanVese": (1100, 8, 450),
    "ContextDiffusionConv": (150, 1, None),
    "OffsetAttentionConv": (100, 1, None),
    "AnisotropicLaplacian": (25, 1, None),
    "GraphGradient": (25, 1, None),
    "GraphDivergence": (30, 1, None),
    "PlainDiffusivity": (30, 1, None),
    "SmoothDiffusivity": (80, 1, None),
    "LocalMatchDiffusivity": (250, 10, None),
    "TMDLayer": (225, 1, None),
    "EdgeLabelUpdate": (160, 1, None),
    "EdgeNormalizedConv": (75, 1, None),
    "LevelSetStep": (275, 5, None),
    "PoissonPropagation": (2000, 9, None),
    "Label propagation with features": (7200, 74, None),
    "Label propagation on a path": (5700, 70, None),
    "ContextInterpolation": (2500, 40, None),
    "KNNAffinity": (130, 6, None),
    "knn_graph": (30, 1, None),
    "radius_graph": (30, 2, None),
    "fps": (350, 1, None),
    "FewShotEGNN": (950, 16, None),
    "DeepActiveContour": (1600, 13, None),
    "ScribbleSegmentation": (5500, 90, None),
}


@pytest.fixture(scope="module")
def launches():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[1] / "examples" / "benchmarks")
        return importlib.import_module("launches")


@pytest.fixture(scope="module")
def calls(launches):
    return launches.calls()


@pytest.fixture(autouse=True)
def device_code_path(calls, monkeypatch):
    monkeypatch.setattr(dispatch, "CPU_KERNELS", False)


@pytest.mark.parametrize("name", BUDGETS)
def test_with_torchs_operators(name, launches, calls, device):
    if device.type != "cpu":
        pytest.skip("the device is simulated on the CPU")
    tally = launches.count(calls[name])
    assert 0 < tally.launches.total() <= BUDGETS[name][0], tally.launches
    assert 0 < tally.waits.total() <= BUDGETS[name][1], +tally.waits


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="beside a GPU, Triton has no interpreter")
@pytest.mark.parametrize("name", [name for name in BUDGETS if BUDGETS[name][2]])
def test_with_triton(name, launches, monkeypatch):
    pytest.importorskip("triton", minversion="3.6")
    call = launches.calls(triton=True)[name]
    monkeypatch.setattr(dispatch, "TRITON_DEVICE", "cpu")
    tally = launches.count(call)
    assert 0 < tally.launches["run"] < tally.launches.total() <= BUDGETS[name][2], tally.launches
    assert tally.waits.total() <= BUDGETS[name][1], +tally.waits


def test_every_layer_and_model_has_a_budget(calls):
    public = [getattr(package, name) for package in (nn, models) for name in package.__all__]
    layers = {
        item for item in public if isinstance(item, type) and issubclass(item, torch.nn.Module)
    }
    counted = {type(calls[name].func) for name in BUDGETS}
    assert layers - counted == {nn.Diffusivity, nn.FusedMessagePassing}


def test_the_tally_sees_what_it_should(launches):
    if torch.get_default_device().type != "cpu":
        pytest.skip("the device is simulated on the CPU")
    x = torch.rand(4)
    tally = launches.Tally.of(lambda: ((x + 1).view(2, 2).sum().item(), x[x > 0], x.tolist()))
    assert tally.totals() == {"operators": 6, "launches": 5, "waits": 3}


@pytest.mark.parametrize("name", [None, "plain", "smooth"])
@pytest.mark.parametrize("learned", [False, True])
def test_steps_on_a_prepared_graph_can_be_captured(name, learned, launches, device, monkeypatch):
    """On CUDA they are. Elsewhere they must do without the waits that a capture forbids."""
    (edges, w), x = graphs.random_graph(20, 60), torch.rand(20, 3).requires_grad_()
    options = {"sigma": 1.0} if name and not learned else {}
    layer = nn.ContextDiffusion(name, num_steps=3, learn_step_size=learned, **options)
    step, results = (
        partial(layer, x, prepare(edges, 20), w.float(), batch=torch.zeros(20).long()),
        [],
    )

    def run():
        results.append(torch.autograd.grad(step().square().sum(), x))

    if device.type == "cuda":
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda.synchronize()
            run()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            run()
        graph.replay()
    else:
        run()
        monkeypatch.setattr(_devices, "is_capturing", lambda device: True)
        assert launches.Tally.of(run).waits.total() == 0
        with pytest.raises(ValueError, match="CUDA graph"):
            layer(x, edges)
    assert_close(*results)
