import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

from pyg_ctxdiff import kernels, nn
from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.kernels import dispatch, portable
from pyg_ctxdiff.kernels.cpu import launch
from tests import graphs, reference
from tests.memory import peak_bytes


@pytest.mark.parametrize("diffusivity", ["plain", "smooth"])
@pytest.mark.slow
def test_peak_memory_of_the_torch_back_end(diffusivity, device, monkeypatch):
    monkeypatch.setattr(dispatch, "CPU_KERNELS", False)
    monkeypatch.setattr(portable.edges, "CHUNK", 1 << 18)
    edges, weight = graphs.random_graph(1000, 25_000)
    f, weight = torch.randn(1000, 512).requires_grad_(), weight.float().requires_grad_()
    edges_times_channels = 4 * edges.size(1) * 512

    def peak(fuse):
        layer = nn.ContextDiffusion(diffusivity, num_steps=1, sigma=30.0, fuse=fuse)
        return peak_bytes(lambda: layer(f, edges, weight).sum().backward(), device)

    assert peak(fuse=True) < edges_times_channels / 3
    assert peak(fuse=False) > edges_times_channels  # The measurement does see such a tensor.


def test_the_torch_back_end_uses_torch_scatter(monkeypatch):
    torch_scatter, calls = pytest.importorskip("torch_scatter"), []
    segment_csr = torch_scatter.segment_csr
    monkeypatch.setattr(portable.edges, "CHUNK", 100)
    monkeypatch.setattr(dispatch, "CPU_KERNELS", False)
    monkeypatch.setattr(torch_scatter, "segment_csr", lambda *a: calls.append(a) or segment_csr(*a))
    (edges, weight), f = graphs.random_graph(20, 60), torch.randn(20, 3, dtype=torch.float64)
    assert_close(nn.AnisotropicLaplacian()(f, edges, weight), reference.laplacian(f, edges, weight))
    assert {call[0].dim() for call in calls} == {1, 2}  # The degrees and the fluxes.


@pytest.mark.slow
def test_triton_is_opt_in():
    code = "from pyg_ctxdiff.kernels import dispatch; print(dispatch.TRITON_DEVICE)"
    environment = os.environ | {"PYG_CTXDIFF_TRITON": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"cuda\n"
    assert dispatch.TRITON_DEVICE is None or "PYG_CTXDIFF_TRITON" in os.environ


def test_the_cpu_runs_numba():
    assert dispatch.backend(torch.empty(0, device="cpu")).__name__ == "pyg_ctxdiff.kernels.cpu"


@pytest.mark.parametrize("openmp", [True, False])
def test_threads_change_nothing(openmp, monkeypatch):
    if not openmp:
        monkeypatch.setattr("pyg_ctxdiff.kernels.cpu.threads._fork_team", None)
    x, csr = torch.randn(5000, 40), prepare(torch.randint(5000, (2, 200_000)), 5000)._csr
    w, threads = torch.rand(200_000), torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        expected = kernels.neighbor_sum(x, w, *csr)
        torch.set_num_threads(3)
        with ThreadPoolExecutor(3) as callers:
            results = list(callers.map(lambda _: kernels.neighbor_sum(x, w, *csr), range(6)))
    finally:
        torch.set_num_threads(threads)
    assert all(torch.equal(result, expected) for result in results)


@pytest.mark.usefixtures("threaded")
def test_each_range_runs_once_without_the_gil(monkeypatch):
    def racy_range(start, stop, step):
        """Without the GIL, another thread can run between an iterator's read and its write."""
        upcoming = [start]

        def advance():
            value = upcoming[0]
            time.sleep(0.01)
            upcoming[0] = value + step
            return value if value < stop else None

        return iter(advance, None)

    monkeypatch.setattr(launch, "range", racy_range, raising=False)
    rows = []
    launch.launch(lambda start, stop: rows.extend(range(start, stop)), 64, 1000)
    assert sorted(rows) == list(range(64))


def test_importing_loads_no_kernels_and_no_extra():
    heavy = "{'pyg_ctxdiff.kernels.cpu', 'sklearn', 'matplotlib', 'faiss'}"
    code = f"import sys, pyg_ctxdiff; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_the_visiting_order_changes_nothing(monkeypatch):
    x, csr = torch.randn(300, 64), prepare(torch.randint(300, (2, 400)), 300)._csr
    w = torch.rand(400)
    expected = kernels.neighbor_sum(x, w, *csr), kernels.edge_dot(x, x, *csr)
    monkeypatch.setattr("pyg_ctxdiff.kernels.cpu.order._CACHE_BYTES", 0)
    found = kernels.neighbor_sum(x, w, *csr), kernels.edge_dot(x, x, *csr)
    assert_close(found, expected, rtol=0, atol=0)
