"""The consistent diffusivity: its cost, its fit, its convergence, and what it does to labels."""

import warnings
from itertools import product
from statistics import geometric_mean

import common
import matplotlib.pyplot as plt
import numpy as np
import torch
from scipy.optimize import least_squares

from pyg_ctxdiff import nn
from pyg_ctxdiff.graph import knn_graph, prepare
from pyg_ctxdiff.models import ContextLabelPropagation


def sphere(num_points):
    return torch.nn.functional.normalize(torch.randn(num_points, 3))


def cost(args):
    """The diffusivities come from noisy stripes, so no metric explains them."""
    pos, layer = sphere(100_000), nn.ConsistentDiffusivity(2)
    with common.PeakMemory() as memory:
        edge_index, w = nn.KNNAffinity(16)(pos)
        stripes = (40 * pos[:, 0]).sin().sign() + 0.2 * torch.randn(len(pos))
        q = nn.PlainDiffusivity(0.5)(stripes, edge_index)
        fit = layer.fit(pos, edge_index, w, q)

    def search_and_pca():
        near = pos[knn_graph(pos, 16)[0].view(-1, 16)]
        near = near - near.mean(1, keepdim=True)
        torch.linalg.eigh(near.mT @ near)

    graph = prepare(edge_index, len(pos))
    ours, base = common.seconds(lambda: layer(pos, graph, w, q)), common.seconds(search_and_pca)
    print(f"Fit, its own PCA included: {ours:.2f} s, {memory.gigabytes:.2f} GB")
    print(f"kNN search and PCA: {base:.2f} s; the fit takes {ours / base:.1f} times as long")

    losses = []
    for node in range(500):
        edges = (edge_index[1] == node).nonzero()[:, 0]
        r, a = (pos[edge_index[0, edges]] - pos[node]).double(), -w[edges].double().log()
        v = r @ fit.frames[node].double() / r.norm(dim=1, keepdim=True)
        losses.append(node_losses(*(t.numpy() for t in (v, a, q[edges], fit.metrics[node]))))
    ours, best = np.sum(losses, axis=0)
    print(f"Loss on 500 nodes, over that of SciPy's best of three starts: {ours / best:.4f}")


def node_losses(v, a, q, metric):
    def residual(metric):
        return q - np.exp(a * (1 - (v @ metric * v).sum(1)))

    def from_root(root):
        return residual(1e-3 * np.eye(2) + root.reshape(2, 2) @ root.reshape(2, 2).T)

    solves = (least_squares(from_root, start * np.eye(2).ravel()) for start in (0.7, 1, 2))
    return (residual(metric) ** 2).sum(), min(2 * solve.cost for solve in solves)


def convergence(args):
    """On the unit sphere, with the metric 2 I, (4 / σ²) L f tends to −Δf / 4, or z / 2 for f = z.

    With the metric I + e eᵀ, where e is the gradient of z, it tends to the divergence form
    −div(Q⁻¹ ∇z / √det Q). The points are a Fibonacci lattice, and σ shrinks as n^−0.3.
    """
    sizes, errors = (1000, 2000, 4000, 8000, 16000, 32000), {"Q = 2 I": [], "Q = I + ∇z ∇zᵀ": []}
    for n in sizes:
        z, angle = 1 - (2 * torch.arange(n) + 1.0) / n, torch.arange(n).double() * 2.399963
        pos = torch.stack([(1 - z**2).sqrt() * t for t in (angle.cos(), angle.sin())] + [z], dim=1)
        sigma = 0.2 * (n / 1000) ** -0.3
        edges = nn.KNNAffinity(round(n * (2.8 * sigma) ** 2 / 4))(pos)[0]
        r, z = pos[edges[0]] - pos[edges[1]], pos[:, 2]
        w, s = torch.exp(-r.square().sum(1) / sigma**2), 2 - z**2
        cases = (
            (w, z / 2),
            (torch.exp(-(r[:, 2] ** 2) / sigma**2), 2 * z * s**-1.5 - 3 * z * (1 - z**2) * s**-2.5),
        )
        for values, (q, expected) in zip(errors.values(), cases, strict=True):
            q = nn.ConsistentDiffusivity(2)(pos, edges, w, q)
            out = 4 / sigma**2 * nn.AnisotropicLaplacian()(z, edges, w, q)
            values.append(float((out - expected).norm() / expected.norm()))
    common.header("Relative error", *sizes)
    for name, values in errors.items():
        common.row(name, *values, digits=3)
        plt.loglog(sizes, values, "o-", label=name)
    plt.gca().set(xlabel="points on the sphere", ylabel="relative error against the limit")
    plt.legend()
    plt.savefig(args.out, dpi=80, bbox_inches="tight")


