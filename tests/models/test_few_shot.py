import networkx as nx
import pytest
import torch
from torch.nn import BatchNorm1d, Flatten, Sequential
from torch.nn.functional import binary_cross_entropy, nll_loss, one_hot
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from pyg_ctxdiff.episodes import Episodes
from pyg_ctxdiff.inspection import to_networkx
from pyg_ctxdiff.models import ContextLabelPropagation, FewShotEGNN, PropagationSettings
from pyg_ctxdiff.nn import KNNAffinity
from tests import reference_few_shot as reference

every_mode = pytest.mark.parametrize(
    "options",
    [{}, {"tmd": True}, {"transductive": False}, {"transductive": False, "tmd": True}],
    ids=str,
)


def episode(shots=(1, 1, 1), queries=(1, 2, 6), unlabelled=(0, 0, 0)):
    counts = torch.tensor([shots, queries, unlabelled])
    kind, y = torch.unravel_index(torch.repeat_interleave(counts.flatten()), counts.shape)
    x = torch.randn(len(y), 6, dtype=torch.float64) + 3 + torch.eye(6)[y]
    return shuffled(Data(x, y=y, train_mask=kind == 0, test_mask=kind == 1))[0]


def shuffled(data):
    order = torch.randperm(data.num_nodes)
    return Data(**{key: value[order] for key, value in data.items()}), order


def make(**options):
    encoder = Sequential(Flatten(), BatchNorm1d(6))
    return FewShotEGNN(6, encoder=encoder, hidden_channels=8, **options).double().eval()


def known(data):
    return one_hot(data.y).double() * data.train_mask[:, None]


@every_mode
def test_episodes_of_any_shape_equal_the_equations(options):
    model = make(**options)
    episodes = [episode(), episode((3, 1), (0, 4), (2, 1)), episode((2,) * 4, (1,) * 4, (0,) * 4)]
    batch, expected = Batch.from_data_list(episodes), []
    for data in episodes:
        rows = reference.transductive(model, data.x, known(data))
        if not model.transductive:
            rows = reference.inductive(model, data.x, known(data), data.test_mask)
        expected.append(torch.nn.functional.pad(rows, (0, 4 - rows.size(1))))
    assert_close(model(batch), torch.cat(expected))
    del batch.ptr
    moved, order = shuffled(batch)
    assert_close(model(moved), torch.cat(expected)[order])


@every_mode
def test_query_labels_reach_no_prediction(options):
    model, data = make(**options), episode(unlabelled=(1, 0, 1))
    expected = model(data)
    for garbage in (-1, 0, 99):
        assert torch.equal(model(data, data.y.where(data.train_mask, garbage)), expected)


@every_mode
def test_only_transductive_queries_see_each_other(options):
    model, data = make(**options), episode()
    query, *others = data.test_mask.nonzero()[:, 0].tolist()
    data.x.requires_grad_()
    seen = torch.autograd.grad(model(data)[query, 0], data.x)[0].any(1)
    assert seen[data.train_mask].all()
    assert seen[others].tolist() == [model.transductive] * len(others)


def test_the_losses():
    model, data = make(), episode((2, 1, 1), unlabelled=(1, 1, 0))
    counted, same = data.train_mask | data.test_mask, data.y[:, None] == data.y
    pairs = (data.test_mask[:, None] | data.test_mask) & counted[:, None] & counted
    pairs.fill_diagonal_(False)
    layers = reference.edge_labels(model, data.x, known(data))
    on_edges = sum(
        weight * binary_cross_entropy(e[0, pairs & part], same[pairs & part].double())
        for weight, e in zip((0.5, 0.5, 1), layers, strict=True)
        for part in (same, ~same)
    )
    on_classes = nll_loss(model(data)[data.test_mask].log(), data.y[data.test_mask])
    data.y[~counted] = -1
    assert_close(model.loss(data, edge_share=1), on_edges)
    assert_close(model.loss(data, edge_share=0.25), 0.25 * on_edges + 0.75 * on_classes)


def test_a_query_of_an_unsupported_class_is_left_out_of_the_class_loss():
    model, data = make(), episode((1, 1, 0))
    chosen = data.test_mask & (data.y < 2)
    assert_close(
        model.loss(data, edge_share=0), nll_loss(model(data)[chosen].log(), data.y[chosen])
    )


@every_mode
@pytest.mark.slow
def test_it_learns_and_carries_over_to_another_way_and_shot(options):
    """Half of the features tell the class, and the other half are louder noise."""
    y = torch.arange(200).repeat(8)
    x = torch.cat(
        [torch.randn(200, 8)[y] + 0.1 * torch.randn(1600, 8), 3 * torch.randn(1600, 8)], 1
    )
    model = FewShotEGNN(16, hidden_channels=16, **options)
    test = Batch.from_data_list(list(Episodes(x[y < 40], y[y < 40], 20, way=6, shot=2, queries=4)))

    def accuracy():
        return (model.predict(test) == test.y)[test.test_mask].float().mean()

    before, optimizer = accuracy(), torch.optim.Adam(model.parameters(), 0.02)
    for data in Episodes(x[y >= 40], y[y >= 40], 200, way=5, queries=3, concentration=2):
        optimizer.zero_grad()
        model.loss(data).backward()
        optimizer.step()
    assert before < 0.5 < 0.85 < accuracy()


