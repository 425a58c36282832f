"""Time every layer on a CUDA device: with Triton, with torch, with message(), and densely."""

from functools import partial

import common
import torch
from torch.nn.functional import scaled_dot_product_attention
from torch_geometric.utils import to_dense_adj

from pyg_ctxdiff import nn
from pyg_ctxdiff.graph import fps, grid_graph, knn_graph, prepare
from pyg_ctxdiff.kernels import dispatch
from pyg_ctxdiff.models import ContextLabelPropagation

CHANNELS = 64


def measure(function, triton=False):
    """Milliseconds, and peak megabytes above what was already held."""
    dispatch.TRITON_DEVICE = "cuda" if triton else None
    function()  # It fills the graph's caches.
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    time = common.seconds(function, 10)
    return 1e3 * time, (torch.cuda.max_memory_allocated() - before) / 1e6


def cell(function, triton=False):
    return "{:.2f} ({:.0f})".format(*measure(function, triton))


def sparse_layers(x, graph, w, fuse):
    """For each layer, a function that runs it."""
    labels, side = torch.stack([w, 1 - w], dim=1), int((len(w) / 4) ** 0.5)
    pixels, grid = x.flatten()[: side**2], prepare(grid_graph((side, side)), side**2)
    options, lists = {"fuse": fuse}, knn_graph(x, 10)[0].view(-1, 10)
    consistent = nn.ConsistentDiffusivity(2)
    plain, smooth = (nn.ContextDiffusion(d, num_steps=1, **options) for d in ("plain", "smooth"))
    conv = nn.EdgeNormalizedConv(torch.nn.Linear(3 * CHANNELS, CHANNELS), **options)
    level_set = partial(nn.LevelSetStep(**options), grid_shape=(side, side))
    return {
        "KNNAffinity, lists given": lambda: nn.KNNAffinity(**options)(x, neighbors=lists)[1],
        "GraphGradient": partial(nn.GraphGradient(), x, graph, w),
        "GraphDivergence": lambda: nn.GraphDivergence()(x[graph.edge_index[0]], graph, w),
        "ConsistentDiffusivity": lambda: consistent(
            x[:, :3], graph, w, x[graph.edge_index, 0].sum(0)
        ),
        "AnisotropicLaplacian": partial(nn.AnisotropicLaplacian(**options), x, graph, w),
        "ContextDiffusion, plain": partial(plain, x, graph, w),
        "ContextDiffusion, smooth": partial(smooth, x, graph, w),
        "LocalMatchDiffusivity": partial(nn.LocalMatchDiffusivity(1.0, **options), x[:, :4], graph),
        "TMDLayer": partial(nn.TMDLayer(CHANNELS, **options), x, None, graph),
        "OffsetAttention": partial(nn.OffsetAttention(CHANNELS, **options).attend, x, x, x, graph),
        "EdgeNormalizedConv": partial(conv, x, graph, labels),
        "EdgeLabelUpdate": partial(nn.EdgeLabelUpdate(CHANNELS, **options), x, graph, labels),
        "LevelSetStep": partial(level_set, pixels, pixels[:, None], None if fuse else grid),
    }


def dense_layers(x, graph, w):
    """The layers that have a form on N × N matrices."""
    weights = to_dense_adj(graph.edge_index.flip(0), edge_attr=w, max_num_nodes=len(x))[0]
    mask, degree, heads = weights > 0, weights.sum(1, keepdim=True), x[None, None]
    looped = mask | torch.eye(len(x), dtype=torch.bool)
    tmd, linear = nn.TMDLayer(CHANNELS), torch.nn.Linear(3 * CHANNELS, CHANNELS)

    def step(smooth):
        q = torch.exp(-torch.cdist(x, x).square()) * mask
        if smooth:
            s = 1 + q.sum(1)
            q = ((4 + mask.float() @ mask.float()) * q + q @ q) / (s + s[:, None])
        wq = weights * q
        return x - 0.5 * (wq.sum(1, keepdim=True) * x - wq @ x) / degree

    def conv():
        means = (e @ x / e.sum(1, keepdim=True) for e in (weights, mask * (1 - weights)))
        return linear(torch.cat([x, *means], dim=1))

    return {
        "AnisotropicLaplacian": lambda: x - weights @ x / degree,
        "ContextDiffusion, plain": partial(step, False),
        "ContextDiffusion, smooth": partial(step, True),
        "OffsetAttention": partial(scaled_dot_product_attention, heads, heads, heads, looped),
        "EdgeNormalizedConv": conv,
    } | ({"TMDLayer": partial(tmd, x)} if len(x) <= 4096 else {})


