"""Moving rows between ranks, and failing together."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


class Route:
    """A way to send each row to a rank, and to get an answer back for each.

    Rows arrive by sender, and from each sender in their order.
    """

    def __init__(self, ranks: Tensor) -> None:
        self._order = ranks.argsort(stable=True)
        sent = ranks.bincount(minlength=dist.get_world_size())
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent)
        self._sent, self._received = sent.tolist(), received.tolist()

    def send(self, rows: Tensor) -> Tensor:
        return _exchange(rows.index_select(0, self._order), self._sent, self._received)

    def answer(self, rows: Tensor) -> Tensor:
        answers = _exchange(rows.contiguous(), self._received, self._sent)
        return torch.empty_like(answers).index_copy_(0, self._order, answers)

    def senders(self) -> Tensor:
        """The rank that each row arrives from."""
        return torch.repeat_interleave(self._order.new_tensor(self._received))


class Numbering:
    """The numbers of this rank's rows among those of all ranks."""

    def __init__(self, rows: Tensor) -> None:
        sizes = gather(len(rows))
        self.first, self.total = sum(sizes[: dist.get_rank()]), sum(sizes)
        self._ends = torch.tensor(sizes, device=rows.device).cumsum(0)

    def look_up(self, values: Tensor, nodes: Tensor) -> Tensor:
        """Fetch the `values` of any `nodes` from the ranks that hold their rows."""
        nodes, slot = nodes.unique(return_inverse=True)
        route = Route(torch.bucketize(nodes, self._ends, right=True))
        return route.answer(values[route.send(nodes) - self.first])[slot]


def total(values: Tensor) -> Tensor:
    """Sum over the ranks, in place."""
    dist.all_reduce(values)
    return values


def largest(values: Tensor) -> Tensor:
    """The maximum over the ranks, in place."""
    dist.all_reduce(values, dist.ReduceOp.MAX)
    return values


def gather(value: Any) -> list[Any]:
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def concatenate(rows: Tensor) -> tuple[Tensor, list[int]]:
    """All ranks' rows, and how many are from each."""
    sizes = gather(len(rows))
    out = rows.new_empty(sum(sizes), *rows.shape[1:])
    for rank, part in enumerate(out.split(sizes)):
        dist.broadcast(part.copy_(rows) if rank == dist.get_rank() else part, rank)
    return out, sizes


@contextmanager
def checked_together() -> Iterator[dict[str, Any]]:
    """Raise any rank's complaint about its input on all ranks, which would otherwise wait for it.

    What the block puts into the dictionary must be the same on all ranks.
    """
    if not dist.is_initialized():
        raise RuntimeError("call torch.distributed.init_process_group() first, under torchrun")
    settings: dict[str, Any] = {}
    failure = None
    try:
        yield settings
    except (TypeError, ValueError) as error:
        failure = error
    reports = gather((failure, settings))
    for rank, (complaint, _) in enumerate(reports):
        if complaint is not None:
            raise type(complaint)(f"On rank {rank}: {complaint}") from failure
    for name in settings:
        values = [theirs[name] for _, theirs in reports]
        if any(value != values[0] for value in values):
            raise ValueError(f"{name} must be the same on all ranks (got {values})")


def _exchange(rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
    out = rows.new_empty(sum(received), *rows.shape[1:])
    dist.all_to_all_single(out, rows, received, sent)
    return out
