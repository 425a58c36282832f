"""Denoise points sampled from a cube while keeping its creases: three diffusions side by side."""

import argparse

import matplotlib.pyplot as plt
import torch

from pyg_ctxdiff.inspection import plot_metrics
from pyg_ctxdiff.nn import ConsistentDiffusivity, ContextDiffusion, KNNAffinity, PlainDiffusivity

# Each is at its best on the cube of seed 1000.
LAYERS = {
    "Isotropic": ContextDiffusion(None, num_steps=7),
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


def rms(pos):
    return distance_to_cube(pos).square().mean().sqrt()


def draw(clouds, graph, path):
    """Each cloud's errors, on one face and by the distance from a crease; and fitted metrics."""
    figure = plt.figure(figsize=(10.5, 6.8), layout="constrained")
    upper, lower = figure.subfigures(2, height_ratios=[2, 3])
    faces, (profile, metrics) = upper.subplots(1, 4), lower.subplots(1, 2, width_ratios=[3, 2])
    pos = clouds["Noisy"]
    top = pos[:, 2] > pos[:, :2].abs().amax(1)
    band = ((1 - pos.abs().median(1).values).clamp(min=0) / 0.04).long()
    middles = 0.04 * (torch.arange(12) + 0.5)
    for ax, (name, cloud) in zip(faces, clouds.items(), strict=True):
        errors = distance_to_cube(cloud[top]).abs()
        dots = ax.scatter(*cloud[top, :2].T, s=16, c=errors, cmap="OrRd", vmin=0, vmax=0.025)
        ax.set(title=name, aspect="equal", xticks=[], yticks=[])
        profile.plot(middles, [rms(cloud[band == k]) for k in range(12)], marker="o", label=name)
    upper.colorbar(dots, ax=faces, label="Error on the top face", extend="max", shrink=0.85)
    profile.set(title="The error over all six faces", ylim=(0, None))
    profile.set(xlabel="Distance from the nearest crease", ylabel="RMS distance from the true cube")
    profile.legend(loc="center right")

    q = PlainDiffusivity(0.3)(normals(pos, *graph), graph[0])
    fit, corner = ConsistentDiffusivity(2).fit(pos, *graph, q), top & (pos[:, :2] > 0.3).all(1)
    metrics.plot([0.3, 1, 1], [1, 1, 0.3], color="black", linewidth=1)
    plot_metrics(pos[corner], fit.frames[corner], fit.metrics[corner], metrics, size=0.8)
    metrics.set(title="The consistent metrics at a corner", xticks=[], yticks=[])
    metrics.set_xlabel("Values flow along an ellipse's long axis")
    figure.savefig(path, dpi=85)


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

    crease = pos.abs().median(1).values > 0.9
    print(f"{'RMS distance':>12}  everywhere  at creases")
    for name, cloud in clouds.items():
        print(f"{name:>12}  {rms(cloud):10.4f}  {rms(cloud[crease]):10.4f}")
    draw(clouds, graph, args.out)
    print(f"Saved {args.out}")


if __name__ == "__main__":
    main()
