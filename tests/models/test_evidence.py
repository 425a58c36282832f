"""Features as evidence in label propagation."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.utils import stochastic_blockmodel_graph

from pyg_ctxdiff import nn
from pyg_ctxdiff.exceptions import UnusedOptionWarning
from pyg_ctxdiff.graph import knn
from pyg_ctxdiff.models import ClassModel, ContextLabelPropagation, PropagationSettings
from pyg_ctxdiff.models.label_propagation.readout.network import WEIGHTS, WEIGHTS_FOR_GUESSES
from tests import graphs

model, exact = ContextLabelPropagation(), ContextLabelPropagation(tol=1e-10)


def embeddings(sizes=(80, 80, 80), features=60, spread=3.0, labels=3):
    """Wide clusters in many dimensions, whose nearest neighbours are often of another class."""
    x, y = graphs.blobs(sizes, spread, features)
    x, given = x.double(), graphs.first_of_each_class(y, labels)
    return x, y, given, *nn.KNNAffinity()(x)


def errors(labels, y):
    return int((labels != y).sum())


def test_embeddings_are_labelled_better_than_by_the_graph_alone():
    x, y, given, edges, w = embeddings((200,) * 4, 100, 3.5)
    result = model.solve(y, edges, given, w, x=x)
    assert result.feature_weight.tolist() == [1]
    assert errors(result.labels, y) < 0.85 * errors(model.predict(y, edges, given, w), y)


def test_curved_classes_are_left_to_the_graph():
    angle, y = 6.283 * torch.rand(400), torch.arange(400) % 2
    x = torch.stack([angle.cos(), angle.sin()], 1) * (1 + y[:, None]) + 0.05 * torch.randn(400, 2)
    edges, w = nn.KNNAffinity()(x)
    assert errors(model.predict(y, edges, torch.arange(8), w, x=x), y) == 0


def citations():
    """A noisy graph with lone nodes, and words that tell of the topic."""
    y = torch.arange(600) // 200
    edges = stochastic_blockmodel_graph([200] * 3, 0.002 + 0.012 * torch.eye(3)).to(y.device)
    words = torch.rand(600, 1500) < 0.01 + 0.04 * (torch.arange(1500) % 10 == y[:, None])
    return words.float(), y, graphs.first_of_each_class(y, 15), edges


@pytest.mark.parametrize("layout", [torch.strided, torch.sparse_coo, torch.sparse_csr])
def test_words_on_a_given_graph_also_label_its_islands(layout):
    x, y, given, edges = citations()
    alone = model.solve(y, edges, given, quiet=True).labels
    labels = model.predict(
        y, edges, given, x=x if layout == torch.strided else x.to_sparse(layout=layout)
    )
    assert errors(labels, y) < errors(alone, y) / 2
    assert (labels == y)[alone < 0].float().mean() > 0.6


def test_features_of_noise_do_little_harm():
    _, y, given, edges = citations()
    alone = model.solve(y, edges, given, quiet=True).labels
    labels, reached = model.predict(y, edges, given, x=torch.randn(600, 300)), alone >= 0
    assert errors(labels[reached], y[reached]) < errors(alone[reached], y[reached]) + 30


@pytest.mark.parametrize("x", ["constant", "zeros"])
def test_features_that_do_not_vary_change_nothing(x):
    _, y, given, edges = citations()
    x = torch.ones(600, 5) if x == "constant" else torch.zeros(600, 5).to_sparse()
    assert torch.equal(*(model.solve(y, edges, given, x=v, quiet=True).scores for v in (x, None)))


def test_a_datas_features_count():
    x, y, given, edges, w = embeddings()
    data = Data(x, edges, y=y, edge_weight=w, train_mask=given)
    expected, alone = model(y, edges, given, w, x=x), model(y, edges, given, w)
    assert not torch.allclose(expected, alone, atol=0.1)
    assert torch.equal(model(data), expected)
    assert torch.equal(model(data.update({"x": x.unflatten(1, (2, -1))})), expected)
    assert torch.equal(ContextLabelPropagation(feature_weight=0)(data), alone)
    with pytest.warns(UserWarning, match="only the graph counts"):
        assert torch.equal(model(data.update({"x": x.where(x > 0, torch.nan)})), alone)


def test_order_units_and_offsets_do_not_matter():
    x, y, given, edges, w = embeddings()
    order, expected = torch.randperm(240), exact(y, edges, given, w, x=x)
    place = order.argsort()
    moved = exact(y[order], place[edges], place[given], w * 1e-30, x=1e40 * (x[order] + 100))
    assert_close(moved, expected[order])


@pytest.mark.parametrize("sparse", [False, True])
def test_each_graph_of_a_batch_gets_its_own_result(sparse):
    """They have other classes, are shuffled into each other, and the last has a single class."""
    parts = [embeddings(), embeddings((50, 90), spread=2.5), embeddings((30,))]
    ys = [
        y.where(torch.isin(torch.arange(len(y)), given), -2) + k % 2
        for k, (_, y, given, *_) in enumerate(parts)
    ]
    form = torch.Tensor.to_sparse if sparse else torch.Tensor.clone
    alone = [
        exact(y, e, None, w, x=form(x), num_classes=3)
        for y, (x, _, _, e, w) in zip(ys, parts, strict=True)
    ]
    batch, order = torch.repeat_interleave(torch.tensor([240, 140, 30])), torch.randperm(410)
    edges = torch.cat(
        [part[3] + first for part, first in zip(parts, (0, 240, 380), strict=True)], 1
    )
    x, w = (torch.cat([part[k] for part in parts]) for k in (0, 4))
    result = exact.solve(
        torch.cat(ys)[order], order.argsort()[edges], None, w, batch=batch[order], x=form(x[order])
    )
    assert_close(result.scores, torch.cat(alone)[order])
    assert result.feature_weight.tolist() == [1, 1, 0]


def test_a_partial_weight_blends_the_two():
    x, y, given, edges, w = embeddings()
    none, some, full = (
        ContextLabelPropagation(feature_weight=t)(y, edges, given, w, x=x) for t in (0, 0.25, 1)
    )
    assert_close(some, 0.75 * none + 0.25 * full)


def test_known_sizes_are_met():
    x, y, given, edges, w = embeddings((300, 100, 50), spread=2.0)
    plain, told = (exact(y, edges, given, w, x=x, class_prior=s) for s in (None, y.bincount()))
    assert_close(told.sum(0), y.bincount().double(), atol=0.5, rtol=0)
    assert errors(told.argmax(1), y) < errors(plain.argmax(1), y)


def test_the_class_model_scores_new_rows():
    x, y, given, edges, w = embeddings((200,) * 3, spread=3.5)
    result = model.solve(2 * y, edges, given, w, x=x)
    new, truth = graphs.blobs((100,) * 3, 3.5, 60)
    near, sqdist = knn(x, new, 10, return_sqdist=True)
    inputs = new, near, nn.KNNAffinity().weigh(sqdist, near[1]), result.scores
    scores = ClassModel(result.class_model.state_dict())(*inputs)
    assert_close(scores.sum(1), torch.ones(300).double())
    assert errors(scores.argmax(1), 2 * truth) < errors(result.labels[near[0, ::10]], 2 * truth) / 2
    with pytest.raises(ValueError, match="as wide"):
        result.class_model(new[:, 1:], *inputs[1:])
    with pytest.raises(ValueError, match="'edge_index' must run"):
        result.class_model(new[1:], *inputs[1:])


def test_a_light_label_counts_little():
    y, weight = torch.tensor([0, *[-1] * 29, 0, *[-1] * 9, 1]), torch.ones(41)
    weight[30] = 1e-4
    light, without = (
        model.predict(y, graphs.path(41), label_weight=weight),
        y.where(weight == 1, -1),
    )
    assert light[30] == 0
    assert errors(light, model.predict(without, graphs.path(41))) <= 4
    assert errors(light, model.predict(y, graphs.path(41))) > 8


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.ones(3, 2), "'x' must have 4 rows"),
        (torch.ones(4, 2) / 0, "'x' has a NaN"),
        ((torch.ones(4, 2) / 0).to_sparse(), "'x' has a NaN"),
        (torch.ones(4, 2).double() * 1e100, "'x' has values beyond"),
        ([[1.0]] * 4, "'x' must be a tensor"),
    ],
)
def test_bad_features_are_named(x, message, device):
    with pytest.raises((TypeError, ValueError), match=message):
        model(
            torch.tensor([0, -1, -1, 1]),
            graphs.path(4),
            x=x.to(device) if torch.is_tensor(x) else x,
        )


@pytest.mark.parametrize("scale", [1, 1e-40])
@pytest.mark.parametrize("weak", [1e-4, 1e-6, 1e-20])
@pytest.mark.parametrize(("strong", "places"), [(1e6, [75]), (1e6, [5]), (1e12, [60, 61, 90])])
def test_a_path_splits_at_its_weak_edge_whatever_its_strong_ones(strong, places, weak, scale):
    edges, y = graphs.path(100), torch.tensor([0, *[-1] * 98, 1])
    weight = torch.ones(99).double()
    weight[20], weight[places] = weak, strong
    inputs = y, edges, None, (weight * scale).float()[edges.amin(0)]
    flow = ContextLabelPropagation(settings=PropagationSettings(read_out=False))
    assert flow.predict(*inputs).tolist() == [0] * 21 + [1] * 79
    # Several strong edges leave the read-out in doubt between them and the weak one.
    result = model.solve(*inputs)
    sure = (result.confidence > 0.7) | (len(places) == 1)
    assert torch.equal(result.labels[sure], (torch.arange(100) > 20).long()[sure])


def test_few_wide_rows_need_only_as_many_directions(monkeypatch):
    x, y, given, edges, w = embeddings((10,) * 3, features=1100, spread=30.0)
    widths, qr = [], torch.linalg.qr
    monkeypatch.setattr(torch.linalg, "qr", lambda a: widths.append(a.size(1)) or qr(a))
    assert errors(exact.predict(y, edges, given, w, x=x), y) == 0
    assert max(widths) == 30


@pytest.mark.parametrize("name", ["x", "label_weight"])
def test_the_papers_method_warns_of_what_it_ignores(name):
    y, paper = torch.tensor([0, -1, -1, 1]), ContextLabelPropagation(method="paper")
    with pytest.warns(UnusedOptionWarning, match=f"'{name}'"):
        paper(y, graphs.path(4), **{name: torch.ones(4)})


def test_features_give_no_class_far_beyond_all_that_the_labels_reach():
    """Two islands: one among the first class's rows, and one far from all."""
    x, y, given, edges, _ = embeddings(features=3, spread=4.0)
    x = torch.cat([x, x[10:12] + 0.01, x[10:12] + 30])
    edges = torch.cat([edges, edges.new_tensor([[240, 242], [241, 243]])], 1)
    labels = model.solve(torch.cat([y, y[:4]]), edges, given, x=x, quiet=True).labels
    assert labels[240:].tolist() == [0, 0, -1, -1]


