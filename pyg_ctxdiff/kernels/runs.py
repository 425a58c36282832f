"""Cutting long lists into runs, with no wait for the device."""

import torch
from torch import Tensor


def cut_into_runs(ptr: Tensor, total: int, longest: int, count: int) -> tuple[Tensor, Tensor]:
    """Where each of `count` runs starts `[..., count]`, and each list's first run `[..., N + 1]`.

    The lists start at `ptr` `[..., N + 1]`, and have `total` entries. They make no more than
    N + total // longest runs. The spare ones are empty, and come last.
    """
    first_run = torch.nn.functional.pad(((ptr.diff() + longest - 1) // longest).cumsum(-1), (1, 0))
    run = torch.arange(count, device=ptr.device).expand(*ptr.shape[:-1], -1).contiguous()
    owner = torch.searchsorted(first_run, run, right=True) - 1
    starts = ptr.gather(-1, owner) + (run - first_run.gather(-1, owner)) * longest
    return starts.clamp_(max=total).to(ptr.dtype), first_run.to(ptr.dtype)
