import warnings

import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.semi_supervised import LabelSpreading
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from pyg_ctxdiff import nn
from pyg_ctxdiff.graph import knn_graph
from pyg_ctxdiff.models import ContextLabelPropagation
from tests import graphs, reference

model = ContextLabelPropagation()


def clusters(sizes=(40, 40, 40), spread=3.0, labels=1):
    x, y = graphs.blobs(sizes, spread)
    edges, weight = nn.KNNAffinity()(x)
    mask = torch.zeros(len(y), dtype=torch.bool)
    mask[graphs.first_of_each_class(y, labels)] = True
    return Data(x, edges, y=y, edge_weight=weight, train_mask=mask)


def ends(num_nodes, first=0, last=1):
    return torch.tensor([first, *[-1] * (num_nodes - 2), last])


def test_labels_digits_far_better_than_scikit_learn_in_any_units():
    features, truth = load_digits(return_X_y=True)
    x, y = torch.tensor(features).float(), torch.tensor(truth)
    x += 0.01 * torch.randn_like(x)  # Exact ties would fall either way under rounding.
    given = graphs.first_of_each_class(y, 3)
    predictions = []
    for scale in (1, 1e-3, 1e3):
        edges, weight = nn.KNNAffinity()(x * scale)
        predictions.append(model.predict(y, edges, given, weight))
    assert all(torch.equal(prediction, predictions[0]) for prediction in predictions)

    partial = torch.full_like(y, -1).index_put((given,), y[given]).cpu().numpy()
    peer = LabelSpreading("knn", n_neighbors=10, alpha=0.9, max_iter=500).fit(features, partial)
    assert (predictions[0] != y).float().mean() < 0.7 * (peer.transduction_ != truth).mean()


def test_a_users_module_gives_what_the_built_in_gives():
    class Mine(torch.nn.Module):
        def forward(self, f, edge_index):
            return reference.plain(f, edge_index, 2.0)

    data = clusters()
    data.edge_weight = data.edge_weight.double()
    expected = ContextLabelPropagation("plain", sigma=2.0, tol=1e-10)(data)
    assert_close(ContextLabelPropagation(Mine(), tol=1e-10)(data), expected)


@pytest.mark.parametrize("method", ["poisson", "paper"])
def test_an_unlabelled_component_is_unreached(method):
    edges = torch.cat([graphs.path(4), graphs.path(4) + 4, graphs.path(3) + 8], dim=1)
    y, model = torch.cat([ends(4), ends(4, 1, 2), ends(3, -1, -1)]), ContextLabelPropagation
    with pytest.warns(UserWarning, match="3 of the 11 nodes") as caught:
        scores = model(method=method, sigma=1.0, num_steps=3)(y, edges)
    assert len(caught) == 1
    assert_close(scores.sum(1), (torch.arange(11) < 8).float())
    assert not scores[:4, 2].any()
    assert not scores[4:8, 0].any()
    with pytest.warns(UserWarning, match="No label reaches"):
        labels = model(method=method, sigma=1.0, num_steps=3).predict(y, edges)
    assert labels.tolist() == [0, 0, 1, 1, 1, 1, 2, 2, -1, -1, -1]


def test_components_with_one_class_each():
    edges = torch.cat([graphs.path(4), graphs.path(3) + 4], dim=1)
    scores = model(torch.cat([ends(4, 1, 1), ends(3, -1, 0)]), edges, num_classes=3)
    assert torch.equal(scores, torch.eye(3)[[1, 1, 1, 1, 0, 0, 0]])


