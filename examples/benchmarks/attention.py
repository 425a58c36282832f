"""Time attention on radius graphs against dense attention, and radius_graph against SciPy."""

import argparse
import math
from functools import partial

import common
import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.spatial import KDTree
from torch.nn.functional import normalize, scaled_dot_product_attention

from pyg_ctxdiff.graph import prepare, radius_graph
from pyg_ctxdiff.nn import OffsetAttention


def spheres(num_clouds, size):
    """Clouds on the unit sphere, in which each point has about 32 neighbours."""
    pos, batch = (
        normalize(torch.randn(num_clouds * size, 3)),
        torch.arange(num_clouds * size) // size,
    )
    return radius_graph(pos, math.sqrt(4 * 31 / size), batch, loop=True)


def backward(function, *inputs):
    out = function(*inputs)
    torch.autograd.grad(out, inputs, out.detach())


def core():
    edge_index = spheres(8, 1024)
    graph = prepare(edge_index, 8 * 1024)
    inputs = [torch.randn(8 * 1024, width, requires_grad=True) for width in (32, 32, 128)]

    def sparse(edges, fuse):
        layer = OffsetAttention(128, fuse=fuse)
        return lambda *inputs: layer.attend(*inputs, edges)[0]

    def dense(*inputs):
        query, key, value = (t.view(8, 1024, -1) for t in inputs)
        return (query / 32**0.5 @ key.mT).softmax(2) @ value

    def fused_dense(*inputs):
        """torch's fused kernel needs all three to have one width."""
        padded = (torch.nn.functional.pad(t, (0, 128 - t.size(1))) for t in inputs)
        return scaled_dot_product_attention(
            *(t.view(8, 1, 1024, 128) for t in padded), scale=32**-0.5
        )

    variants = {
        "Ours": sparse(graph, True),
        "Ours, on raw edges": sparse(edge_index, True),
        "Dense, by matmul": dense,
        "Dense, by scaled_dot_product_attention": fused_dense,
        "message()": sparse(graph, False),
    }
    times = [common.seconds(partial(backward, f, *inputs), 15) for f in variants.values()]
    common.header(f"Core, 8 × 1,024 points, {graph.num_edges // 1000}k edges", "ms", "Times ours")
    for name, time in zip(variants, times, strict=True):
        common.row(name, 1e3 * time, time / times[0])


def large_cloud():
    layer, sizes, times = OffsetAttention(128), (100_000, 46_000, 22_000, 10_000), []
    common.header("Points in one cloud", "Layer, ms", "Peak GB, with the graph")
    for size in sizes:
        with common.PeakMemory() as memory:
            graph, x = prepare(spheres(1, size), size), torch.randn(size, 128, requires_grad=True)
            times.append(common.seconds(lambda x=x, graph=graph: layer(x, graph).sum().backward()))
        common.row(
            size, round(1e3 * times[-1]), f"{memory.gigabytes:.2f}" if size == sizes[0] else ""
        )
    print(f"\nLog-log slope: {common.slope(sizes, times):.2f}")


def search():
    x, r = torch.rand(1_000_000, 3), 0.02

    def scipy():
        tree = KDTree(x.numpy(), leafsize=16, balanced_tree=False, compact_nodes=False)
        pairs = tree.query_pairs(r, output_type="ndarray").T
        both = np.concatenate([pairs, pairs[::-1]], axis=1)
        matrix = (
            coo_array((np.ones(both.shape[1], bool), both), shape=(len(x),) * 2).tocsr().tocoo()
        )
        return np.stack([matrix.col, matrix.row])

    edges = radius_graph(x, r)
    same = np.array_equal(edges, scipy())
    ours, theirs = (common.seconds(f, 3) for f in (partial(radius_graph, x, r), scipy))
    print(f"\nradius_graph, 1M × 3, {edges.size(1) / 1e6:.0f}M edges: {ours:.2f} s")
    print(f"SciPy's k-d tree: {theirs:.2f} s, {theirs / ours:.1f} times ours. Same edges: {same}")


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.manual_seed(0)
    large_cloud()  # First, while no freed memory hides its peak.
    core()
    search()
