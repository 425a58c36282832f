"""Counting what a call would launch on a device, and how often the host would wait for it."""

from collections import Counter
from contextlib import ExitStack
from importlib.util import find_spec
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# The host must see a value, or learn a size that depends on values.
WAITING = {
    *("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount"),
    *("_unique2", "unique_dim", "unique_consecutive", "_linalg_eigh", "_linalg_check_errors"),
}
COPIES = ("tolist", "numpy", "new_tensor")  # Methods that no operator stands for on the CPU.
IDLE = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view", "squeeze_"}


class Tally(TorchDispatchMode):
    """Counts by name, also within custom ops. A Triton kernel counts as one launch.

    Attributes:
        operators: All of torch's operators, and the kernels.
        launches: Those that do work, unlike a view or an allocation.
        waits: Reads of a value, and blocking copies between the host and the device.
    """

    def __init__(self):
        super().__init__()
        self.operators, self.launches, self.waits = Counter(), Counter(), Counter()

    @classmethod
    def of(cls, call):
        tally = cls()
        with ExitStack() as stack:
            for owner, name in [*((torch.Tensor, n) for n in COPIES), (torch, "from_numpy")]:
                stack.enter_context(tally._watch(owner, name, tally.waits))
            if find_spec("triton"):
                from triton.runtime import interpreter, jit

                for kernel in (jit.JITFunction, interpreter.InterpretedFunction):
                    stack.enter_context(
                        tally._watch(kernel, "run", tally.operators, tally.launches)
                    )
            with tally:
                call()
        return tally

    def totals(self):
        return {name: getattr(self, name).total() for name in ("operators", "launches", "waits")}

    def _watch(self, owner, name, *counters):
        """Count a function as one, whatever it calls."""
        original = getattr(owner, name)

        def counted(*args, **kwargs):
            for counter in counters:
                counter[name] += 1
            with torch._C._DisableTorchDispatch():
                return original(*args, **kwargs)

        return patch.object(owner, name, counted)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name, kwargs = op.overloadpacket.__name__, kwargs or {}
        with self:
            if op.namespace == "pyg_ctxdiff":
                key = getattr(torch.DispatchKey, args[0].device.type.upper())
                return op.redispatch(torch.DispatchKeySet(key), *args, **kwargs)
            if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        self.operators[name] += 1
        self.launches[name] += not (op.is_view or name in IDLE)
        self.waits[name] += name in WAITING or _size_is_unknown(name, args, kwargs)
        return op(*args, **kwargs)


def _size_is_unknown(name, args, kwargs):
    if name in ("index", "index_put", "index_put_"):
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return name == "repeat_interleave" and kwargs.get("output_size") is None
