"""A whole step of diffusion as one op. Only Triton's back end has it, and it has no gradient."""

from torch import Tensor
from torch.library import custom_op

from pyg_ctxdiff.kernels.autograd import like_first
from pyg_ctxdiff.kernels.csr import CSR
from pyg_ctxdiff.kernels.dispatch import backend, on_triton

MAX_CHANNELS = 1024  # The kernel holds whole rows.


def is_offered(x: Tensor) -> bool:
    """It imports no back end, and so `torch.compile` can ask."""
    return on_triton(x)


@custom_op("pyg_ctxdiff::plain_step", mutates_args=())
def plain_step(
    x: Tensor,
    w: Tensor,
    rate: Tensor,
    scale: Tensor,
    ptr: Tensor,
    col: Tensor,
    edge: Tensor,
    t: bool,
) -> Tensor:
    """out_i = x_i − rate_i Σ_j w_e exp(scale ‖x_i − x_j‖²) (x_i − x_j)."""
    kernel = backend(x).EXTRAS.plain_step
    assert kernel is not None
    return kernel(x, w, rate, scale, CSR(ptr, col, edge, t).rows())


plain_step.register_fake(like_first)
