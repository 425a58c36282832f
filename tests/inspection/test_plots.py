import networkx as nx
import numpy as np
import pytest
import torch
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from scipy.spatial import KDTree
from torch_geometric.data import Data

from pyg_ctxdiff.inspection import label_nodes, plot_flow, plot_graph, plot_metrics, to_networkx
from tests import graphs


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.mark.parametrize("convert", [lambda data: data, to_networkx])
def test_cut_edges_are_pale(ax, convert):
    data = Data(
        edge_index=graphs.path(3),
        diffusivity=torch.tensor([1.0, 1.0, 0.0, 0.0]),
        pos=torch.tensor([[0.0, 0], [1, 0], [1, 2]]),
        pred=torch.tensor([1, 1, -1]),
        train_mask=torch.tensor([True, False, False]),
    )
    plot_graph(convert(data), ax, path=[1, 0]).figure.draw_without_rendering()
    edges, path, nodes, stars = ax.collections
    assert np.array(edges.get_segments()).tolist() == [[[0, 0], [1, 0]], [[1, 0], [1, 2]]]
    assert edges.get_edgecolor()[:, 0] == pytest.approx([0.1, 0.9])
    assert path.get_segments()[0].tolist() == [[1, 0], [0, 0]]
    assert list(map(tuple, nodes.get_facecolor())) == [to_rgba("C1"), to_rgba("white")]
    assert stars.get_offsets().tolist() == [[0, 0]]


def test_a_graph_without_places_gets_a_layout(ax):
    plot_graph(Data(edge_index=graphs.path(30)), ax)
    places = ax.collections[1].get_offsets()
    assert np.linalg.norm(np.diff(places, axis=0), axis=1).max() < np.ptp(places) / 3


@pytest.mark.parametrize("projection", [None, "3d"])
def test_ellipses_are_level_sets_of_the_metric(projection):
    pos, frames = torch.tensor([[0.0, 0, 0], [4, 0, 0]]), torch.eye(3)[:, [1, 0]].expand(2, 3, 2)
    metric = torch.tensor([[2.0, 0.5], [0.5, 1.0]])
    ax = plot_metrics(
        pos, frames, metric.expand(2, 2, 2), Figure().add_subplot(projection=projection)
    )
    line = ax.lines[0].get_data_3d() if projection else ax.lines[0].get_data()
    u = torch.tensor(np.array(line))[[1, 0], :33].T.float()
    assert (u @ metric * u).sum(1).tolist() == pytest.approx([2.0**2] * 33, rel=1e-5)


def test_the_flow_has_a_line_per_node(ax):
    trajectory = torch.randn(4, 3, 2)
    plot_flow(trajectory, ax, channel=1, classes=torch.tensor([0, 2, 2]))
    assert [line.get_ydata().tolist() for line in ax.lines] == trajectory[:, :, 1].T.tolist()
    assert [line.get_color() for line in ax.lines] == ["C0", "C2", "C2"]


def test_errors(ax):
    with pytest.raises(ValueError, match="'channel' is 2"):
        plot_flow(torch.zeros(4, 3, 2), ax, channel=2)
    with pytest.raises(ValueError, match="must have shapes"):
        plot_metrics(torch.zeros(4, 3), torch.zeros(4, 2, 2), torch.zeros(4, 2, 2), ax)
    with pytest.raises(ValueError, match="'pos' must have shape"):
        plot_graph(Data(edge_index=graphs.path(3)), ax, pos=torch.zeros(2, 2))
    with pytest.raises(ValueError, match="'pos' has no place for node 2"):
        plot_graph(nx.path_graph(3), ax, pos={0: (0, 0), 1: (1, 1)})


@pytest.mark.parametrize("name", ["pos", "pred", "diffusivity"])
def test_nan_is_refused_before_anything_is_drawn(name, ax):
    data = Data(edge_index=graphs.path(3), pos=torch.rand(3, 2), pred=torch.zeros(3))
    data.diffusivity = torch.ones(4)
    data[name][1] = torch.nan
    for graph in (data, to_networkx(data)):
        with pytest.raises(ValueError, match=f"'{name}'.*NaN"):
            plot_graph(graph, ax)
    assert not ax.collections


def test_the_legend_and_the_names_are_the_users(ax):
    graph = nx.path_graph(["$a^$", (1, 2), "c", "d"])
    label_nodes(graph, {"$a^$": "_low", "d": "$high_$"}, write=True)
    graph.add_node("alone")
    plot_graph(graph, ax, path=["c", "d"]).figure.draw_without_rendering()
    legend = ax.get_legend()
    texts = [text.get_text() for text in legend.get_texts()]
    assert texts == ["$high_$", "_low", "no class", "given label", "path"]
    assert [text.get_text() for text in ax.texts] == list(map(str, graph))
    colors = [to_rgba(mark.get_markerfacecolor()) for mark in legend.legend_handles]
    nodes, stars = (list(map(tuple, c.get_facecolor())) for c in ax.collections[2:])
    assert (nodes, stars) == ([colors[1], colors[0], colors[2]], [colors[1], colors[0]])


def test_a_neighbourhood_keeps_its_places_and_colours(ax):
    graph = nx.grid_2d_graph(30, 30)
    nx.set_node_attributes(graph, {node: node for node in graph}, "pos")
    plot_graph(graph, ax, classes={node: node[0] for node in graph}, around=(10, 20), num_hops=1)
    nodes = ax.collections[1]
    assert set(map(tuple, nodes.get_offsets().tolist())) == set(nx.ego_graph(graph, (10, 20)))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["9", "10", "11"]
    assert len(np.unique(nodes.get_facecolor(), axis=0)) == 3


def test_a_large_layout_keeps_communities_and_components_apart(ax):
    graph = nx.planted_partition_graph(4, 200, 0.05, 0.001, seed=0)
    graph = nx.disjoint_union_all([graph, nx.cycle_graph(200), nx.empty_graph(5)])
    places = np.array(plot_graph(graph, ax).collections[1].get_offsets())[:1000]
    nearest = KDTree(places).query(places, [2])[1][:, 0]
    assert (nearest // 200 == np.arange(1000) // 200).mean() > 0.95


@pytest.mark.parametrize(
    ("y", "classes", "texts"),
    [
        ([1, -100, 1], None, ["b", "no class"]),
        ([1, 0, 1], "seen", ["False", "True"]),
        ([0.5, 0.25, 1.0], None, None),
    ],
)
def test_what_counts_as_a_class(y, classes, texts, ax):
    data = Data(edge_index=graphs.path(3), y=torch.tensor(y), class_names=["a", "b"])
    data.seen = torch.tensor([True, False, False])
    legend = plot_graph(data, ax, classes=classes).get_legend()
    assert (legend and [text.get_text() for text in legend.get_texts()]) == texts


def test_the_legend_is_inside_a_figure_with_no_layout(ax):
    plot_graph(nx.path_graph(2), ax, classes={0: "a class with a long name", 1: "b"})
    ax.figure.draw_without_rendering()
    assert ax.bbox.x1 < ax.get_legend().get_window_extent().x0
    assert ax.get_legend().get_window_extent().x1 < ax.figure.bbox.x1
