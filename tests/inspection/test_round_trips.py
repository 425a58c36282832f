"""From networkx to `Data` and back."""

import pickle
import warnings

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Batch
from torch_geometric.transforms import ToUndirected

from pyg_ctxdiff.exceptions import InputWarning
from pyg_ctxdiff.inspection import from_networkx, to_networkx, writable
from pyg_ctxdiff.models import ContextLabelPropagation
from tests.inspection import graphs
from tests.inspection.graphs import any_graph, assert_equal, through

FORMATS = ["graphml", "gexf", "json"]


@pytest.fixture(scope="module")
def generated():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = dict(graphs.generated())
    assert len(found) > 110
    return found


def assert_held_or_named(graph, kind, folder):
    """The file holds the fitted graph, and the warning names all that the fitting changed."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fitted = writable(from_networkx(graph), kind)
    assert [warning.category for warning in caught] in ([], [InputWarning])
    message = str(caught[0].message) if caught else ""
    back = to_networkx(from_networkx(through(kind, fitted, folder)))
    assert (len(back), back.size()) == (len(graph), graph.size())
    if not graphs.same_structure(graph, back):
        assert any(word in message for word in ("nodes' names", "edges' keys", "multigraph"))
    elif not message:
        assert_equal(graph, back)
    else:
        changed = graphs.differences(graph, back, added=False)
        assert all(repr(name) in message for name in changed)


def test_every_generator(generated):
    for graph in generated.values():
        back = to_networkx(from_networkx(graph))
        assert (type(back), list(back)) == (type(graph), list(graph))
        assert nx.utils.graphs_equal(back, graph)


@pytest.mark.parametrize("kind", FORMATS)
def test_every_generator_through_a_file(generated, kind, tmp_path):
    for graph in generated.values():
        assert_held_or_named(graph, kind, tmp_path)


@settings(max_examples=200)
@given(graph=any_graph())
def test_any_graph(graph):
    data = from_networkx(graph)
    for stored in (data, data.clone(), pickle.loads(pickle.dumps(data))):
        assert_equal(graph, to_networkx(stored))


@settings(max_examples=200)
@given(graph=any_graph(), kind=st.sampled_from(FORMATS))
def test_any_graph_through_a_file(graph, kind, tmp_path):
    assert_held_or_named(graph, kind, tmp_path)


@given(graph=any_graph(), random=st.randoms())
def test_any_graph_with_types(graph, random):
    for row in graph.nodes.values():
        row["kind"] = random.choice(["user", "film", 1])
    for place, row in enumerate(graph.edges.values()):
        row.update({"kind": random.choice(["likes", "saw"])} if place != 1 else {})
    assert_equal(graph, to_networkx(from_networkx(graph, node_type="kind", edge_type="kind")))


@pytest.mark.parametrize("kind", FORMATS)
def test_an_ordinary_graph_is_written_without_a_warning(kind, tmp_path):
    graph = nx.karate_club_graph()
    graph.nodes[3]["age"], graph.edges[0, 1]["weight"] = np.int64(31), np.float32(0.5)
    assert_equal(graph, to_networkx(from_networkx(through(kind, writable(graph, kind), tmp_path))))


def test_what_a_format_cannot_hold_is_named_and_kept_in_another_form():
    graph = nx.Graph([(0, 1, {"type": "road"})], partition=[{0}, {1}])
    nx.set_node_attributes(graph, {0: (1, 2), 1: (3, 4)}, "pos")
    with pytest.warns(InputWarning, match="'partition' is left out.*'pos' is split.*'edge_type'"):
        fitted = writable(graph, "gexf")
    assert fitted.nodes[1] == {"pos[0]": 3, "pos[1]": 4}
    assert fitted.edges[0, 1] == {"edge_type": "road"}
    assert graph.nodes[1] == {"pos": (3, 4)}


def test_mixed_and_partial_attributes_keep_their_types():
    graph = nx.Graph([(0, 1, {"weight": 2}), (1, 2), (2, 3, {"weight": 1.0})])
    nx.set_node_attributes(graph, {0: 1, 1: "one", 2: None}, "value")
    data = from_networkx(graph)
    assert data.value == [1, "one", None, None]
    assert data.edge_weight.tolist() == [2, 2, 1, 1, 1, 1]
    back = to_networkx(data)
    assert repr((back.nodes.data(), back.edges.data())) == repr(
        (graph.nodes.data(), graph.edges.data())
    )


def test_defaults_are_filled_in_and_stay_defaults(tmp_path):
    graph = nx.path_graph(3)
    graph.nodes[1]["age"], graph.graph["node_default"] = 30, {"age": 7}
    for kind in ("memory", "graphml"):
        data = from_networkx(through(kind, to_networkx(from_networkx(graph)), tmp_path))
        assert data.age.tolist() == [7, 30, 7]
        assert_equal(graph, to_networkx(data))


def test_changes_to_the_data_reach_the_graph():
    graph = nx.MultiGraph([((0, 0), (0, 1), "a", {"weight": 2}), ((0, 0), (0, 1), "b", {})])
    graph.add_edge((0, 1), (1, 1), "c")
    nx.set_node_attributes(graph, {node: node for node in graph}, "pos")
    data = from_networkx(graph)
    data.pos += 1
    data.edge_weight *= 2
    data.y = torch.tensor([0, -1, 1], device="cpu")
    back = to_networkx(ContextLabelPropagation().annotate(data))
    assert (back.nodes[0, 1]["pos"], back.nodes[0, 1]["pred"]) == ((1, 2), 0)
    assert [edge[2:] for edge in back.edges(keys=True, data="weight")] == [
        ("a", 4),
        ("b", 2),
        ("c", 2),
    ]
    part = to_networkx(data.subgraph(torch.tensor([1, 2], device="cpu")))
    assert list(part.edges(data="weight")) == [((0, 1), (1, 1), 2)]


def test_loaded_graphs_of_any_class_share_a_batch():
    parts = [from_networkx(kind([(0, 1, {"weight": 2})])) for kind in (nx.Graph, nx.MultiDiGraph)]
    assert list(to_networkx(Batch.from_data_list(parts)).edges) == [(0, 1), (1, 0), (2, 3)]


def test_views_convert_like_their_copies():
    graph = nx.MultiDiGraph([(0, 1), (1, 2), (0, 2), (0, 1)])
    for view in (graph.edge_subgraph([(0, 1, 1), (1, 2, 0)]), graph.reverse(copy=False)):
        assert_equal(view.copy(), to_networkx(from_networkx(view)))


def test_a_default_that_nothing_overrides():
    graph = nx.Graph([(0, 1)], edge_default={"weight": 5.0})
    assert from_networkx(graph).edge_weight.tolist() == [5, 5]
    assert_equal(graph, to_networkx(from_networkx(graph)))
    with pytest.warns(InputWarning, match=r"'edge_default' loses \['weight'\]"):
        writable(graph, "graphml")


def test_a_directed_graph_can_be_made_undirected():
    assert type(to_networkx(ToUndirected()(from_networkx(nx.DiGraph([(0, 1)]))))) is nx.Graph


def test_relations_survive_graphml(tmp_path):
    graph = nx.DiGraph([(0, 1, {"type": ("user", "rates", "film")})], user="a graph attribute")
    nx.set_node_attributes(graph, {0: "user", 1: "film"}, "type")
    with pytest.warns(InputWarning, match="'type' is split"):
        graph = through("graphml", writable(graph, "graphml"), tmp_path)
    data = from_networkx(graph, node_type="type", edge_type="type")
    assert (data.edge_types, data.graph_user) == ([("user", "rates", "film")], "a graph attribute")