def test_a_long_path_splits_in_the_middle():
    assert torch.equal(model.predict(ends(2000), graphs.path(2000)), torch.arange(2000) // 1000)


def test_a_long_tail_takes_the_class_it_hangs_on():
    data = clusters((300, 300), spread=4.0)
    tail = graphs.path(101) + 599
    y = torch.cat([data.y.where(data.train_mask, -1), torch.full((100,), -1)])
    labels = model.predict(y, torch.cat([data.edge_index, tail], dim=1))
    assert labels[599:].tolist() == [1] * 101


def test_unequal_clusters_are_not_forced_to_equal_sizes():
    data = clusters((900, 100), spread=4.0)
    assert (model.predict(data) == data.y).float().mean() > 0.97


@pytest.mark.parametrize("method", ["poisson", "paper"])
def test_a_prior_moves_the_border(method):
    model = ContextLabelPropagation(
        None, method=method, num_steps=400 if method == "paper" else None
    )
    labels = model.predict(ends(40), graphs.path(40), class_prior=[3, 1])
    assert (labels.diff() >= 0).all()
    assert abs(int((labels == 0).sum()) - 30) <= 1


def test_a_prior_counts_the_settled_components_of_its_own_graph():
    edges = torch.cat([graphs.path(100), graphs.path(50) + 100, graphs.path(100) + 150], dim=1)
    y, batch = torch.cat([ends(100), ends(50, 0, 0), ends(100)]), (torch.arange(250) >= 150).long()
    p = model(y, edges, batch=batch, class_prior=[[1, 1], [0.6, 0.4]])[:, 0]
    assert [float(part.sum()) for part in p.split([100, 50, 100])] == pytest.approx(
        [25, 50, 60], abs=0.5
    )


def test_every_form_of_labels_gives_the_same():
    data = clusters()
    y, edges, mask, weight = data.y, data.edge_index, data.train_mask, data.edge_weight
    expected, one_hot = model(y, edges, mask, weight), torch.eye(3)[y]
    assert torch.equal(expected[mask], one_hot[mask])
    for labels, given in [
        (y.where(mask, -1), None),
        (y.where(mask, -1), mask),
        (y.where(mask, 10**12), mask),
        (y.int(), mask.nonzero()[:, 0].int()),
        (y[:, None], mask),
        (one_hot * mask[:, None], None),
        (one_hot.where(mask[:, None], torch.nan), mask),
    ]:
        assert torch.equal(model(labels, edges, given, weight), expected)
    del data.x
    assert torch.equal(model(data), expected)
    adj_t = reference.dense(edges, weight, 120).to_sparse_csr()
    assert torch.equal(model(Data(y=y, adj_t=adj_t, train_mask=mask)), expected)


def test_a_batch_of_data_equals_single_runs():
    items = [clusters((30, 50, 20)), clusters((25, 25, 60), labels=3), clusters((9, 9, 9))]
    expected = torch.cat([model(data) for data in items])
    assert_close(model(Batch.from_data_list(items)), expected, atol=1e-3, rtol=0)


def test_the_graph_is_read_as_undirected():
    x, y = graphs.blobs((30, 30), 2.5)
    given, edges = graphs.first_of_each_class(y), knn_graph(x, 6, loop=True)
    edges = torch.cat([edges, edges[:, :50]], dim=1)
    weight = torch.rand(edges.size(1), dtype=torch.float64)
    matrix = reference.dense(edges, weight, 60).fill_diagonal_(0)
    expected = model(y, ((matrix + matrix.T) / 2).to_sparse(), given)
    assert_close(model(y, edges, given, weight), expected)


def test_an_edge_of_weight_zero_joins_nothing():
    edges = graphs.path(5)
    assert (
        model.predict(ends(5), edges, None, (edges.sum(0) != 1).float()).tolist() == [0] + [1] * 4
    )


@pytest.mark.parametrize("scale", [1e-35, 1e35])
def test_the_scale_of_the_weights_does_not_matter(scale):
    data = clusters()
    assert torch.equal(
        model.predict(data, edge_weight=data.edge_weight * scale), model.predict(data)
    )


def test_a_label_on_an_outlier_does_not_spoil_the_rest():
    data = clusters(spread=4.0, labels=2)
    weight = data.edge_weight * torch.where((data.edge_index == 0).any(0), 1e-30, 1)
    assert (model.predict(data, edge_weight=weight) == data.y).float().mean() > 0.95


def test_stopping_early_names_the_option():
    with pytest.warns(UserWarning, match="raise 'max_iter'"):
        ContextLabelPropagation(max_iter=5)(ends(200), graphs.path(200))
    with pytest.warns(UserWarning, match="raise 'num_steps'"):
        ContextLabelPropagation(method="paper", num_steps=5)(ends(200), graphs.path(200))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model(ends(200), graphs.path(200))


def test_a_progress_bar_only_on_request(capsys):
    model(ends(5), graphs.path(5))
    assert capsys.readouterr().err == ""
    ContextLabelPropagation(progress=True)(ends(5), graphs.path(5))
    assert "4/4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [-1, -1, -1]}, "'y' marks no node"),
        ({"y": [0.0, 1.0, 0.5]}, "'y' must hold integers"),
        ({"mask": [False] * 3}, "'mask' marks no node"),
        ({"mask": [True] * 3}, "node 1, but 'y' gives it no label"),
        ({"mask": [True] * 2}, "'mask' must have shape"),
        ({"mask": [0, 3]}, "'mask' holds an index"),
        ({"num_classes": 1}, "'num_classes' is 1"),
        ({"batch": [0, 0, 1]}, "'batch' puts in different graphs"),
        ({"class_prior": [1, 2, 3]}, "'class_prior' must have shape"),
        ({"class_prior": [1, -2]}, "'class_prior' has a negative"),
        ({"class_prior": [1, 0]}, "'class_prior' is 0"),
    ],
)
def test_errors(change, message):
    change = {k: torch.tensor(v) if isinstance(v, list) else v for k, v in change.items()}
    with pytest.raises((TypeError, ValueError), match=message):
        model(**{"y": ends(3), "edge_index": graphs.path(3), **change})


