"""Drawing a graph with its classes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
from torch_geometric.data import Data

from pyg_ctxdiff._checks import check_count
from pyg_ctxdiff._labels import plain
from pyg_ctxdiff.exceptions import warn_unused
from pyg_ctxdiff.inspection.classes import Classes, in_order, read_node_labels
from pyg_ctxdiff.inspection.export import as_networkx, nodes_of
from pyg_ctxdiff.inspection.layout import layout
from pyg_ctxdiff.inspection.plots import axes
from pyg_ctxdiff.inspection.values import as_finite

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.legend import Legend

_MOST_NAMES, _MOST_IN_LEGEND = 50, 20
_MARGIN = 5  # Pixels between the legend and the figure's edge.


def plot_graph(
    graph: Data | nx.Graph,
    ax: Axes | None = None,
    *,
    pos: Any = None,
    path: Sequence[Any] = (),
    node_size: float | None = None,
    classes: Mapping[Any, Any] | str | None = None,
    around: Any = None,
    num_hops: int = 2,
    with_labels: bool | None = None,
    legend: bool = True,
) -> Axes:
    """Draw a graph with its edges shaded by `diffusivity`: dark where open, pale where cut.

    Nodes are coloured by class. Those without one are white, and those with a given label stars.
    NaN in `pos`, `pred` or `diffusivity` is an error.

    Args:
        graph: Any graph, such as `label_nodes` writes on or `annotate` returns.
        ax: Where to draw. By default the current `Axes`.
        pos: The nodes' places, as `[N, 2]` or a networkx layout. By default the first two of the
            graph's own `pos`, or else a layout is made.
        path: Nodes to trace in red, such as `strongest_path` returns.
        node_size: The area of a node in points². By default it shrinks as the graph grows.
        classes: `{node: label}`, or the name of a node attribute. By default `pred`, or else `y`.
        around: Draw only the nodes near this one, or these, and the `path`.
        num_hops: How near, in edges of either direction.
        with_labels: Write the nodes' names. By default all of up to 50 nodes have them, and
            otherwise the ends of `path` and the nodes of `around`.
        legend: Explain the colours and the marks.
    """
    pos = graph.pos if pos is None and isinstance(graph, Data) else pos
    whole = as_networkx(graph, *([classes] if isinstance(classes, str) else []))
    path, known = nodes_of("path", list(plain(path)), whole), Classes.of(whole)
    centres = [] if around is None else nodes_of("around", around, whole)
    warn_unused("without 'around'", num_hops=around is None and num_hops != 2)
    graph = whole if around is None else _near(whole, centres, num_hops, path)
    labels = known.shown(whole) if classes is None else read_node_labels("classes", classes, whole)
    number = {node: index for index, node in enumerate(graph)}
    edges = list(graph.edges(data="diffusivity", default=1.0))
    diffusivity = as_finite("diffusivity", [q for *_, q in edges])
    points = _places(graph, whole, pos)

    ax = axes(ax)
    from matplotlib.collections import LineCollection
    from matplotlib.colors import LinearSegmentedColormap

    ends = np.array([(number[u], number[v]) for u, v, _ in edges], dtype=int).reshape(-1, 2)
    greys = LinearSegmentedColormap.from_list("", ["0.9", "0.1"])
    width = float(np.clip(30 / np.sqrt(len(edges) + 1), 0.15, 1))
    lines = LineCollection(list(points[ends]), array=diffusivity, cmap=greys, lw=width, zorder=1)
    lines.set_clim(0, 1)
    ax.add_collection(lines)
    if path:
        traced = [points[[number[u], number[v]]] for u, v in pairwise(path)]
        ax.add_collection(LineCollection(traced, color="red", linewidth=2.5, zorder=2))

    size = node_size or float(np.clip(4000 / max(len(graph), 1), 4, 120))
    palette = _palette(in_order(labels.values()))
    for given, marker, area in ((False, "o", size), (True, "*", max(4 * size, 90))):
        nodes = [node for node in graph if (node in known.given) == given]
        colors = np.reshape([palette[labels.get(node)] for node in nodes], (-1, 4))
        outline = 0.4 if given or size > 10 else 0.1
        x, y = points[[number[node] for node in nodes]].T
        ax.scatter(x, y, area, colors, marker=marker, ec="black", lw=outline, zorder=3)

    everyone = len(graph) <= _MOST_NAMES if with_labels is None else with_labels
    marked = dict.fromkeys([*centres, *path[:1], *path[-1:]] if with_labels is not False else [])
    for node in graph if everyone else marked:
        _write_name(ax, node, points[number[node]], size, bold=node in marked)
    if legend:
        shown, stars = {labels.get(node) for node in graph}, any(n in graph for n in known.given)
        name = known.name if classes in (None, "y", "pred") else str
        entries = {c: (name(c), palette[c]) for c in palette if c in shown and labels}
        _legend(ax, entries, stars, bool(path))
    ax.set_axis_off()
    return ax


def _near(graph: nx.Graph, centres: list[Any], num_hops: int, path: list[Any]) -> nx.Graph:
    nodes, rim = set(centres), set(centres)
    for _ in range(min(check_count("num_hops", num_hops, minimum=0), len(graph))):
        rim = {other for node in rim for other in nx.all_neighbors(graph, node)} - nodes
        nodes |= rim
    nodes.update(path)
    return nx.subgraph_view(graph, filter_node=nodes.__contains__)


def _places(graph: nx.Graph, whole: nx.Graph, pos: Any) -> np.ndarray:
    if pos is None:
        rows = graph.nodes.values()
        if all("pos[1]" in row for row in rows):
            pos = {node: (row["pos[0]"], row["pos[1]"]) for node, row in graph.nodes.items()}
        elif all(np.shape(row.get("pos"))[:1] >= (2,) for row in rows):
            pos = nx.get_node_attributes(graph, "pos")
        else:
            return layout(graph)
    if not isinstance(pos, Mapping):
        points = as_finite("pos", pos)
        if points.ndim != 2 or len(points) != len(whole) or points.shape[1] < 2:
            raise ValueError(f"'pos' must have shape [{len(whole)}, 2] (got {list(points.shape)})")
        return points[[node in graph for node in whole], :2]
    if missing := [node for node in graph if np.shape(pos.get(node, ()))[:1] < (2,)]:
        raise ValueError(f"'pos' has no place for node {missing[0]!r}")
    return as_finite("pos", [plain(pos[node])[:2] for node in graph]).reshape(-1, 2)


def _palette(classes: list[Any]) -> dict[Any, Any]:
    """A colour for each class, and for `None`. The numbers 0 to 9 always get the same ones."""
    from matplotlib import colormaps
    from matplotlib.colors import to_rgba

    if len(classes) <= 10:
        numbered = all(label in range(10) for label in classes)
        colors = [to_rgba(f"C{int(c) if numbered else k}") for k, c in enumerate(classes)]
    else:
        colors = list(
            colormaps["tab20" if len(classes) <= 20 else "turbo"](np.linspace(0, 1, len(classes)))
        )
    return dict(zip(classes, colors, strict=True)) | {None: to_rgba("white" if classes else "C0")}


def _write_name(ax: Axes, node: Any, point: np.ndarray, size: float, bold: bool) -> None:
    from matplotlib.patheffects import withStroke

    style: dict[str, Any] = {"weight": "bold" if bold else "normal", "size": 8, "ha": "center"}
    style |= {"parse_math": False, "path_effects": [withStroke(linewidth=2, foreground="white")]}
    ax.annotate(
        str(node),
        tuple(point),
        (0, 2 + size**0.5 / 2),
        textcoords="offset points",
        zorder=4,
        **style,
    )


def _legend(ax: Axes, classes: dict[Any, tuple[Any, Any]], stars: bool, path: bool) -> None:
    from matplotlib.lines import Line2D

    def mark(marker: str, color: Any, size: float) -> Line2D:
        return Line2D([], [], ls="", marker=marker, ms=size, mfc=color, mec="black", mew=0.4)

    entries = [
        (mark("o", color, 7), "no class" if label is None else str(name))
        for label, (name, color) in classes.items()
    ]
    if more := entries[_MOST_IN_LEGEND:]:
        entries[_MOST_IN_LEGEND:] = [(mark("", "white", 0), f"and {len(more)} more")]
    entries += [(mark("*", "0.7", 12), "given label")] * stars
    entries += [(Line2D([], [], color="red", lw=2.5), "path")] * path
    if entries:
        handles, texts = zip(*entries, strict=True)
        box = ax.legend(handles, texts, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
        for text in box.get_texts():
            text.set_parse_math(False)
        _make_room(ax, box)


def _make_room(ax: Axes, legend: Legend) -> None:
    """Narrow the axes until the legend is inside the figure. A layout engine does so itself."""
    if ax.figure.get_layout_engine() is not None:
        return
    excess = legend.get_window_extent().x1 + _MARGIN - ax.figure.bbox.x1
    if excess > 0:
        left, bottom, width, height = ax.get_position().bounds
        ax.set_position((left, bottom, width * max(1 - excess / ax.bbox.width, 0.2), height))
        ax.set_in_layout(True)  # `set_position` takes it out of any later layout.
