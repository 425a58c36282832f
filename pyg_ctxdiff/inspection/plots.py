"""Plots on a matplotlib `Axes`. Each takes one, or uses the current one, and returns it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
from torch import Tensor
from torch_geometric.data import Data

from pyg_ctxdiff._checks import check_count, check_positive
from pyg_ctxdiff._extras import needs
from pyg_ctxdiff.graph import knn_graph
from pyg_ctxdiff.inspection.columns import as_array
from pyg_ctxdiff.inspection.export import as_networkx

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_graph(
    graph: Data | nx.Graph,
    ax: Axes | None = None,
    *,
    pos: Any = None,
    path: Sequence[Any] = (),
    node_size: float | None = None,
) -> Axes:
    """Draw a graph with its edges shaded by `diffusivity`: dark where open, pale where cut.

    Nodes are coloured by `pred`, or else by `y`. Unreached ones are white, and labelled ones stars.

    Args:
        graph: Any graph, such as `ContextLabelPropagation.annotate` returns.
        ax: Where to draw.
        pos: The nodes' places, as `[N, 2]` or a networkx layout. By default the first two of the
            graph's own `pos`, or else a spring layout.
        path: Nodes to trace in red, such as `strongest_path` returns.
        node_size: The area of a node in points². By default it shrinks as the graph grows.
    """
    pyplot = _pyplot()
    ax = ax or pyplot.gca()
    pos = graph.pos if pos is None and isinstance(graph, Data) else pos
    graph = as_networkx(graph)
    path = path.tolist() if isinstance(path, Tensor) else path
    if missing := [node for node in path if node not in graph]:
        raise ValueError(f"'path' holds {missing[0]!r}, which is not in the graph")
    layout = _layout(graph, pos)

    edges = list(graph.edges(data="diffusivity", default=1.0))
    lines = pyplot.matplotlib.collections.LineCollection(
        [(layout[u], layout[v]) for u, v, _ in edges], array=[q for *_, q in edges], zorder=1
    )
    greys = pyplot.matplotlib.colors.LinearSegmentedColormap.from_list("", ["0.9", "0.1"])
    lines.set(cmap=greys, clim=(0, 1), linewidth=1)
    ax.add_collection(lines)
    if len(path):
        traced = [(layout[u], layout[v]) for u, v in pairwise(path)]
        ax.add_collection(type(lines)(traced, color="red", linewidth=2.5, zorder=2))

    size = node_size or float(np.clip(4000 / max(len(graph), 1), 4, 120))
    for labelled, marker, scale in ((False, "o", 1), (True, "*", 4)):
        rows = {n: r for n, r in graph.nodes.items() if bool(r.get("train_mask")) == labelled}
        classes = [row.get("pred", row.get("y", 0)) for row in rows.values()]
        x, y = np.reshape([layout[node] for node in rows], (-1, 2)).T
        colors = [f"C{int(c)}" if 0 <= c < np.inf else "white" for c in classes]
        ax.scatter(x, y, scale * size, colors, marker=marker, ec="black", lw=0.4, zorder=3)
    ax.set_axis_off()
    return ax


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
    pyplot = _pyplot()
    ax = ax or pyplot.gca()
    given = {"pos": pos, "frames": frames, "metrics": metrics}
    x, u, q = (as_array(*item).astype(float) for item in given.items())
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
    axes = (u[:, :shown] @ vectors / np.sqrt(values.clip(min=0.25))[:, None])[..., :2]
    angle = np.linspace(0, 2 * np.pi, 33)
    circle = np.stack([np.cos(angle), np.sin(angle)])[: axes.shape[2]]
    curves = x[:, :shown, None] + radius * axes @ circle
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
    ax = ax or _pyplot().gca()
    values = as_array("trajectory", trajectory)
    if values.ndim < 2:
        raise ValueError(f"'trajectory' must have shape [T + 1, N, *] (got {list(values.shape)})")
    values = values.reshape(*values.shape[:2], int(np.prod(values.shape[2:])))
    if check_count("channel", channel, minimum=0) >= values.shape[2]:
        raise ValueError(f"'channel' is {channel}, but 'trajectory' has {values.shape[2]} channels")
    groups = np.zeros(values.shape[1]) if classes is None else as_array("classes", classes)
    if groups.shape != values.shape[1:2] or not np.isfinite(groups).all():
        raise ValueError(
            f"'classes' must be {values.shape[1]} finite numbers (got shape {list(groups.shape)})"
        )

    alpha = float(np.clip(30 / max(len(groups), 1), 0.05, 0.8))
    for group in np.unique(groups).astype(int):
        color = "0.5" if group < 0 else f"C{group}"
        ax.plot(values[:, groups == group, channel], color=color, alpha=alpha, linewidth=1)
    ax.set(xlabel="step", ylabel="value")
    return ax


def _pyplot() -> Any:
    with needs("matplotlib"):
        from matplotlib import pyplot
    return pyplot


def _layout(graph: nx.Graph, pos: Any) -> dict[Any, Any]:
    if isinstance(pos, dict):
        return pos
    if pos is None:
        if all("pos[1]" in row for row in graph.nodes.values()):
            return {node: (row["pos[0]"], row["pos[1]"]) for node, row in graph.nodes.items()}
        return nx.spring_layout(graph, seed=0)
    points = as_array("pos", pos)
    if points.ndim != 2 or len(points) != len(graph) or points.shape[1] < 2:
        raise ValueError(f"'pos' must have shape [{len(graph)}, 2] (got {list(points.shape)})")
    return dict(zip(graph, points[:, :2], strict=True))
