import numpy as np
import pytest
import torch
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from torch_geometric.data import Data

from pyg_ctxdiff.inspection import plot_flow, plot_graph, plot_metrics, to_networkx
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
