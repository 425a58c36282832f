"""Several clamped level-set steps on one float32 image, with no gradient.

These are the kernels of `LevelSetStep`, on buffers that all steps share. On an ordinary image,
allocating and dispatching for each step would take longer than the kernels do.
"""

import numpy as np
import torch
from torch import Tensor

from pyg_ctxdiff.kernels.cpu import regions, stencil
from pyg_ctxdiff.kernels.cpu.launch import as_array
from pyg_ctxdiff.kernels.scheme import Scheme


def clamped_steps(
    phi: Tensor, mu: Tensor, image: Tensor, lambdas: Tensor, scheme: Scheme, count: int
) -> Tensor:
    """Step φ `[*size]` so often, keeping it in [−1, 1]. `lambdas` are λ₁ and λ₂."""
    levels, lengths, pixels = as_array((phi[None], mu[None], image.flatten(1)))
    levels, weights = levels.copy(), as_array(lambdas.expand(len(image), 2))
    out, rate, force = (np.empty_like(levels) for _ in range(3))
    blocks = regions.split_into_blocks(np.array([phi.numel()]))
    constants = stencil.pack(scheme, phi)
    for _ in range(count):
        regions.fill_force(force.ravel(), levels.ravel(), pixels, weights, blocks, scheme.eps)
        stencil.fill_step(out, rate, levels, lengths, force, constants)
        levels, out = out.clip(np.float32(-1), np.float32(1), out), levels
    return torch.from_numpy(levels[0])
