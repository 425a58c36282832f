"""Denoise points sampled from a cube while keeping its creases: three diffusions side by side."""

import argparse

import matplotlib.pyplot as plt
import torch

from pyg_ctxdiff.inspection import plot_metrics
from pyg_ctxdiff.nn import ConsistentDiffusivity, ContextDiffusion, KNNAffinity, PlainDiffusivity

# Each is at its best on the cube of seed 1000.
LAYERS = {
    "Isotropic": ContextDiffusion(num_steps=7),
    "Anisotropic": ContextDiffusion("plain", num_steps=37, sigma=0.3),
    "Consistent": ContextDiffusion(
        "plain", num_steps=16, sigma=0.38, update_every=4, consistent=ConsistentDiffusivity(2)
    ),
}


def noisy_cube(num_points, noise):
    pos = 2 * torch.rand(num_points, 3) - 1
    pos[torch.arange(num_points), torch.arange(num_points) % 3] = torch.randn(num_points).sign()
    return pos + noise * torch.randn_like(pos)


def distance_to_cube(pos):
    excess = pos.abs() - 1
    return excess.clamp(min=0).norm(dim=1) - excess.amax(1).clamp(max=0)


def normals(pos, edge_index, edge_weight):
    """Each point's normal n as the matrix n nᵀ, which has no sign to choose."""
    q = torch.ones_like(edge_weight)
    frames = ConsistentDiffusivity(2, max_iter=0).fit(pos, edge_index, edge_weight, q).frames
    return (torch.eye(3) - frames @ frames.mT).flatten(1)


def denoise(layer, pos, edge_index, edge_weight):
    """Smooth the normals, carry the points along, and keep only their motion off the surface."""
    scale = 1e-2  # So that the normals alone decide which edges close.
    f = torch.cat([normals(pos, edge_index, edge_weight), scale * pos], dim=1)
    points = pos if layer.consistent else None
    normal, centre = layer(f, edge_index, edge_weight, pos=points).split([9, 3], dim=1)
    return pos + (normal.view(-1, 3, 3) @ (centre / scale - pos)[..., None])[..., 0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=12_000)
    parser.add_argument("--noise", type=float, default=0.02)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", default="surface.png")
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    pos = noisy_cube(args.points, args.noise)
    graph = KNNAffinity(k=16)(pos)
    clouds = {"Noisy": pos} | {name: denoise(layer, pos, *graph) for name, layer in LAYERS.items()}

    figure, axes = plt.subplots(1, 5, figsize=(15, 3.4), layout="constrained")
    crease, inside = (
        pos.abs().median(1).values > 0.9,
        (pos[:, 2].abs() < 0.8) & (pos > 0)[:, :2].all(1),
    )
    print(f"{'RMS distance':>12}  everywhere  at creases")
    for ax, (name, cloud) in zip(axes, clouds.items(), strict=False):
        errors = [distance_to_cube(part).square().mean().sqrt() for part in (cloud, cloud[crease])]
        print(f"{name:>12}  {errors[0]:10.4f}  {errors[1]:10.4f}")
        ax.plot([0.5, 1, 1], [1, 1, 0.5], color="C1", linewidth=1)
        ax.scatter(*cloud[inside, :2].T, s=3)
        ax.set(title=name, xlim=(0.5, 1.1), ylim=(0.5, 1.1), aspect="equal")

    q = PlainDiffusivity(0.3)(normals(pos, *graph), graph[0])
    fit, top = (
        ConsistentDiffusivity(2).fit(pos, *graph, q),
        (pos > pos.new_tensor([0.3, 0.3, 0.93])).all(1),
    )
    plot_metrics(pos[top], fit.frames[top], fit.metrics[top], axes[4], size=0.8)
    axes[4].set_title("Metrics on the top face")
    figure.savefig(args.out, dpi=90)
    print(f"Saved {args.out}")


if __name__ == "__main__":
    main()
