"""Running a loop so that its backward pass needs a fixed amount of memory.

This is Griewank's binomial checkpointing: with s stored states and each step repeated up to r
times, it reverses C(s + r, s) steps.
"""

from collections.abc import Callable
from itertools import count
from math import comb

from torch import Tensor
from torch.utils.checkpoint import checkpoint

State = tuple[Tensor, Tensor]

_SLOTS = 8  # One repeat reverses 9 steps, two 45, three 165, and five 1,287.


def checkpointed_loop(step: Callable[..., State], num_steps: int, *state: Tensor) -> State:
    """Apply `state = step(index, *state)` for each index below `num_steps`, at least once."""

    def run(start: int, stop: int, slots: int, *state: Tensor) -> State:
        while stop - start > 1:
            repeats = next(r for r in count() if comb(slots + r, slots) >= stop - start)
            middle = start + comb(slots + repeats - 1, slots)
            # By the time that this part is reversed, the later parts have given their slots back.
            state = checkpoint(run, start, middle, slots, *state, use_reentrant=False)
            start, slots = middle, slots - 1
        return step(start, *state)

    return run(0, num_steps, _SLOTS, *state)
