"""A whole step of diffusion as one op. Only Triton's back end has it, and it has no gradient."""

from torch import Tensor
from torch.library import custom_op

from pyg_ctxdiff.kernels.autograd import like_first
from pyg_ctxdiff.kernels.csr import CSR
from pyg_ctxdiff.kernels.dispatch import backend

MAX_CHANNELS = 1024  # The kernel holds whole rows.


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
    return backend(x).plain_step(x, w, rate, scale, CSR(ptr, col, edge, t).rows())


plain_step.register_fake(like_first)
