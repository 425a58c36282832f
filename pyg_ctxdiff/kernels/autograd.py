"""What every op on a `CSR` needs in order to be differentiated and traced."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from pyg_ctxdiff.kernels.csr import CSR


def gradient_of(op: Any) -> Callable[[Callable[..., tuple[Tensor | None, ...]]], None]:
    """Register `rule(needed, grad, *inputs, csr)` as the backward pass of `op(*inputs, *csr)`.

    `needed[k]` says whether input k wants its gradient.
    """

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:-1])
        ctx.transposed = inputs[-1]

    def register(rule: Callable[..., tuple[Tensor | None, ...]]) -> None:
        def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
            *inputs, ptr, col, edge = ctx.saved_tensors
            csr = CSR(ptr, col, edge, ctx.transposed)
            return *rule(ctx.needs_input_grad, grad, *inputs, csr), None, None, None, None

        op.register_autograd(backward, setup_context=save)

    return register


def like_first(first: Tensor, *_: Any) -> Tensor:
    """The fake kernel of an op whose result has the shape of its first input."""
    return first.new_empty(first.shape)


def one_per_edge(first: Tensor, *rest: Any) -> Tensor:
    """The fake kernel of an op that gives a number per edge."""
    return first.new_empty(CSR(*rest[-4:]).col.size(1))


def one_per_node(first: Tensor, *rest: Any) -> Tensor:
    """The fake kernel of an op that gives a number per node."""
    return first.new_empty(CSR(*rest[-4:]).ptr.size(1) - 1)
