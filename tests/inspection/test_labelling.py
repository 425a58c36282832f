import copy

import networkx as nx
import numpy as np
import pytest
import torch
from networkx.algorithms import node_classification

from pyg_ctxdiff.exceptions import InputWarning, UnreachedWarning
from pyg_ctxdiff.inspection import (
    from_networkx,
    label_nodes,
    report,
    strongest_path,
    to_networkx,
    writable,
)
from pyg_ctxdiff.models import ContextLabelPropagation
from tests.inspection.graphs import assert_equal, through
from tests.memory import peak_bytes


def barbell():
    """Two cliques, abcd and efgh, which the edge d–e joins."""
    return nx.relabel_nodes(nx.barbell_graph(4, 0), dict(enumerate("abcdefgh")))


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
@pytest.mark.parametrize("labels", [("F", "M"), (-1, 1), (True, False), ((1, 2), "1"), (10**9, 0)])
def test_any_names_and_labels(kind, labels):
    names = [(0, 1), "b", 3, np.int64(4), frozenset("e"), 5.5, "", ("h",)]
    graph = kind([(names[u], names[v]) for u, v in nx.barbell_graph(4, 0).edges])
    before = copy.deepcopy(graph)
    found = label_nodes(graph, {names[0]: labels[0], names[7]: labels[1]})
    assert found == {name: labels[place // 4] for place, name in enumerate(names)}
    assert_equal(before, graph)
    label_nodes(graph, {names[0]: labels[0], names[7]: labels[1]}, write=True)
    assert report(graph).classes == dict.fromkeys(labels, 4)
    assert strongest_path(graph, names[3], label=labels[1]) == [names[3], names[4], names[7]]


def test_it_is_the_model_on_the_adjacency_matrix():
    graph = nx.MultiDiGraph(nx.gnm_random_graph(40, 150, seed=0, directed=True))
    graph.add_edges_from([(0, 5), (0, 5), (3, 3)])
    for row in list(graph.edges.values())[::2]:
        row["strength"] = 5 * torch.rand(()).item()
    matrix = torch.tensor(nx.to_numpy_array(graph, weight="strength"))
    y, edges = torch.tensor([2, 0, 1, *[-1] * 37]), matrix.nonzero().T
    model = ContextLabelPropagation("plain", tol=1e-9)
    expected = model(y, edges, edge_weight=matrix[tuple(edges)])
    label_nodes(graph, {0: "c", 1: "a", 2: "b"}, weight="strength", model=model, write=True)
    scores = [[graph.nodes[node][f"scores[{label}]"] for label in "abc"] for node in graph]
    torch.testing.assert_close(torch.tensor(scores, dtype=torch.float64), expected)


def test_fewer_errors_than_networkx_on_a_block_model():
    errors = []
    for seed in range(3):
        graph = nx.planted_partition_graph(4, 100, 0.1, 0.01, seed=seed)
        nx.set_node_attributes(graph, {node: node // 100 for node in range(0, 400, 50)}, "label")
        found = [
            list(label_nodes(graph, "label").values()),
            node_classification.harmonic_function(graph),
            node_classification.local_and_global_consistency(graph),
        ]
        errors.append((np.array(found) != np.arange(400) // 100).mean(1))
    ours, *peers = np.mean(errors, 0)
    assert ours < min(peers)


def test_a_small_block_is_not_outvoted():
    graph = nx.stochastic_block_model([100, 150, 300, 450], 0.004 + 0.036 * np.eye(4), seed=0)
    truth = nx.get_node_attributes(graph, "block")
    found = label_nodes(
        graph, {n: truth[n] for first in (0, 100, 250, 550) for n in range(first, first + 5)}
    )
    assert len(found.items() & truth.items()) > 900


def test_missing_values_are_no_labels_and_negative_ones_are():
    class NotAvailable:  # Like pandas' NA.
        __hash__ = object.__hash__

        def __eq__(self, other):
            return self

    graph, day = barbell(), np.datetime64("2020-01-01", "ns")
    labels = {"a": -1, "b": NotAvailable(), "c": np.datetime64("NaT", "s"), "h": day}
    assert list(label_nodes(graph, labels, write=True).values()) == [-1] * 4 + [day] * 4
    assert report(graph.subgraph("bc")).classes == {-1: 2}


def test_minus_one_on_most_of_the_listed_nodes_is_no_class():
    with pytest.warns(InputWarning, match="Most of 'labels' is -1"):
        found = label_nodes(nx.path_graph(8), {0: 0, 1: -1, 2: -1, 3: -1, 7: 1})
    assert list(found.values()) == [0] * 4 + [1] * 4


def test_annotate_replaces_the_results():
    graph = barbell()
    label_nodes(graph, {"a": "F", "h": "M"}, write=True)
    data = from_networkx(graph)
    data.y = torch.tensor([-1, 0, -1, -1, -1, -1, 1, -1], device="cpu")
    assert strongest_path(ContextLabelPropagation().annotate(data), "c") == ["c", "b"]


def test_a_node_that_no_label_reaches_gets_none():
    graph = barbell()
    graph.add_edges_from([("x", "y"), ("a", "z", {"weight": 0})])
    with pytest.warns(UnreachedWarning, match="3 of 11 nodes, such as 'x'") as caught:
        found = label_nodes(graph, {"a": 0, "h": 1, "b": None, "c": np.nan}, write=True)
    assert len(caught) == 1
    assert [found[node] for node in "bcxyz"] == [0, 0, None, None, None]
    assert report(graph).unreached == ["x", "y", "z"]


@pytest.mark.parametrize("names", ["words", "income", ["age", "words"], ["income", "age"]])
def test_features_label_a_graph_whose_edges_say_little(names):
    graph, rng = nx.random_regular_graph(4, 200, seed=0), np.random.default_rng(0)
    for node, row in graph.nodes.items():
        row.update(words=rng.normal(size=8) + 3 * (node % 2), age=rng.normal(40, 10))
        row["income"] = rng.normal(3e4 * (1 + node % 2), 4e3)
    labels = {node: node % 2 for node in range(20)}
    found = label_nodes(graph, labels, features=names)
    assert np.mean([found[node] == node % 2 for node in graph]) > 0.95


def test_known_class_sizes_move_the_border():
    found = label_nodes(nx.path_graph(40), {0: "a", 39: "b"}, class_prior={"b": 30, "a": 10})
    assert list(found.values()).count("a") == pytest.approx(10, abs=1)


def test_results_replace_older_ones_and_survive_a_file(tmp_path):
    graph = barbell()
    label_nodes(graph, {"b": "old", "g": "older"}, write=True)
    label_nodes(graph, {"a": "F", "h": "M"}, write=True)
    assert set(graph.nodes["b"]) == {"pred", "scores[F]", "scores[M]"}
    assert graph.nodes["a"] == {"pred": "F", "given_label": "F", "scores[F]": 1, "scores[M]": 0}
    data = from_networkx(through("graphml", writable(graph, "graphml"), tmp_path))
    assert_equal(graph, to_networkx(data))
    assert report(data).cut_edges[0][:2] == ("d", "e")
    assert strongest_path(data, "d", label="M") == ["d", "e", "h"]
    with pytest.raises(ValueError, match=r"class 'old'; the classes are \['F', 'M'\]"):
        strongest_path(graph, "d", label="old")


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ({"q": 1}, {}, "'labels' holds 'q', which is not in the graph"),
        ({}, {}, "gives no node a label"),
        (["a"], {}, "must map nodes to labels"),
        ({"a": [1]}, {}, "node 'a' must be hashable"),
        ("club", {}, "'club', which no node has"),
        ({"a": 1}, {"weight": "length"}, "'length', which no edge has"),
        ({"a": 1}, {"weight": "sign"}, r"\('b', 'a'\) has the 'sign' -1"),
        ({"a": 1}, {"weight": "text"}, "has the 'text' '2'"),
        ({"a": 1}, {"features": "age"}, "'age' must be a finite number"),
        ({"a": 1}, {"features": ["height"]}, "'features' names"),
        ({"a": 1}, {"class_prior": {2: 1}}, "'class_prior' must map"),
        ({"a": 1}, {"model": "poisson"}, "'model' must be"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(labels, options, message):
    graph = barbell()
    graph.edges["a", "b"].update(sign=-1, text="2")
    graph.nodes["a"]["age"] = 3
    before = copy.deepcopy(graph)
    with pytest.raises((TypeError, ValueError), match=message):
        label_nodes(graph, labels, write=True, **options)
    assert_equal(before, graph)


def test_the_tensor_model_points_to_label_nodes():
    with pytest.raises(TypeError, match=r"use inspection\.label_nodes"):
        ContextLabelPropagation().predict(nx.path_graph(3))


def test_many_components_with_classes_of_their_own_take_little_memory():
    graph = nx.Graph((4 * part + k, 4 * part + k + 1) for part in range(3000) for k in range(3))
    labels = {node: f"c{node // 2}" for node in graph if node % 4 in (0, 3)}
    found = label_nodes(graph, labels)
    assert found == {node: f"c{node // 2}" for node in graph}
    scores = 4 * len(graph) * len(labels)
    assert peak_bytes(lambda: label_nodes(graph, labels), torch.device("cpu")) < scores / 10


def test_scores_are_written_under_their_own_classes():
    graph = nx.disjoint_union_all([nx.path_graph(4)] * 3)
    label_nodes(graph, {0: "a", 3: "c", 4: "c", 7: "b", 8: "b"}, write=True)
    scores = np.array([[row[f"scores[{c}]"] for c in "abc"] for row in graph.nodes.values()])
    y = torch.tensor([0, -1, -1, 2, 2, -1, -1, 1, 1, -1, -1, -1])
    expected = ContextLabelPropagation()(y, torch.tensor(list(graph.edges)).T)
    np.testing.assert_allclose(scores, expected.cpu(), atol=1e-3)