def test_weights_given_twice():
    with pytest.raises(ValueError, match="only one of them"):
        model(ends(3), torch.ones(3, 3).to_sparse(), edge_weight=torch.ones(9))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": torch.tensor([[0.0], [1], [1], [2]])}, "'y' must hold integers"),
        ({"y": torch.tensor([0, -1, -1, 10**12])}, "number the classes from 0"),
        ({"mask": torch.tensor([1, 0, 0, 1])}, r"pass mask.bool\(\)"),
        ({"class_prior": {0: 1}}, "'class_prior' must hold a number"),
        ({"y": Data(x=torch.eye(4), y=torch.tensor([1]))}, "'y' must have a row per node"),
    ],
)
def test_labels_that_would_be_misread(change, message, device):
    change = {k: v if k == "class_prior" else v.to(device) for k, v in change.items()}
    arguments = {"y": torch.tensor([0, -1, -1, 1]), "edge_index": graphs.path(4)} | change
    with pytest.raises((TypeError, ValueError), match=message):
        ContextLabelPropagation()(**arguments)


def test_priors_have_no_units():
    model, y = ContextLabelPropagation(), torch.tensor([0, -1, -1, -1, -1, 1])
    assert_close(*(model(y, graphs.path(6), class_prior=[s, 2 * s]) for s in (1, 1e40)))


def test_many_labels_of_one_class_do_not_swamp_the_others():
    x, y = graphs.blobs([150] * 5, spread=4.0)
    (edges, weight), model = nn.KNNAffinity()(x), ContextLabelPropagation()
    given = torch.cat([graphs.first_of_each_class(y, 3), torch.arange(3, 100)])
    assert (model.predict(y, edges, given, weight) == 0).sum() < 175


def test_annotate_puts_each_diffusivity_on_the_callers_edge():
    x, y = graphs.blobs([40, 40], spread=2.5)
    edges = torch.cat([nn.KNNAffinity()(x)[0], graphs.path(3) + 80], dim=1)
    y = torch.cat([y, y.new_ones(3)])
    nodes, order = torch.randperm(83), torch.randperm(edges.size(1))
    data = Data(edge_index=nodes.argsort()[edges[:, order]], y=y[nodes], num_nodes=83)
    given, model = nodes.argsort()[[0, 1, 40, 41, 80]], ContextLabelPropagation("plain")
    out = model.annotate(data, mask=given)
    assert "pred" not in data
    assert_close(out.scores, model(data, mask=given))
    assert set(out.train_mask.nonzero()[:, 0].tolist()) == set(given.tolist())
    crossing = torch.ne(*out.pred[out.edge_index])
    assert out.diffusivity[crossing].mean() < 0.4 * out.diffusivity[~crossing].mean()
    assert (out.diffusivity[edges[0, order] >= 80] == 1).all()


def test_annotate_keeps_the_graph_that_it_ran_on():
    y, edges, weight = torch.tensor([0, -1, -1, 1]), graphs.path(4), torch.rand(6)
    out = model.annotate(Data(y=y, edge_weight=torch.ones(2)), edge_index=edges, edge_weight=weight)
    assert_close((out.edge_index, out.edge_weight), (edges, weight))


def test_an_annotated_batch_splits_again():
    labels = [torch.tensor([0, -1, -1, 1]), torch.tensor([1, -1, 0, -1, -1])]
    parts = [Data(x=torch.ones(len(y)), y=y, edge_index=graphs.path(len(y))) for y in labels]
    for alone, split in zip(
        parts, model.annotate(Batch.from_data_list(parts)).to_data_list(), strict=True
    ):
        assert_close(split.to_dict(), model.annotate(alone).to_dict())


def test_the_order_that_large_graphs_are_solved_in_changes_nothing(monkeypatch):
    """Two graphs of a batch, shuffled into each other, and a node that no label reaches."""
    (x, y), batch = graphs.blobs([60, 50, 40], spread=3), torch.randint(2, (150,))
    edges, weight = nn.KNNAffinity(6)(x.double(), batch)
    given = torch.cat([y.where(torch.arange(150) % 5 == 0, -1), torch.tensor([-1])])
    batch, model = torch.nn.functional.pad(batch, (0, 1)), ContextLabelPropagation(tol=1e-10)
    results = []
    for limit in (1000, 10):
        monkeypatch.setattr("pyg_ctxdiff.models.label_propagation.problem._CACHED_NODES", limit)
        with pytest.warns(UserWarning, match="No label reaches 1 "):
            results.append(model(given, edges, None, weight, batch=batch))
    torch.testing.assert_close(*results)
