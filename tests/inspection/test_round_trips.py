"""From networkx to `Data` and back."""

import inspect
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


@pytest.mark.filterwarnings("ignore::pyg_ctxdiff.exceptions.InputWarning")
@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("make", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_attributes_named_like_networkxs_parameters(kind, make, tmp_path):
    owners = (nx.Graph, make, nx.readwrite.graphml, nx.readwrite.gexf, nx.readwrite.json_graph)
    functions = [f for owner in owners for _, f in inspect.getmembers(owner, inspect.isfunction)]
    names = sorted({name for f in functions for name in inspect.signature(f).parameters})
    assert {"self", "node_for_adding", "u_of_edge"} <= set(names)
    row, graph = {name: f"value of {name}" for name in names}, make([(0, 1), (0, 1)])
    for owner in (*graph.nodes.values(), *graph.edges.values()):
        owner.update(row)
    back = through(kind, writable(graph, kind), tmp_path)
    for level, owners in (("node", back.nodes), ("edge", back.edges)):
        for owner in owners.values():
            assert {name: owner.get(f"{level}_{name}", owner.get(name)) for name in row} == row


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, np.float32("nan")])
def test_json_gets_no_nan_or_infinity(bad):
    graph = nx.Graph([(0, 1, {"weight": bad})], deep={"a": [(1, {"b": bad})]})
    graph.nodes[0].update(array=np.array([1, bad]), tensor=torch.tensor([[bad]]), group={bad})
    with pytest.warns(InputWarning, match="'deep' gets None.*'array'.*'tensor'.*'group'.*'weight'"):
        back = through("json", writable(graph, "json"), None)
    assert back.graph == {"deep": {"a": [[1, {"b": None}]]}}
    assert back.nodes[0] == {"array": [1, None], "tensor": [[None]], "group": [None]}
    assert back.edges[0, 1] == {"weight": None}
    with pytest.warns(InputWarning, match="names become text"):
        assert list(writable(nx.Graph([(0, (1, float(bad)))]), "json")) == ["0", f"(1, {bad})"]


@pytest.mark.parametrize("kind", ["graphml", "gexf"])
@pytest.mark.parametrize("as_default", [False, True])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((1, 0.5), (1.0, 0.5)),
        ((1, "one"), ("1", "one")),
        ((True, 2), ("True", "2")),
        ((2**53 + 1, 0.5), (str(2**53 + 1), "0.5")),
    ],
)
def test_an_attribute_has_one_type_in_xml(kind, as_default, values, expected, tmp_path):
    graph = nx.path_graph(2)
    graph.nodes[0]["a"] = values[0]
    second = graph.graph.setdefault("node_default", {}) if as_default else graph.nodes[1]
    second["a"] = values[1]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fitted = writable(graph, kind)
    assert ["'a' becomes text" in str(w.message) for w in caught] == [True] * (values != expected)
    back = through(kind, fitted, tmp_path)
    second = back.graph["node_default"] if as_default else back.nodes["1"]
    assert repr((back.nodes["0"]["a"], second["a"])) == repr(expected)


@pytest.mark.parametrize("kind", ["graphml", "gexf"])
def test_none_leaves_the_other_numbers_numbers(kind, tmp_path):
    graph = nx.path_graph(2)
    nx.set_node_attributes(graph, {0: None, 1: 31}, "age")
    with pytest.warns(InputWarning, match="'age' is left out where it is None"):
        back = through(kind, writable(graph, kind), tmp_path)
    assert nx.get_node_attributes(back, "age") == {"1": 31}


@pytest.mark.parametrize("kind", FORMATS)
def test_a_default_is_renamed_with_its_attribute(kind, tmp_path):
    graph = nx.Graph([(0, 1)], node_default={"self": 7})
    graph.nodes[1]["self"] = 30
    with pytest.warns(InputWarning, match="'self' is renamed 'node_self'"):
        back = through(kind, writable(graph, kind), tmp_path)
    assert from_networkx(back).node_self.tolist() == [7, 30]


def test_the_lists_of_a_batch_reach_their_nodes_and_edges():
    parts = [nx.DiGraph([("a", "b", {"road": "A1"})]), nx.DiGraph([("c", "d"), ("d", "e")])]
    nx.set_edge_attributes(parts[1], "B2", "road")
    for part in parts:
        nx.set_node_attributes(part, {node: node.upper() for node in part}, "town")
    batch = Batch.from_data_list([from_networkx(part) for part in parts])
    back = to_networkx(batch)
    assert dict(back.nodes(data="town")) == dict(zip("abcde", "ABCDE", strict=True))
    assert list(back.edges(data="road")) == [("a", "b", "A1"), ("c", "d", "B2"), ("d", "e", "B2")]
    assert batch.town == [["A", "B"], ["C", "D", "E"]]
