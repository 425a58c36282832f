"""Every use of another library's private names. `tests/test_foreign.py` has a test for each."""

import ctypes
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Batch
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.to_hetero_transformer import ToHeteroTransformer

# Numba's option for a kernel that allocates nothing, and so need not count references.
WITHOUT_NUMBA_RUNTIME: dict[str, Any] = {"_nrt": False}
# Its options that leave out a kernel's entry point for C, and that for Python too.
WITHOUT_C_ENTRY: dict[str, Any] = {"no_cfunc_wrapper": True}
WITHOUT_PYTHON_ENTRY: dict[str, Any] = {"no_cpython_wrapper": True}


def is_transformed() -> bool:
    """Whether a `torch.func` transform or forward-mode differentiation is running."""
    forward_mode = torch.autograd.forward_ad._current_level >= 0
    return forward_mode or torch._C._are_functorch_transforms_active()


def is_exported() -> bool:
    """Whether `torch.export` or ONNX's exporter is running. Their results get no custom op.

    In torch 2.8, the public `is_exporting()` is also true under `torch.compile`.
    """
    return torch.compiler._is_exporting_flag


def is_batched(grad: Tensor) -> bool:
    """Whether a backward pass carries several gradients at once, as with `is_grads_batched`."""
    return torch._C._functorch.is_legacy_batchedtensor(grad)


def has_forward_hooks(module: Module) -> bool:
    return len(module._forward_pre_hooks) + len(module._forward_hooks) > 0


def has_hooks(module: Module) -> bool:
    """Forward or backward."""
    return has_forward_hooks(module) or bool(module._backward_hooks or module._backward_pre_hooks)


def hand_over_attention(layer: MessagePassing, alpha: Tensor) -> None:
    """Leave it where the `forward` of a `TransformerConv` looks for it."""
    layer._alpha = alpha


def has_message_hooks(layer: MessagePassing) -> bool:
    """Whether a hook wants to see the steps of `propagate` or `edge_updater`."""
    hooks = (
        layer._propagate_forward_pre_hooks,
        layer._propagate_forward_hooks,
        layer._message_forward_pre_hooks,
        layer._message_forward_hooks,
        layer._aggregate_forward_pre_hooks,
        layer._aggregate_forward_hooks,
        layer._edge_update_forward_pre_hooks,
        layer._edge_update_forward_hooks,
    )
    return any(len(hook) for hook in hooks)


def edge_mask(layer: MessagePassing) -> Tensor:
    """The factor on each edge that an `Explainer` has set."""
    return layer._edge_mask.sigmoid() if layer._apply_sigmoid else layer._edge_mask


def split_like(batch: Batch, models: Mapping[str, str]) -> None:
    """Make `to_data_list` split each new attribute as its model: `"ptr"` or `"edge_index"`."""
    cuts = batch._slice_dict | {"ptr": batch.ptr.cpu()}
    batch._slice_dict = batch._slice_dict | {name: cuts[model] for name, model in models.items()}
    batch._inc_dict = batch._inc_dict | dict.fromkeys(models)


def how_it_loads() -> tuple[bool, bool]:
    """Whether the `state_dict` that is being loaded lists its modules, and whether that is strict.

    A plain dictionary has lost that list. torch tells a module neither of the two.
    """
    call = _arguments_of(Module.load_state_dict)
    return hasattr(call.get("state_dict"), "_metadata"), call.get("strict", True)


def is_copied_by_to_hetero(module: Module) -> bool:
    """Whether `to_hetero` is making a copy of the module for each relation."""
    return _arguments_of(ToHeteroTransformer.init_submodule).get("module") is module


def _arguments_of(function: Callable[..., Any]) -> Mapping[str, Any]:
    """Those of its innermost running call, or none."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not function.__code__:
        frame = frame.f_back
    return frame.f_locals if frame else {}


def openmp_team() -> Callable[[Callable[[], None], int], None] | None:
    """A way to call a function on so many of torch's own OpenMP threads, if those are GNU's."""
    fork = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if fork is None:
        return None
    callback = ctypes.CFUNCTYPE(None, ctypes.py_object)
    fork.argtypes, fork.restype = (callback, ctypes.py_object, ctypes.c_uint, ctypes.c_uint), None
    call = callback(lambda function: function())
    return lambda function, num_threads: fork(call, function, num_threads, 0)
