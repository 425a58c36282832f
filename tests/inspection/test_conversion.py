from pathlib import Path

import networkx as nx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric import utils
from torch_geometric.data import Batch, Data, HeteroData

from pyg_ctxdiff.inspection import from_networkx, to_networkx
from tests import graphs, reference
from tests.inspection.graphs import through

NAMES = ["a<b", "R&D", "\"q\" 'r'", "café ü"]


def awkward():
    """A one-way edge, a pair with unequal weights, a loop, and an isolated last node."""
    return Data(
        edge_index=torch.tensor([[2, 0, 1, 3], [1, 2, 2, 3]]),
        edge_weight=torch.tensor([0.1, 0.2, 0.3, 0.0]),
        diffusivity=torch.tensor([0.1, 1e-300, 1 / 3, 1], dtype=torch.float64),
        edge_attr=torch.arange(8).view(4, 2),
        x=torch.arange(5 * 12).view(5, 12) / 8,
        metrics=torch.arange(20.0).view(5, 2, 2),
        scores=torch.tensor([[torch.inf], [0], [1], [2], [-torch.inf]]),
        pred=torch.tensor([0, 1, 2, 3, -1]),
        train_mask=torch.tensor([True, False, False, True, False]),
        class_names=NAMES,
    )


def assert_awkward(back):
    for name, value in awkward().items():
        if name != "class_names":
            assert_close(back[name], value, rtol=0, atol=0)
    assert back.pred_name == [*NAMES, ""]


@pytest.mark.parametrize("kind", ["memory", "graphml", "gexf"])
def test_nothing_is_lost(kind, tmp_path):
    graph = to_networkx(awkward())
    assert type(graph) is nx.DiGraph
    assert graph[2][1]["weight"] == pytest.approx(0.1)
    assert graph.nodes[1]["x[11]"] == 23 / 8
    back = from_networkx(through(kind, graph, tmp_path))
    assert_awkward(back)
    lost = {"class_names"} if kind == "gexf" else set()  # GEXF has no graph attributes.
    assert set(back.keys()) == {*awkward().keys(), "num_nodes", "pred_name"} - lost
    assert lost or back.class_names == NAMES


@pytest.mark.parametrize("kind", ["graphml", "gexf"])
def test_stored_files_still_open(kind):
    """These files stand for what users have exported. Never write them again."""
    graph = getattr(nx, f"read_{kind}")(Path(__file__).with_name(f"stored.{kind}"))
    assert_awkward(from_networkx(graph))


@given(
    pairs=st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(1, 2)), max_size=8),
    mirror=st.booleans(),
    kind=st.sampled_from(["memory", "graphml", "gexf"]),
)
def test_any_edges_come_back(pairs, mirror, kind, tmp_path):
    pairs += [(v, u, w) for u, v, w in pairs if u != v] if mirror else []
    table = torch.tensor(pairs, dtype=torch.long).view(-1, 3).T
    data = Data(edge_index=table[:2], edge_weight=table[2] / 4, num_nodes=5)
    back = from_networkx(through(kind, to_networkx(data), tmp_path))
    weights = (4 * back.edge_weight).tolist() if pairs else []
    assert sorted(zip(*back.edge_index.tolist(), weights, strict=True)) == sorted(pairs)
    assert back.num_nodes == 5


def test_a_symmetric_graph_is_undirected():
    edges, weight = graphs.random_graph(10, 20)
    data = Data(edge_index=edges, edge_weight=weight, num_nodes=10)
    matrix = reference.dense(edges, weight, 10)
    for directed in (False, True):
        graph = to_networkx(data, to_undirected=False if directed else None)
        assert graph.is_directed() == directed
        assert_close(torch.tensor(nx.to_numpy_array(graph)), matrix)
    assert nx.utils.graphs_equal(to_networkx(Data(adj_t=matrix.to_sparse())), to_networkx(data))


def test_as_many_nodes_as_edges():
    values = torch.tensor([1.0, 2.0, 3.0])
    data = Data(edge_index=torch.tensor([[0, 1, 2], [1, 2, 0]]), x=values, class_names=list("abc"))
    data.diffusivity = data.edge_time = data.node_age = data.attention = values
    graph = to_networkx(data)
    assert set(graph.nodes[0]) == {"x", "node_age"}
    assert set(graph[0][1]) == {"diffusivity", "edge_time", "attention"}
    data.flow = values
    with pytest.raises(ValueError, match="'flow' could belong to either"):
        to_networkx(data)
    assert to_networkx(data, edge_attrs=["flow"])[1][2]["flow"] == 2
    assert to_networkx(data, node_attrs="flow").nodes[2]["flow"] == 3
    assert to_networkx(data, graph_attrs=["flow"]).graph["flow[0]"] == 1