def problem(num_nodes):
    edge_index, weight = nn.KNNAffinity()(torch.randn(num_nodes, 16))
    return 0.1 * torch.rand(num_nodes, CHANNELS), prepare(edge_index, num_nodes), weight


def copy_speed():
    """Bytes read and written a millisecond."""
    block = torch.empty(1 << 28)
    return 2 * block.nbytes / measure(block.clone)[0]


def layers(num_nodes, densely):
    """The share counts what any layer must move each way: the rows twice, and 12 bytes an edge."""
    x, graph, w = problem(num_nodes)
    x.requires_grad_()
    least = 2 * (2 * x.nbytes + 12 * len(w)) / copy_speed()

    def train(layer):
        out = layer()
        out = out[0] if isinstance(out, tuple) else out
        torch.autograd.grad(out.square().sum(), x, retain_graph=True)

    fused, message = (sparse_layers(x, graph, w, fuse) for fuse in (True, False))
    dense = dense_layers(x, graph, w) if densely else {}
    title = f"{len(w):,} edges, forward and backward, ms (MB)"
    common.header(title, "Triton", "Its share of a copy's speed, %", "torch", "message()", "Dense")
    for name in fused:
        time, memory = measure(partial(train, fused[name]), triton=True)
        cells = (
            cell(partial(train, p[name])) if name in p else "" for p in (fused, message, dense)
        )
        common.row(name, f"{time:.2f} ({memory:.0f})", 100 * least / time, *cells)


@torch.no_grad()
def one_step(num_nodes):
    """The share of a copy's speed, if each row is read once, and if it is read for each edge."""
    (x, graph, w), speed = problem(num_nodes), copy_speed()
    once = 2 * x.nbytes + 12 * len(w)
    moved = once, once + len(w) * x[0].nbytes
    common.header(f"A plain step on {len(w):,} edges", "ms", "Rows once, %", "Rows an edge, %")
    for name in ("Triton", "torch", "message()"):
        layer = nn.ContextDiffusion("plain", num_steps=20, fuse=name != "message()")
        time = measure(partial(layer, x, graph, w), name == "Triton")[0] / 20
        common.row(name, f"{time:.3f}", *(100 * size / time / speed for size in moved))


def whole_jobs(x, y):
    count, given = len(x), common.draws(y, 1, count=1)[0]

    def label():
        edge_index, weight = nn.KNNAffinity()(x)
        ContextLabelPropagation().predict(y, edge_index, given, weight)

    jobs = {
        "Exact kNN": partial(knn_graph, x, 10),
        "Features to labels": label,
        "Sampling a quarter of 70 clouds": partial(
            fps, torch.rand(count, 3), torch.arange(count) % 70, 0.25
        ),
    }
    common.header(f"{count:,} × 784, ms (MB)", "Triton", "torch")
    for name, job in jobs.items():
        common.row(name, cell(job, triton=True), cell(job))


if __name__ == "__main__":
    mnist = common.load_idx(common.mnist_parser(__doc__).parse_args().folder)
    torch.manual_seed(0)
    torch.set_default_device("cuda")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    layers(65_000, densely=False)
    one_step(500_000)  # Its rows outgrow the cache.
    whole_jobs(*(values.cuda() for values in mnist))
    layers(4096, densely=True)
