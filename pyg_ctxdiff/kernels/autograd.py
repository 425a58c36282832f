"""Making a function of a `CSR` a custom op, which can be differentiated and traced."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_ctxdiff.kernels.csr import CSR, SCHEMA

_FIELDS = len(CSR._fields)


def graph_op(fake: Callable[..., Tensor], tags: Sequence[torch.Tag] = ()) -> Callable[..., Any]:
    """Turn `function(*tensors, csr)` into `op(*tensors, *csr)`, whose shape `fake` gives.

    The result is detached, since autograd bars changing a custom op's view in place.
    """

    def define(function: Callable[..., Tensor]) -> Any:
        names = list(inspect.signature(function).parameters)[:-1]
        op = torch.library.custom_op(
            f"pyg_ctxdiff::{function.__name__}",
            lambda *inputs: function(*inputs[:-_FIELDS], CSR(*inputs[-_FIELDS:])).detach(),
            mutates_args=(),
            schema=f"({''.join(f'Tensor {name}, ' for name in names)}{SCHEMA}) -> Tensor",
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
        ctx.save_for_backward(*[output][:with_output], *inputs[:-_FIELDS], *fields)

    def register(rule: Callable[..., tuple]) -> None:
        def backward(ctx: Any, grad: Tensor) -> tuple:
            saved = ctx.saved_tensors
            csr = CSR(*saved[-_FIELDS:])._replace(transposed=ctx.transposed)
            return *rule(ctx.needs_input_grad, grad, *saved[:-_FIELDS], csr), *[None] * _FIELDS

        op.register_autograd(backward, setup_context=save)

    return register


def like_first(first: Tensor, *_: Any) -> Tensor:
    """The fake kernel of an op whose result has the shape of its first input."""
    return first.new_empty(first.shape)


def one_per_edge(first: Tensor, *rest: Any) -> Tensor:
    """The fake kernel of an op that gives a number per edge."""
    return first.new_empty(CSR(*rest[-_FIELDS:]).col.size(1))


def one_per_node(first: Tensor, *rest: Any) -> Tensor:
    """The fake kernel of an op that gives a number per node."""
    return first.new_empty(CSR(*rest[-_FIELDS:]).ptr.size(1) - 1)