def test_a_graphs_own_label_and_name():
    data = Data(edge_index=graphs.path(4), y=torch.tensor([7]), name="chair", size=0.1)
    back = from_networkx(to_networkx(data))
    assert (back.y.tolist(), back.name, back["size"]) == ([7], "chair", 0.1)


@pytest.mark.parametrize("num_hops", [0, 1, 2])
def test_the_subgraph_around_nodes(num_hops):
    data = Data(edge_index=torch.randint(60, (2, 70)).unique(dim=1), x=torch.randn(60))
    data.edge_weight = torch.rand(data.num_edges)
    whole, part = to_networkx(data), to_networkx(data, around=[3, 40], num_hops=num_hops)
    near = [nx.ego_graph(whole, node, num_hops, undirected=True) for node in (3, 40)]
    expected = whole.subgraph({*near[0], *near[1]})
    assert nx.utils.graphs_equal(part.to_directed(), expected)
    back = from_networkx(part)
    assert_close(back.x, data.x[back.n_id])
    assert nx.utils.graphs_equal(to_networkx(back), part)
    assert list(to_networkx(back, around={40}, num_hops=0)) == [40]
    assert len(to_networkx(back, around=[])) == 0


def test_a_graph_from_elsewhere():
    graph = nx.Graph([("b", "a", {"weight": 2, "kind": "road"}), ("a", "007", {"kind": "rail"})])
    nx.set_node_attributes(graph, {"a": [0, 1], "b": [2, 3], "007": [4, 5]}, "kind")
    data = from_networkx(graph)
    assert data.n_id == ["b", "a", "007"]
    assert data.edge_index.tolist() == [[1, 0, 2, 1], [0, 1, 1, 2]]
    assert data.edge_weight.tolist() == [2, 2, 1, 1]
    assert data.edge_kind == ["road", "road", "rail", "rail"]
    assert data.kind.tolist() == [[2, 3], [0, 1], [4, 5]]
    graph.nodes["a"]["age"] = 1
    assert from_networkx(graph).age == [None, 1, None]