def test_working_in_blocks_changes_nothing(monkeypatch):
    x, y, given, edges, w = embeddings((30,) * 9)
    expected = model(y, edges, given, w, x=x)
    monkeypatch.setattr("pyg_ctxdiff.models.label_propagation.evidence.BLOCK", 50 * 1024)
    monkeypatch.setattr("pyg_ctxdiff.models.label_propagation.readout.network._ROWS", 70)
    assert_close(model(y, edges, given, w, x=x), expected)


def test_the_order_of_the_classes_does_not_matter():
    x, y, given, edges, w = embeddings((20,) * 15)
    order = torch.randperm(15)
    assert_close(exact(order[y], edges, given, w, x=x)[:, order], exact(y, edges, given, w, x=x))


@pytest.mark.parametrize("weights", [WEIGHTS, WEIGHTS_FOR_GUESSES])
def test_the_weights_are_small_plain_arrays(weights):
    assert len(weights.read_bytes()) < 10**6
    with weights.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        assert all(np.isfinite(arrays[name]).all() for name in arrays)


def test_a_single_edge_does_not_set_how_far_the_features_reach():
    x, y, given, *_ = embeddings(features=3, spread=6.0)
    x[9] = x[0] + 0.05
    assert errors(model.predict(y, torch.tensor([[0], [9]]), given, x=x), y) < 5


@pytest.mark.parametrize("with_x", [False, True])
def test_a_lone_node_with_a_soft_label_spoils_nothing(with_x):
    x, y, given, edges, w = embeddings(features=3, spread=6.0)
    labels = torch.zeros(241, 3).index_put_((given, y[given]), torch.ones(()))
    labels[240, :2] = 0.5
    scores = model(labels, edges, None, w, x=torch.cat([x, x[:1] + 1]) if with_x else None)
    assert errors(scores[:240].argmax(1), y) < 5
    assert scores[240].tolist() == [0.5, 0.5, 0]


def test_a_class_model_shares_no_weights_with_later_ones():
    x, y, given, edges, w = embeddings()
    first, second = (model.solve(y, edges, given, w, x=x).class_model for _ in range(2))
    first.state_dict()["network.start.linear.weight"].zero_()
    assert second.state_dict()["network.start.linear.weight"].any()
