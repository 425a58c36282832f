"""A device, and the routes that a call can take on it."""

import platform
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import torch
import torch_geometric

import pyg_ctxdiff
from pyg_ctxdiff.acceleration import base
from pyg_ctxdiff.kernels import dispatch

BACK_ENDS = ("torch", "Triton")
PACKAGES = ("torch", "triton", "torch_geometric", "numba", "pyg_ctxdiff")


class Unavailable(Exception):
    """The item cannot run here, for the reason given."""


@dataclass(frozen=True)
class Bench:
    device: torch.device
    data: Path | None = None

    def __post_init__(self):
        torch.empty(1, device=self.device)  # It fails at once if there is no such device.
        if self.is_cuda and self.device.index is not None:
            torch.cuda.set_device(self.device)

    @property
    def is_cuda(self):
        return self.device.type == "cuda"

    @property
    def is_rehearsal(self):
        return self.device.type == "cpu"

    def describe(self):
        about = {"device": str(self.device), "name": platform.machine()}
        if self.is_cuda:
            card = torch.cuda.get_device_properties(self.device)
            about |= {
                "name": card.name,
                "capability": f"{card.major}.{card.minor}",
                "gigabytes": round(card.total_memory / 1e9),
                "cuda": torch.version.cuda,
            }
        versions = {p: str(import_module(p).__version__) for p in PACKAGES if find_spec(p)}
        return about | {
            "python": platform.python_version(),
            **versions,
            "torch_scatter": torch_geometric.typing.WITH_TORCH_SCATTER,
            "checkout": str(Path(pyg_ctxdiff.__file__).resolve().parents[1]),
        }

    def use(self, route):
        """Send the calls that follow to Triton's kernels, or for any other route to torch's."""
        if route == "Triton" and not find_spec("triton"):
            raise Unavailable("Triton is not installed")
        if route == "Triton" and not (self.is_cuda or self.is_rehearsal):
            raise Unavailable(f"Triton does not run on {self.device.type}")
        dispatch.CPU_KERNELS, base.DEVICES, base.LEAST_WORK = False, {self.device.type}, 1
        dispatch.TRITON_DEVICE = self.device.type if route == "Triton" else None

    def size(self, route, card, cpu, interpreter):
        """Choose among three sizes. Triton's interpreter can take only a tiny one."""
        if not self.is_rehearsal:
            return card
        return interpreter if route == "Triton" else cpu

    def wait(self):
        torch.get_device_module(self.device).synchronize()


def use_reference():
    """Send the calls that follow to the CPU's own kernels, which no device's route shares."""
    dispatch.CPU_KERNELS, dispatch.TRITON_DEVICE = True, None


def switch_off_tf32():
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