@pytest.mark.parametrize(
    ("attributes", "options", "message"),
    [
        ({"diffusivity": [1.0]}, {}, "'diffusivity' must have a row for each of the 4 edges"),
        ({"extra": torch.tensor(1j)}, {}, "'extra' must hold real numbers or strings"),
        ({"y": [0, 1, 5], "class_names": ["a", "b"]}, {}, "more classes than"),
        ({"n_id": [0, 0, 1]}, {}, "each node once"),
        ({}, {"around": 3}, "'around' holds 3"),
        ({}, {"edge_attrs": ["flow"]}, "does not have"),
        ({}, {"exclude": ["X"]}, "'exclude' names"),
        ({}, {"include": ["X"]}, "'include' names"),
        ({}, {"to_undirected": "both"}, "'upper' or 'lower'"),
        ({"edge_weight": torch.ones(4), "weight": torch.ones(4)}, {}, "both become 'weight'"),
        ({"num_nodes": 2}, {}, "out of range"),
    ],
)
def test_errors(attributes, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        to_networkx(Data(edge_index=graphs.path(3), **attributes), **options)


def test_names_that_file_formats_use_too(tmp_path):
    data = Data(edge_index=graphs.path(3), id=torch.arange(4), mode="fast", n_id=["1", "5", "9"])
    assert from_networkx(to_networkx(data)).n_id == data.n_id
    back = from_networkx(through("graphml", to_networkx(data), tmp_path))
    assert (back.mode, sorted(back.id.tolist())) == ("fast", [0, 1, 2, 3])


def test_the_class_names_of_a_batch():
    data = Data(edge_index=graphs.path(2), x=torch.ones(2), y=torch.tensor([1, 0]))
    batch = Batch.from_data_list([data.update({"class_names": ["a", "b"]})] * 2)
    assert [name for _, name in to_networkx(batch).nodes(data="y_name")] == list("baba")


def edges_of(graph):
    order = tuple if graph.is_directed() else sorted
    return sorted((*order((u, v)), row["flow"]) for u, v, row in graph.edges(data=True))


@pytest.mark.parametrize("to_undirected", [False, True, "upper", "lower"])
@pytest.mark.parametrize("to_multi", [False, True])
@pytest.mark.parametrize("remove_self_loops", [False, True])
def test_the_options_of_pyg(to_undirected, to_multi, remove_self_loops):
    data = Data(edge_index=torch.randint(5, (2, 30)), flow=torch.arange(30), num_nodes=5)
    options = {"to_undirected": to_undirected, "to_multi": to_multi, "edge_attrs": ["flow"]}
    options["remove_self_loops"] = remove_self_loops
    ours, theirs = to_networkx(data, **options), utils.to_networkx(data, **options)
    assert (type(ours), edges_of(ours)) == (type(theirs), edges_of(theirs))


@pytest.mark.parametrize("groups", [(["b", "a"], ["weight"]), ("all", "all")])
def test_attributes_are_grouped_as_in_pyg(groups):
    graph = nx.DiGraph([(0, 1, {"weight": 0.5, "lanes": 2}), (1, 0, {"weight": 3, "lanes": 1})])
    graph.add_nodes_from([(0, {"a": 1, "b": [0.1, 3]}), (1, {"a": 4, "b": [5, 6.5]})])
    ours, theirs = from_networkx(graph, *groups), utils.from_networkx(graph, *groups)
    assert_close(ours.x, theirs.x.cpu())
    assert_close(ours.edge_attr.flip(0), theirs.edge_attr.cpu())
    assert set(ours.keys()) == {*theirs.keys(), "num_nodes"}
    graph.nodes[0]["a"] = "text"
    with pytest.raises(ValueError, match=r"\['a'\], which must be numbers on every node"):
        from_networkx(graph, ["a"])


def test_attributes_are_chosen_or_left_out():
    graph = to_networkx(awkward(), include=["x", "edge_weight", "pred"])
    assert (set(graph.nodes[0]) - {"pred"}, graph.graph) == ({f"x[{k}]" for k in range(12)}, {})
    always = {"edge_index", "num_nodes"}
    assert set(from_networkx(graph, include=["x"]).keys()) == {*always, "x"}
    assert set(from_networkx(graph, exclude=["x", "weight"]).keys()) == {*always, "pred"}
    with pytest.raises(ValueError, match="'exclude' names"):
        from_networkx(graph, exclude="X")


def library():
    data = HeteroData(year=1999)
    data["paper"].x, data["paper"].y = torch.arange(6.0).view(3, 2), torch.tensor([0, 1, 1])
    data["author"].num_nodes = 2
    data["author", "writes", "paper"].edge_index = torch.tensor([[0, 1, 1], [0, 0, 2]])
    data["author", "writes", "paper"].share = torch.tensor([0.25, 0.75, 1])
    data["paper", "cites", "paper"].edge_index = torch.tensor([[2], [1]])
    return data


def test_a_hetero_graph_has_pygs_types_and_comes_back():
    data = library()
    assert nx.utils.graphs_equal(to_networkx(data, include=[]), utils.to_networkx(data))
    graph = to_networkx(data)
    assert graph.nodes[2] == {"type": "paper", "x[0]": 4, "x[1]": 5, "y": 1}
    assert graph.nodes[4] == {"type": "author"}
    assert graph.edges[4, 0]["share"] == 0.75
    back = from_networkx(graph, node_type="type", edge_type="type")
    assert (back.year, back["author"].num_nodes) == (1999, 2)
    for kind in ("paper", *data.edge_types):
        for name, value in data[kind].items():
            assert_close(back[kind][name], value.cpu())


def test_types_that_share_names_are_told_apart():
    data = library()
    data["paper"].n_id, data["author"].n_id = torch.tensor([5, 6, 7]), torch.tensor([7, 8])
    graph = to_networkx(data, around=("author", 7), num_hops=1)
    assert list(graph.edges) == [(("author", 7), ("paper", 5))]
    data["author"].num_nodes = 1
    with pytest.raises(ValueError, match="within its types' nodes"):
        to_networkx(data)


def test_the_ways_to_give_around():
    data, mask = Data(edge_index=graphs.path(5)), torch.tensor([False, False, True, False, True])
    for around in (mask, mask.nonzero(), tuple(mask.tolist()), mask.cpu().numpy(), (2, 4), {2, 4}):
        assert list(to_networkx(data, around=around, num_hops=0)) == [2, 4]
