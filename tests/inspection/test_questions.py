from itertools import pairwise

import networkx as nx
import pytest
import torch
from torch_geometric.data import Data

from pyg_ctxdiff.inspection import label_nodes, report, strongest_path, to_networkx
from pyg_ctxdiff.models import ContextLabelPropagation
from tests import graphs, reference


@pytest.fixture
def barbell():
    """Two cliques joined by the edge 4–5, an unlabelled pair, and an isolated node."""
    edges = torch.tensor([*nx.barbell_graph(5, 0).edges, (10, 11)]).T
    y = torch.tensor([0, *[-1] * 8, 1, -1, -1, -1])
    with pytest.warns(UserWarning, match="No label reaches 3"):
        return ContextLabelPropagation().annotate(
            Data(edge_index=torch.cat([edges, edges.flip(0)], dim=1), y=y)
        )


@pytest.mark.parametrize("convert", [lambda data: data, to_networkx])
def test_the_report(barbell, convert):
    found = report(convert(barbell), top=2)
    assert found.components == [set(range(10)), {10, 11}, {12}]
    assert found.unreached == [10, 11, 12]
    assert found.hubs == [(4, 5), (5, 5)]
    assert found.cut_edges[0][:2] == (4, 5)
    assert "Unreached nodes: 3 (10, 11, 12)" in str(found)


def test_a_report_before_any_propagation(barbell):
    one_way = barbell.edge_index[:, :22]
    found = report(Data(edge_index=one_way, train_mask=barbell.train_mask, num_nodes=13), top=1)
    assert (found.unreached, found.hubs, found.cut_edges) == ([10, 11, 12], [(4, 5)], [])


def test_why_this_label_and_why_not_the_other(barbell):
    assert strongest_path(barbell, torch.tensor(4)) == [4, 0]
    assert strongest_path(barbell, 4, label=1) == [4, 5, 9]
    assert strongest_path(barbell, 9) == [9]
    with pytest.raises(ValueError, match="no path leads from node 10 to a labelled node"):
        strongest_path(barbell, 10)
    with pytest.raises(ValueError, match="not in the graph"):
        strongest_path(barbell, 13)


def test_no_other_path_conducts_better():
    edges = torch.cat([graphs.path(7), torch.randint(7, (2, 12))], dim=1)  # Loops and repeats too.
    w, q = torch.rand(2, edges.size(1)) ** 3
    data = Data(edge_index=edges, edge_weight=w, diffusivity=q, pred=torch.zeros(7).long())
    data.train_mask = torch.arange(7) >= 5
    conductance = reference.dense(edges, w * q, 7)
    conductance = conductance + conductance.T
    paths = nx.all_simple_paths(nx.Graph(edges.T.tolist()), 0, [5, 6])
    best = min(paths, key=lambda path: sum(1 / conductance[u, v] for u, v in pairwise(path)))
    assert strongest_path(data, 0) == best


def test_a_misclassified_training_node_still_stands_for_its_label(barbell):
    barbell.pred[0] = 1
    assert strongest_path(barbell, 4, label=1) == [4, 5, 9]


def test_columns_count_as_vectors(barbell):
    barbell.diffusivity, barbell.y = barbell.diffusivity[:, None], barbell.y[:, None]
    assert report(barbell).cut_edges[0][:2] == (4, 5)
    assert strongest_path(barbell, 4) == [4, 0]
    barbell.train_mask = barbell.train_mask[:, None].expand(-1, 3)
    with pytest.raises(ValueError, match="'train_mask' must be a vector"):
        report(barbell)


def test_the_names_of_numbered_classes(barbell):
    barbell.class_names = ["M", "F"]
    assert strongest_path(barbell, 4, label="F") == strongest_path(barbell, 4, label=1) == [4, 5, 9]
    assert "Classes: M (5), F (5)" in str(report(barbell))


@pytest.mark.parametrize(("weight", "expected"), [("calls", [0, 1, 2]), (None, [0, 2])])
def test_a_path_has_the_weights_that_the_labels_had(weight, expected):
    graph = nx.cycle_graph(3)
    nx.set_edge_attributes(graph, {(0, 1): 50, (1, 2): 50, (0, 2): 1}, weight or "weight")
    label_nodes(graph, {2: "red"}, weight=weight, write=True)
    assert strongest_path(graph, 0) == expected
