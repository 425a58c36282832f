"""Making a function of a `CSR` a custom op, which can be differentiated and traced."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_ctxdiff.kernels.csr import CSR, SCHEMA

_FIELDS = len(CSR._fields)


def graph_op(fake: Callable[..., Tensor], tags: Sequence[torch.Tag] = ()) -> Callable[..., Any]:
    """Turn `function(*tensors, *floats, csr)` into an op on `*csr`, whose shape `fake` gives.

    The result is detached, since autograd bars changing a custom op's view in place.
    """

    def define(function: Callable[..., Tensor]) -> Any:
        parameters = list(inspect.signature(function).parameters.values())[:-1]
        own = "".join(f"{p.annotation.__name__} {p.name}, " for p in parameters)
        op = torch.library.custom_op(
            f"pyg_ctxdiff::{function.__name__}",
            lambda *inputs: function(*inputs[:-_FIELDS], CSR(*inputs[-_FIELDS:])).detach(),
            mutates_args=(),
            schema=f"({own}{SCHEMA}) -> Tensor",
            tags=tags,
        )
        op.register_fake(fake)
        return op

    return define


def gradient_of(op: Any, with_output: bool = False) -> Callable[[Callable[..., tuple]], None]:
    """Register `rule(needed, grad, [output], *inputs, csr)` as the backward pass of a graph op.

    `needed[k]` says whether input k wants its gradient.
    """

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        csr = CSR(*inputs[-_FIELDS:])
        ctx.transposed, fields = csr.transposed, csr._replace(transposed=None)  # type: ignore[arg-type]
        tensors = [value for value in inputs[:-_FIELDS] if isinstance(value, Tensor)]
        ctx.floats = inputs[len(tensors) : -_FIELDS]
        ctx.save_for_backward(*[output][:with_output], *tensors, *fields)

    def register(rule: Callable[..., tuple]) -> None:
        def backward(ctx: Any, grad: Tensor) -> tuple:
            saved = ctx.saved_tensors
            csr = CSR(*saved[-_FIELDS:])._replace(transposed=ctx.transposed)
            found = rule(ctx.needs_input_grad, grad, *saved[:-_FIELDS], *ctx.floats, csr)
            return *found, *[None] * (len(ctx.floats) + _FIELDS)

        op.register_autograd(backward, setup_context=save)

    return register


def like_first(first: Tensor, *_: Any) -> Tensor:
    """The fake kernel of an op whose result has the shape of its first input."""
    return first.new_empty(first.shape)


def one_per_edge(first: Tensor, *rest: Any) -> Tensor:
    """The fake kernel of an op that gives a number per edge and head."""
    return first.new_empty(CSR(*rest[-_FIELDS:]).col.size(1), *first.shape[1:-1])


def one_per_node(first: Tensor, *rest: Any) -> Tensor:
    """The fake kernel of an op that gives a number per node and head."""
    return first.new_empty(CSR(*rest[-_FIELDS:]).ptr.size(1) - 1, *first.shape[1:])