def test_stating_the_defaults_changes_nothing():
    model, data = make(transductive=False), episode(unlabelled=(1, 1, 1))
    assert_close(model(data, mask=data.train_mask), model(data))
    assert_close(model.loss(data, num_classes=8), model.loss(data))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_model_in_half_precision(dtype):
    model, data = FewShotEGNN(6, tmd=True).to(dtype), episode()
    out = model(data.x.to(dtype), data.y, data.train_mask)
    assert_close(out, model.double()(data).to(dtype), atol=0.1, rtol=0)


@every_mode
def test_steep_edge_networks_keep_gradients_finite(options):
    model, data = FewShotEGNN(6, num_layers=8, **options), episode((2, 2, 1))
    for layer in model.layers:
        layer.edges.nn.log_slope.data.fill_(5)
    model.loss(data.x.float(), data.y, data.train_mask).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_an_episode_without_a_label_is_predicted_as_minus_one():
    batch = Batch.from_data_list([episode(), episode(shots=(0, 0, 0))])
    assert torch.equal(make().predict(batch) == -1, batch.batch == 1)


def test_an_episode_exports_to_networkx(tmp_path):
    model, data = make(), episode()
    data.node_sample = torch.arange(100, 112)
    nx.write_graphml(to_networkx(model.annotate(data)), tmp_path / "episode.graphml")
    graph = nx.read_graphml(tmp_path / "episode.graphml", node_type=int)
    assert graph.nodes[3]["node_sample"] == 103
    assert [graph.nodes[n]["pred"] for n in range(12)] == model.predict(data).tolist()
    for layer, e in enumerate(reference.edge_labels(model, data.x, known(data)), start=1):
        matrix = nx.to_numpy_array(graph, range(12), weight=f"edge_label[{layer}]")
        assert_close(torch.tensor(matrix).T, e[0])


def test_label_propagation_on_a_batch_of_episodes_needs_no_training():
    """The classes are concentric rings, on which the nearest support is no guide."""
    y, angle = torch.arange(3).repeat(80), (torch.arange(240) // 3) * torch.pi / 40
    x = (2 + y[:, None]) * torch.stack([angle.cos(), angle.sin()], dim=1)
    batch = Batch.from_data_list(list(Episodes(x, y, 4, way=3, queries=79)))
    edge_index, weight = KNNAffinity(4)(batch.x, batch.batch)
    labels = ContextLabelPropagation().predict(batch, edge_index, edge_weight=weight)
    assert torch.equal(labels, batch.y)


def test_errors():
    data = episode()
    for transductive in (True, False):
        with pytest.raises(ValueError, match=r"more than 20 pairs.*ContextLabelPropagation"):
            make(max_edges=20, transductive=transductive)(data)
    with pytest.raises(ValueError, match="'query_mask' includes a labelled support"):
        make()(data, query_mask=data.train_mask)
    with pytest.raises(ValueError, match=r"'encoder\(x\)' must have shape \[N, 5\]"):
        FewShotEGNN(5, encoder=Flatten())(data)
    with pytest.raises(ValueError, match="'edge_share'"):
        make().loss(data, edge_share=2)
    with pytest.raises(ValueError, match="needs queries: pass 'mask'"):
        make().loss(data.x, data.y)
    with pytest.raises(ValueError, match="the class of each query"):
        make().loss(data.x, data.y.where(data.train_mask, -1))


def test_propagation_is_joined_by_the_number_of_queries():
    x, y = torch.randn(33, 6).double(), torch.tensor([0, 1, 2] + [-1] * 30)
    model = FewShotEGNN(6).double().eval()
    alone, views = model(x, y), (x, model.embed(x).detach())
    points = torch.cat([torch.nn.functional.normalize(v - v.mean(0)) for v in views], 1)
    edges, weight = KNNAffinity(8)(points)
    settings = PropagationSettings(read_out=False)
    flow = ContextLabelPropagation(settings=settings)(y, edges, edge_weight=weight)
    expected = ((flow + 1e-3).log() * 10 / 12 + (alone + 1e-3).log() * 2 / 12).softmax(1)
    model.propagate = True
    assert_close(model(x, y), torch.cat([alone[:3], expected[3:]]))


def test_propagation_keeps_to_each_episode():
    """The second lacks a class, and the third has no label."""
    x, batch = torch.randn(40, 6).double(), torch.arange(40) // 16
    y = torch.full((40,), -1).index_put((torch.tensor([0, 1, 2, 16, 17]),), torch.arange(5) % 3)
    model = FewShotEGNN(6, propagate=True).double().eval()
    out = model(x, y, batch=batch)
    assert_close(out[:16], model(x[:16], y[:16]))
    assert_close(out[16:32, :2], model(x[16:32], y[16:32]))
    assert not out[16:, 2].any()
    assert not out[32:].any()
    assert model(x[:5], y[:5].clamp(max=0)).tolist() == [[1.0]] * 5
    model.transductive = False
    with pytest.raises(ValueError, match="needs 'transductive'"):
        model(x, y)
