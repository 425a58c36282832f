"""What an example does when torchrun starts it."""

import os
from contextlib import contextmanager

import torch
import torch.distributed as dist


def join_processes(device):
    """NCCL needs each process to choose its own card first."""
    if device not in ("cpu", "cuda"):
        raise ValueError(f"under torchrun the device must be cpu or cuda (got {device})")
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device == "cuda" else "gloo")


@contextmanager
def one_process_first():
    """Let one process a machine download and convert a data set, before the others read it."""
    first = os.environ.get("LOCAL_RANK") == "0"
    if dist.is_initialized() and not first:
        dist.barrier()
    yield
    if dist.is_initialized() and first:
        dist.barrier()
