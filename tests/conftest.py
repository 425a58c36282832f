import subprocess
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings

from pyg_ctxdiff.kernels import dispatch

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")
torch.backends.cudnn.allow_tf32 = False  # Its default would move stored outputs by about 1e-3.


@pytest.fixture(autouse=True)
def device(request):
    """Seed each test, and create its tensors on the device that `--device` names."""
    torch.manual_seed(0)
    device = torch.device(request.config.getoption("--device"))
    if device.type == "cpu":
        yield device
    else:
        with device:
            yield device


@pytest.fixture(params=["native", "portable"])
def backend(request, monkeypatch):
    """Run a test with the device's own kernels, and again with the plain-torch back end."""
    if request.param == "portable":
        monkeypatch.setattr(dispatch, "CPU_KERNELS", False)
    return request.param


@pytest.fixture
def threaded(monkeypatch):
    """Split even the smallest kernel over threads."""
    monkeypatch.setattr("pyg_ctxdiff.kernels.cpu.launch._WORK_PER_THREAD", 1)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def torchrun():
    """Run a script on so many local ranks, and return what they printed."""

    def run(ranks, *arguments):
        launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
        command = [*launcher, "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
        return subprocess.check_output([*command, *map(str, arguments)], text=True, timeout=300)

    return run
