"""The labelling loop on tensors, and its parts against references."""

from itertools import combinations

import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.utils import to_dense_adj

from pyg_ctxdiff import ops
from pyg_ctxdiff.graph import prepare
from pyg_ctxdiff.graph.components import reach
from pyg_ctxdiff.models import ContextLabelPropagation, choose_nodes
from pyg_ctxdiff.models.labeling.cover import cover
from pyg_ctxdiff.nn import KNNAffinity
from tests import graphs

solve = ContextLabelPropagation().solve


def clusters(sizes=(80, 80, 80), per_class=12, spread=3.0, features=5):
    x, y = graphs.blobs(list(sizes), spread, features)
    edge_index, edge_weight = KNNAffinity(8)(x.double())
    mask = torch.zeros_like(y, dtype=torch.bool)
    mask[graphs.first_of_each_class(y, per_class)] = True
    return Data(x.double(), edge_index, y=y, edge_weight=edge_weight, train_mask=mask)


def test_the_cover_is_near_the_best_of_all():
    points, need = torch.rand(16, 2), 0.5 + torch.rand(16)
    likeness = (-8 * torch.cdist(points, points) ** 2).exp()

    def value(picks):
        return likeness[:, [0, *picks]].amax(1) @ need

    picks = cover(lambda a, b: likeness[a][:, b], need, torch.ones(16), torch.tensor([0]), 3)
    assert value(picks.tolist()) > 0.98 * max(map(value, combinations(range(1, 16), 3)))


def test_a_large_grid_is_covered_evenly():
    """It takes the paths for large graphs: coarsening, sampling, and several rounds."""
    places = torch.cartesian_prod(torch.arange(120.0), torch.arange(120.0))

    def radius(nodes):
        return torch.cdist(places, places[nodes]).amin(1).square().mean().sqrt()

    for count in (16, 300):
        nodes = choose_nodes(graphs.lattice(120), count)
        assert len(nodes.unique()) == count
        # A square lattice of picks has 0.41, and random picks have 0.58.
        assert radius(nodes) < 0.52 * 120 / count**0.5


def test_choices_repeat_and_leave_the_global_generator_alone():
    data, state = clusters(), torch.get_rng_state()
    first, second = (choose_nodes(data.edge_index, 3, data.edge_weight, x=data.x) for _ in "ab")
    assert torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), state)
    assert data.y[first].sort().values.tolist() == [0, 1, 2]


def test_an_explanation_follows_the_dense_greens_function():
    data = clusters(per_class=4, spread=2.0)
    result = ContextLabelPropagation(None, feature_weight=0).solve(data)
    labelled, graph = data.train_mask.nonzero()[:, 0], prepare(data.edge_index, 240)
    leak = 0.045 / (1 + reach(graph, labelled).hops.double().pow(4).mean()).sqrt()
    weights = to_dense_adj(data.edge_index, None, data.edge_weight)[0]
    green = torch.linalg.inv((1 + leak) * ops.edge_sum(data.edge_weight, graph).diag() - weights)
    for node in (20, 100, 239):
        arriving = green[node, labelled]
        excess = (arriving - arriving.mean()).clamp(min=0) * (
            data.y[labelled] == result.labels[node]
        )
        found = torch.zeros(240).double().index_copy_(0, *result.explain(node))
        assert_close(found[labelled], normalize(excess, 1, 0), atol=0.02, rtol=0)


@pytest.mark.parametrize("with_x", [False, True])
@pytest.mark.parametrize("distrust", [False, True])
def test_each_graph_of_a_batch_gets_what_it_gets_alone(with_x, distrust):
    parts = [clusters(features=30), clusters((60, 90), 16, 2.5, 30)]
    parts[0].y[0] = 2
    model = ContextLabelPropagation(distrust=distrust, tol=1e-8)
    *alone, both = (
        model.solve(data, num_classes=3, x=data.x if with_x else None)
        for data in (*parts, Batch.from_data_list(parts))
    )
    for name in ("mask", "probabilities", "label_quality"):
        expected = torch.cat([getattr(result, name) for result in alone])
        assert_close(getattr(both, name), expected, atol=2e-3, rtol=0, equal_nan=True)
    (nodes, shares), (expected_nodes, expected) = both.explain(300), alone[1].explain(60)
    assert_close(
        (nodes[:3] - 240, shares[:3]), (expected_nodes[:3], expected[:3]), atol=0.01, rtol=0
    )


def test_distrust_overrules_a_wrong_label_but_never_a_whole_class():
    data = clusters(spread=6.0)
    data.y[0] = 1
    trusting, wary = solve(data), ContextLabelPropagation(distrust=True).solve(data)
    assert trusting.label_quality.nan_to_num(1).argmin() == 0
    assert (trusting.labels[0], wary.labels[0], wary.mask[0]) == (1, 0, False)
    assert 0 not in wary.suggest(240)
    data.y[0] = 3
    assert ContextLabelPropagation(distrust=True).predict(data)[0] == 3


def test_distrust_keeps_both_labels_of_a_class_in_two_parts():
    data = clusters(spread=6.0)
    data.y[0] = data.y[80] = 3
    wary = ContextLabelPropagation(distrust=True).solve(data)
    assert wary.labels[[0, 80]].tolist() == [3, 3]


def test_unreached_nodes_have_no_confidence_and_are_novel_and_suggested():
    data = clusters()
    result = solve(
        torch.cat([data.y, data.y[:1]]),
        data.edge_index,
        data.train_mask.nonzero()[:, 0],
        quiet=True,
    )
    assert_close(result.probabilities.sum(1), (torch.arange(241) < 240).float())
    assert (result.confidence[240], result.novelty()[240]) == (0, 100)
    assert result.suggest(3)[0] == 240
    assert [len(part) for part in result.explain(240)] == [0, 0]


def test_far_rows_are_novel():
    data = clusters()
    new = torch.cat([graphs.blobs([20, 20, 20], 3.0)[0], torch.randn(20, 5) - 4]).double()
    novelty = solve(data).novelty(data.x, new)
    assert novelty[:60].max() < novelty[60:].min()


def test_a_warm_start_notices_other_features():
    data, model = clusters(features=30), ContextLabelPropagation(feature_weight=1)
    x = data.x.clone()
    first = model.solve(data, x=x)
    x.copy_(x.roll(40, 0))
    assert_close(model.solve(data, x=x, init=first).scores, model(data, x=x), atol=0.01, rtol=0)
    assert not torch.allclose(first.scores, model(data, x=x), atol=0.1)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda result, x: result.explain(240), "out of range"),
        (lambda result, x: result.suggest(-1), "'n'"),
        (lambda result, x: result.novelty(new=x), "'new' needs 'x'"),
        (lambda result, x: result.novelty(x[1:]), "'x' must have shape"),
        (lambda result, x: result.novelty(x, x[:, 1:]), "as many columns"),
    ],
)
def test_bad_input(call, text):
    data = clusters()
    with pytest.raises(ValueError, match=text):
        call(solve(data), data.x)