def uneven_surface(seed, count=3000):
    """A curved sheet, sampled nine times as densely at one end as at the other."""
    torch.manual_seed(seed)
    u, v = (1 + 80 * torch.rand(count)).sqrt().sub(1) / 8, torch.rand(count)
    pos = torch.stack([(3 * u).cos() / 3, (3 * u).sin() / 3, v], dim=1)
    signals = {"Step": (u + v > 1.1).float(), "Stripes": (0.5 + 0.5 * (30 * (v + 0.3 * u)).sin())}
    return pos, nn.KNNAffinity(16)(pos), signals, torch.randn(count)


def surface(args):
    """Denoising where the method's assumption holds. Each kind is tuned on one more sample."""
    samples = [uneven_surface(seed) for seed in (1000, *range(5))]

    def errors(sample, signal, noise, name, **options):
        pos, graph, signals, jitter = sample
        layer = nn.ContextDiffusion(name, num_steps=40, step_size=0.25, **options)
        f = signals[signal] + noise * jitter
        states = layer.trajectory(f, *graph, pos=layer.consistent and pos)
        return (states - signals[signal]).square().mean(1).sqrt()

    def tuned(task, settings):
        curves = torch.stack([errors(samples[0], *task, **options) for options in settings])
        best, steps = divmod(int(curves.argmin()), curves.size(1))
        return sum(errors(s, *task, **settings[best])[steps].item() for s in samples[1:]) / 5

    free = [
        {"name": "plain", "sigma": sigma, "update_every": every}
        for sigma in (0.1, 0.15, 0.25, 0.4, 0.6, 1.0)
        for every in (4, None)
    ]
    kinds = [{"name": None}], free, [o | {"consistent": nn.ConsistentDiffusivity(2)} for o in free]
    common.header("RMS error: signal, noise", "Isotropic", "Free", "Consistent")
    for task in product(("Step", "Stripes"), (0.1, 0.3)):
        common.row("{}, {}".format(*task), *(tuned(task, kind) for kind in kinds), digits=3)

    pos, (edges, w), signals, _ = samples[1]
    q = nn.PlainDiffusivity(0.3)(signals["Step"], edges)
    across, fitted = q < 0.5, nn.ConsistentDiffusivity(2)(pos, edges, w, q)
    beside = torch.isin(edges, edges[1, across]).all(0) & ~across
    common.header("Mean q at a clean step", "Free", "Consistent")
    for title, chosen in (("Across it", across), ("Beside it", beside)):
        common.row(title, q[chosen].mean().item(), fitted[chosen].mean().item(), digits=2)


def labels(args):
    dims, table = (None, 2), []
    common.header("Error, %", "Smooth", *(f"Consistent, dim {dim}" for dim in dims[1:]))
    for name in ("usps", "mnist_10k", "digits"):
        x, y = common.load(args.data, name)
        edges, w = nn.KNNAffinity()(x)

        def error(dim, x=x, y=y, edges=edges, w=w):
            model = ContextLabelPropagation(
                consistent=dim and nn.ConsistentDiffusivity(dim), settings=common.FLOW_ALONE
            )
            return common.mean_error(
                lambda given: model.predict(y, edges, given, w, pos=model.consistent and x),
                y,
                common.draws(y, 1),
            )

        table.append([error(dim) for dim in dims])
        common.row(f"{name}, 1 a class", *table[-1])
    common.row("Geometric mean", *map(geometric_mean, zip(*table, strict=True)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cost, convergence, surface, labels)}
    parser = common.parser(__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--out", default="convergence.png")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in [args.only] if args.only else parts:
        torch.manual_seed(0)
        parts[name](args)
