"""Compile every Triton kernel for the architectures given, as the layers would launch it.

This is a program of its own, since a process that runs Triton's interpreter cannot compile.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from pyg_ctxdiff import graph, kernels, models, nn, ops
from pyg_ctxdiff.kernels import dispatch


def compile_instead(kernel, *arguments, grid, warmup, **options):
    for architecture in map(int, sys.argv[1:]):
        target = GPUTarget("cuda", architecture, 32)
        backend = make_backend(target)
        bind = create_function_from_signature(kernel.signature, kernel.params, backend)
        _, signature, constants, hints = kernel._pack_args(
            backend, options, *bind(*arguments, **options)
        )
        source = ASTSource(kernel, signature, constants, hints)
        assert triton.compile(source, target, options).asm["cubin"]
        print(kernel.__name__, architecture)
    arguments[0].zero_()


if __name__ == "__main__":
    JITFunction.run, dispatch.TRITON_DEVICE = compile_instead, "cpu"
    edges = graph.grid_graph((3, 4))
    hub = torch.zeros(2, 300, dtype=torch.long)
    for dtype in (torch.float32, torch.float64):
        x = torch.rand(12, 10, dtype=dtype, requires_grad=True)
        for name in (None, "plain", "smooth"):
            nn.ContextDiffusion(name, num_steps=1, **({"sigma": 1.0} if name else {}))(
                x, edges
            ).sum().backward()
        nn.SmoothDiffusivity(1.0)(x, edges).sum().backward()
        kernels.common_neighbor_sum(
            *[x.new_ones(edges.size(1))] * 2, *graph.prepare(edges, 12)._csr
        )
        nn.OffsetAttention(10).attend(x, x, x, edges)[0].sum().backward()
        ops.neighbor_max(x, graph.prepare(edges, 12)).sum().backward()
        ops.edge_score(x, x, x[0], graph.prepare(edges, 12)).sum().backward()
        nn.AnisotropicLaplacian()(x, hub)
        nn.OffsetAttention(10).attend(x, x, x, hub)
        nn.PoissonPropagation(max_iter=2)(x.detach(), edges)
        nn.LevelSetStep()(x[:, 0], x, grid_shape=(3, 4)).sum().backward()
    graph.fps(x)
    for count, mask in ((2, None), (3, torch.rand(1, 8, 8) > 0.1)):
        models.ChanVese(num_steps=1, tol=0, num_regions=count)(torch.rand(1, 2, 8, 8), mask=mask)
    models.ChanVese(num_steps=1, tol=0)(torch.rand(1, 2, 8, 8), mask=mask)
