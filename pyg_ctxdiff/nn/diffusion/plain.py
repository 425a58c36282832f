from __future__ import annotations

from pyg_ctxdiff.nn.diffusion.diffusivity import Diffusivity


class PlainDiffusivity(Diffusivity):
    r"""Diffusivity from an edge's two ends alone:

    .. math:: q_{ij} = \exp(-\|f_i - f_j\|^2 / \sigma^2).

    It takes any graph, in O(E C) time and O(N C + E) memory.

    The formula is ours, after Kim et al. (ICCV 2015), https://arxiv.org/abs/1602.06439.

    Args:
        sigma: The difference in `f` at which an edge starts to close, `"auto"` or `"robust"`.
        relative: Count `sigma` in typical differences, as `Diffusivity` says.
        learn_sigma: Make `sigma` the start of a trained parameter.
        fuse: Use compiled kernels that save memory. With `False`, `edge_update` is called.

    Shapes:
        - **input:** `f` `[N, *]`, `edge_index` `[2, E]`
        - **output:** `[E]`

    Example:
        >>> import torch
        >>> PlainDiffusivity(1.0)(torch.tensor([0.0, 0.0, 1.0]), torch.tensor([[0, 1], [1, 2]]))
        tensor([1.0000, 0.3679])
    """
