"""Another model's guesses as evidence."""

import networkx as nx
import pandas as pd
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from pyg_ctxdiff import nn
from pyg_ctxdiff.exceptions import InputWarning
from pyg_ctxdiff.inspection import label_nodes
from pyg_ctxdiff.models import ContextLabelPropagation
from tests import graphs

model = ContextLabelPropagation()
PATH = torch.tensor([[0, 1, 2], [1, 2, 3]])


def clusters(spread=3.0):
    x, y = graphs.blobs((150,) * 3, spread, 60)
    edges, w = nn.KNNAffinity()(x)
    guesses = (torch.randn(450, 3) + 1.3 * torch.eye(3)[y]).softmax(1)
    return Data(x, edges, y=y, edge_weight=w, train_mask=torch.zeros(450).bool()), guesses


def accuracy(scores, data):
    return (scores.argmax(1) == data.y).float().mean()


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("feature_weight", [None, 0])
def test_guesses_alone_get_better_and_are_never_certain(hard, feature_weight):
    data, guesses = clusters(4.0)
    result = ContextLabelPropagation(feature_weight=feature_weight).solve(
        data, y_soft=guesses.argmax(1) if hard else guesses
    )
    assert accuracy(result.scores, data) > accuracy(guesses, data) + 0.12
    assert abs(result.confidence.mean() - accuracy(result.scores, data)) < 0.15
    assert (result.scores > 0).all()
    assert not result.mask.any()


def test_labels_judge_the_guesses():
    data, guesses = clusters()
    data.train_mask = torch.arange(450) % 150 < 5
    alone = accuracy(model(data), data)
    assert accuracy(model(data, y_soft=guesses), data) > alone
    for useless in (guesses[torch.randperm(450)], guesses.roll(1, 1)):
        scores = model(data, y_soft=useless)
        assert accuracy(scores, data) > alone - 0.04
        assert_close(scores[data.train_mask], torch.eye(3)[data.y[data.train_mask]])


def test_guesses_that_know_more_than_the_graph_stay_good():
    data, _ = clusters(1.0)
    guesses = (3 * (torch.randn(450, 3) + 3 * torch.eye(3)[data.y])).softmax(1)
    for count in (0, 5):
        data.train_mask = torch.arange(450) % 150 < count
        assert accuracy(model(data, y_soft=guesses), data) > accuracy(guesses, data) - 0.02


def test_a_class_needs_no_label_of_its_own():
    data, guesses = clusters(4.0)
    data.train_mask = torch.arange(450) < 40
    assert accuracy(model(data, y_soft=guesses), data) > 0.9


def test_wrong_guesses_are_suggested_first():
    data, guesses = clusters(4.0)
    wrong = guesses.argmax(1) != data.y
    assert (
        wrong[model.solve(data, y_soft=guesses).suggest(20)].float().mean()
        > 2 * wrong.float().mean()
    )


def test_guesses_reach_their_neighbours_and_no_further():
    edges = torch.tensor([[0, 2], [1, 3]])
    with pytest.warns(UserWarning, match="No label reaches 1 of the 6"):
        found = model.predict(None, edges, y_soft=torch.tensor([0, -1, 1, -1, 1, -1]))
    assert found.tolist() == [0, 0, 1, 1, 1, -1]


def test_graphs_with_features_are_the_same_in_a_batch():
    (a, for_a), (b, for_b) = clusters(), clusters()
    a.x, b.x, for_a, for_b = (t.double() for t in (a.x, b.x, for_a, for_b))
    a.edge_weight, b.edge_weight, b.train_mask = None, None, torch.arange(450) % 200 == 0
    both = model(Batch.from_data_list([a, b]), y_soft=torch.cat([for_a, for_b]))
    assert_close(both, torch.cat([model(a, y_soft=for_a), model(b, y_soft=for_b)]))


def test_probabilities_as_labels_name_the_argument_for_them():
    with pytest.warns(InputWarning, match="y_soft"):
        model(torch.rand(4, 2).softmax(1), PATH)


@pytest.mark.parametrize(
    ("y_soft", "message"),
    [
        (torch.rand(3, 3), "4 rows"),
        (torch.rand(4, 2), "each of the 3 classes"),
        (torch.rand(4, 3).log(), "softmax"),
        (torch.rand(4), "integers"),
    ],
)
def test_bad_guesses(y_soft, message):
    with pytest.raises((TypeError, ValueError), match=f"'y_soft'.*{message}"):
        model(torch.tensor([0, -1, -1, 2]), PATH, y_soft=y_soft)


def test_label_nodes_takes_guesses_in_every_form():
    graph = nx.relabel_nodes(nx.barbell_graph(10, 0), str)
    truth = {node: "red" if int(node) < 10 else "blue" for node in graph}
    guessed = truth | {"0": "blue", "15": "red"}
    chances = {
        n: {c: 0.7 if c == own else 0.3 for c in ("red", "blue")} for n, own in guessed.items()
    }
    nx.set_node_attributes(graph, guessed, "guess")
    for y_soft in (guessed, "guess", chances, pd.DataFrame(chances).T, pd.Series(guessed)):
        assert label_nodes(graph, None, y_soft=y_soft) == truth
    assert label_nodes(graph, {"0": "blue"}, y_soft=chances)["0"] == "blue"
    with pytest.raises(ValueError, match="no probability for the label 'green'"):
        label_nodes(graph, {"0": "green"}, y_soft=chances)
