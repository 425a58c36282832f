"""Operators, launches and waits of public calls on a device's code path, counted on the CPU.

The inputs are small, since the counts hardly depend on their size. Each call is counted the second
time, with its backward pass. For Triton's kernels, set TRITON_INTERPRET=1 and pass --triton.
"""

import argparse
from functools import partial

import torch
from device_checks.samples import blobs, few_labels
from device_checks.tally import Tally
from torch.nn import Identity
from torch_geometric.nn import APPNP, TransformerConv

from pyg_ctxdiff import models, nn
from pyg_ctxdiff.graph import fps, grid_graph, knn_graph, prepare, radius_graph
from pyg_ctxdiff.kernels import dispatch


def calls(triton=False):
    """Functions without arguments, by name. Layers get a prepared graph, and the peers edges.

    Triton's interpreter is slow, so it gets smaller inputs where its counts do not depend on size.
    """
    torch.manual_seed(0)
    num_nodes = 500
    features, y = blobs(num_nodes, 32, num_classes=4)
    edges, w = nn.KNNAffinity(10)(features)
    graph, x = prepare(edges, num_nodes), (0.1 * torch.randn(num_nodes, 16)).requires_grad_()
    pos = torch.randn(num_nodes, 8)
    mesh, affinity = nn.KNNAffinity(10)(pos)
    q = nn.PlainDiffusivity(0.5)(pos[:, 0].sin(), mesh).requires_grad_()
    size = 32 if triton else 1024
    clouds = torch.rand(4 * size, 3), torch.arange(4).repeat_interleave(size)
    image = 0.5 * torch.randn(4, 1, 64, 64)
    image[..., 16:40, 20:50] += 1
    strokes, ends = torch.zeros(1, 64, 64).long(), torch.full((2000,), -1)
    strokes[0, 30, 25:45], strokes[0, 5], ends[0], ends[-1] = 2, 1, 0, 1
    path, small = grid_graph((1, len(ends))), prepare(grid_graph((5, 10)), 50)
    edge_labels = torch.rand(len(w), 2, requires_grad=True)
    propagate, y = models.ContextLabelPropagation(), few_labels(y, 2)

    def steps(diffusivity, **options):
        inputs = (x[:50], small, w[: small.num_edges]) if triton else (x, graph, w)
        return partial(nn.ContextDiffusion(diffusivity, num_steps=10, **options), *inputs)

    return {
        "10 isotropic steps": steps(None),
        "10 plain steps": steps("plain"),
        "10 plain steps, fixed sigma": steps("plain", sigma=1.0),
        "10 smooth steps, fixed sigma": steps("smooth", sigma=1.0),
        "OffsetAttention": partial(nn.OffsetAttention(16).eval(), x, graph),
        "Label propagation": partial(propagate, y, graph, edge_weight=w),
        "ConsistentDiffusivity": partial(
            nn.ConsistentDiffusivity(2), pos, prepare(mesh, num_nodes), affinity, q
        ),
        "PointCloudTransformer": partial(models.PointCloudTransformer(10).eval(), *clouds),
        "ChanVese": partial(models.ChanVese(), image),
        "ContextDiffusionConv": partial(nn.ContextDiffusionConv(16, 16), x, graph, w),
        "OffsetAttentionConv": partial(nn.OffsetAttentionConv(16, 16), x, graph),
        "AnisotropicLaplacian": partial(nn.AnisotropicLaplacian(), x, graph, w, w),
        "GraphGradient": partial(nn.GraphGradient(), x, graph, w),
        "GraphDivergence": partial(nn.GraphDivergence(), edge_labels, graph, w),
        "PlainDiffusivity": partial(nn.PlainDiffusivity(1.0), x, graph),
        "SmoothDiffusivity": partial(nn.SmoothDiffusivity(1.0), x, graph),
        "LocalMatchDiffusivity": partial(nn.LocalMatchDiffusivity(1.0), x[:50], small),
        "TMDLayer": partial(nn.TMDLayer(16), x, x, graph),
        "EdgeLabelUpdate": partial(nn.EdgeLabelUpdate(16), x, graph, edge_labels),
        "EdgeNormalizedConv": partial(nn.EdgeNormalizedConv(Identity()), x, graph, edge_labels),
        "LevelSetStep": partial(nn.LevelSetStep(), x[:, 0], x, grid_shape=(20, 25)),
        "PoissonPropagation": partial(nn.PoissonPropagation(), x, graph, w),
        "Label propagation with features": partial(propagate, y, graph, edge_weight=w, x=features),
        "Label propagation on a path": partial(propagate, ends, prepare(path, len(ends))),
        "ContextInterpolation": partial(
            models.ContextInterpolation(), y.where(y >= 0, torch.nan), graph
        ),
        "KNNAffinity": partial(nn.KNNAffinity(), features),
        "knn_graph": partial(knn_graph, clouds[0], 10, clouds[1]),
        "radius_graph": partial(radius_graph, clouds[0], 0.1, clouds[1]),
        "fps": partial(fps, *clouds, 0.1),
        "FewShotEGNN": partial(models.FewShotEGNN(16), x[:20], torch.arange(20) - 15),
        "DeepActiveContour": partial(models.DeepActiveContour(1), image[..., :32, :32]),
        "ScribbleSegmentation": partial(models.ScribbleSegmentation(), image[:1], strokes),
        "APPNP, 10 steps": partial(APPNP(10, 0.1), x, edges, w),
        "10 plain steps by message()": steps("plain", fuse=False),
        "TransformerConv": partial(TransformerConv(16, 16), x, edges),
    }


def count(call):
    def run():
        out = call()
        if getattr(out, "requires_grad", False):
            torch.autograd.grad(
                out, leaves, seed.expand_as(out), retain_graph=True, allow_unused=True
            )

    inputs = (*call.args, *getattr(call.func, "parameters", tuple)())
    leaves, seed = [t for t in inputs if getattr(t, "requires_grad", False)], torch.ones(())
    run()
    return Tally.of(run)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--triton", action="store_true", help="count Triton's back end")
    parser.add_argument("--only", default="", help="a part of a call's name; lists its operators")
    args = parser.parse_args()
    chosen = {name: call for name, call in calls(args.triton).items() if args.only in name}
    dispatch.CPU_KERNELS, dispatch.TRITON_DEVICE = False, "cpu" if args.triton else None
    for name, call in chosen.items():
        tally = count(call)
        print(f"{name:<32}", *(f"{n:6,} {kind}" for kind, n in tally.totals().items()), flush=True)
        if args.only:
            print(dict(tally.operators.most_common()), dict(+tally.waits), sep="\n")


if __name__ == "__main__":
    main()
