"""Plots of a diffusion's tensors. Each takes an `Axes`, or uses the current one, and returns it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from pyg_ctxdiff._checks import check_count, check_positive
from pyg_ctxdiff._extras import needs
from pyg_ctxdiff.graph import knn_graph
from pyg_ctxdiff.inspection.values import as_finite

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_metrics(
    pos: Tensor, frames: Tensor, metrics: Tensor, ax: Axes | None = None, *, size: float = 0.5
) -> Axes:
    """Draw each node's metric as the ellipse uᵀQu = constant, which is long where values flow.

    Args:
        pos: The points `[N, F]`. A 3-D `ax` shows three coordinates, and any other two.
        frames: Their tangent frames `[N, F, dim]`, from `ConsistentDiffusivity.fit`.
        metrics: Their metrics `[N, dim, dim]`. Above `dim` 2, the longest two axes are drawn.
        ax: Where to draw.
        size: The radius of Q = I, in median distances between nearest points. No axis is drawn
            more than twice as long.
    """
    ax = axes(ax)
    given = {"pos": pos, "frames": frames, "metrics": metrics}
    x, u, q = (as_finite(*item) for item in given.items())
    shown = 3 if ax.name == "3d" else 2
    if u.ndim != 3 or x.shape != u.shape[:2] or q.shape != (len(u), u.shape[2], u.shape[2]):
        raise ValueError(
            "'pos', 'frames' and 'metrics' must have shapes [N, F], [N, F, dim] and [N, dim, dim] "
            f"(got {list(x.shape)}, {list(u.shape)} and {list(q.shape)})"
        )
    if x.shape[1] < shown:
        raise ValueError(f"'pos' needs {shown} coordinates for this 'ax' (got {x.shape[1]})")

    source, target = knn_graph(pos, 1).cpu().numpy()
    gaps = np.linalg.norm(x[source] - x[target], axis=1)
    radius = check_positive("size", size) * (np.median(gaps[gaps > 0]) if gaps.any() else 1)
    values, vectors = np.linalg.eigh(q)
    spans = (u[:, :shown] @ vectors / np.sqrt(values.clip(min=0.25))[:, None])[..., :2]
    angle = np.linspace(0, 2 * np.pi, 33)
    circle = np.stack([np.cos(angle), np.sin(angle)])[: spans.shape[2]]
    curves = x[:, :shown, None] + radius * spans @ circle
    # One line with gaps serves flat and 3-D axes alike.
    gapped = np.pad(curves, ((0, 0), (0, 0), (0, 1)), constant_values=np.nan)
    ax.plot(*gapped.swapaxes(0, 1).reshape(shown, -1), linewidth=0.7)
    ax.set_aspect("equal")
    return ax


def plot_flow(
    trajectory: Tensor, ax: Axes | None = None, *, channel: int = 0, classes: Tensor | None = None
) -> Axes:
    """Draw each node's value over time, so that regions show as bundles of lines.

    Args:
        trajectory: Values `[T + 1, N, *]`, from `ContextDiffusion.trajectory`.
        ax: Where to draw.
        channel: Which of each node's values to draw.
        classes: Each node's class `[N]`, for its colour.
    """
    ax = axes(ax)
    values = as_finite("trajectory", trajectory)
    if values.ndim < 2:
        raise ValueError(f"'trajectory' must have shape [T + 1, N, *] (got {list(values.shape)})")
    values = values.reshape(*values.shape[:2], int(np.prod(values.shape[2:])))
    if check_count("channel", channel, minimum=0) >= values.shape[2]:
        raise ValueError(f"'channel' is {channel}, but 'trajectory' has {values.shape[2]} channels")
    groups = np.zeros(values.shape[1]) if classes is None else as_finite("classes", classes)
    if groups.shape != values.shape[1:2]:
        raise ValueError(
            f"'classes' must be {values.shape[1]} finite numbers (got shape {list(groups.shape)})"
        )

    alpha = float(np.clip(30 / max(len(groups), 1), 0.05, 0.8))
    for group in map(int, np.unique(groups)):
        color = "0.5" if group < 0 else f"C{group}"
        ax.plot(values[:, groups == group, channel], color=color, alpha=alpha, linewidth=1)
    ax.set(xlabel="step", ylabel="value")
    return ax


def axes(ax: Axes | None) -> Axes:
    """The given `Axes`, or the current one."""
    with needs("matplotlib"):
        from matplotlib import pyplot
    return ax or pyplot.gca()
