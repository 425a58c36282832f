"""The result of label propagation, warm starts, and what a call sorts and holds."""

import pickle

import pytest
import torch
from torch.testing import assert_close

from pyg_ctxdiff import nn, ops
from pyg_ctxdiff.graph import adjacency, prepare
from pyg_ctxdiff.models import ContextLabelPropagation, PropagationSettings
from tests import graphs, reference

model = ContextLabelPropagation()


@pytest.fixture
def task():
    x, y = graphs.blobs([300] * 3, spread=3.5)
    return y, *nn.KNNAffinity()(x), graphs.first_of_each_class(y, 8)


def test_the_result(task):
    y, edges, w, given = task
    result = model.solve(y, edges, given, w)
    assert torch.equal(result.scores, model(y, edges, given, w))
    assert torch.equal(result.labels, result.scores.argmax(1))
    assert torch.equal(result.mask.nonzero()[:, 0], given)
    assert result.converged
    crossing = torch.ne(*result.labels[edges])
    assert result.diffusivity[crossing].mean() < result.diffusivity[~crossing].mean() / 2


@pytest.mark.parametrize("change", ["added", "withdrawn", "none"])
def test_a_warm_start_is_cheaper_and_agrees(task, change):
    y, edges, w, given = task
    first = pickle.loads(pickle.dumps(model.solve(y, edges, given, w)))
    before = pickle.dumps(first)
    now = {"added": torch.cat([given, given[:1] + 99]), "withdrawn": given[1:], "none": given}[
        change
    ]
    cold, warm = model.solve(y, edges, now, w), model.solve(y, edges, now, w, init=first)
    assert warm.num_iterations < cold.num_iterations / 3
    assert (warm.labels == cold.labels).float().mean() > 0.99
    assert torch.equal(warm.labels[now], y[now])
    assert torch.equal(model.solve(y, edges, now, w, init=pickle.loads(before)).scores, warm.scores)
    assert torch.equal(model.solve(y, edges, now, w, init=first).scores, warm.scores)


@pytest.mark.parametrize("change", ["swapped", "new class", "weights"])
def test_a_large_change_starts_afresh(task, change):
    y, edges, w, given = task
    first = model.solve(y, edges, given, w)
    if change == "swapped":
        y = y.where(y == 2, 1 - y)
    elif change == "new class":
        y[given[0]] = 5
    else:
        w[edges.sum(0) % 2 == 0] *= 3  # In place, behind the first result's back.
    expected = model(y, edges, given, w)
    assert torch.equal(model.solve(y, edges, given, w, init=first).scores, expected)


def test_a_warm_start_takes_the_diffusivity_of_its_own_model(task):
    y, edges, w, given = task
    first, other = model.solve(y, edges, given, w), ContextLabelPropagation("plain", sigma=2.0)
    warm, cold = (other.solve(y, edges, given, w, init=init).diffusivity for init in (first, None))
    assert (warm - cold).abs().mean() < (first.diffusivity - cold).abs().mean() / 5


def test_an_earlier_result_brings_its_graph_and_features(monkeypatch):
    x, y = graphs.blobs([100] * 3, spread=3.0, features=20)
    (edges, w), given = nn.KNNAffinity()(x), graphs.first_of_each_class(y, 8)
    first = model.solve(y, edges, given[1:], w, x=x.to_sparse())
    expected = model.solve(y, edges, given, w, x=x.to_sparse(), init=first).scores
    monkeypatch.delattr("pyg_ctxdiff.models.propagation.prepare_graphs")
    assert_close(model.solve(y, mask=given, init=first).scores, expected)
    with pytest.raises(ValueError, match="'init' gives 'x'"):
        model.solve(y, mask=given, x=x, init=first)


def test_a_result_outlives_the_callers_edges():
    y, edges = torch.tensor([0, -1, -1, 1]), torch.tensor([[0, 1, 2], [1, 2, 3]])
    expected, result = model.solve(y, edges).diffusivity, model.solve(y, edges)
    edges.zero_()
    assert torch.equal(result.diffusivity, expected)


def test_a_label_in_an_unreached_component_after_a_warm_start():
    edges, y = (
        torch.cat([graphs.path(4), graphs.path(4) + 4], 1),
        torch.tensor([0, -1, -1, 1] + [-1] * 4),
    )
    first = model.solve(y, edges, quiet=True)
    y[4] = 1
    second = model.solve(y, edges, init=first)
    assert second.labels.tolist() == [0, 0, 1, 1, 1, 1, 1, 1]
    y[7] = 0
    assert model.solve(y, edges, init=second).labels.tolist() == [0, 0, 1, 1, 1, 1, 0, 0]


def test_a_start_from_elsewhere_is_refused(task):
    y, edges, w, given = task
    with pytest.raises(ValueError, match="'init' is a result on other edges"):
        model.solve(y, edges[:, 1:], given, w[1:], init=model.solve(y, edges, given, w))
    with pytest.raises(TypeError, match="'init'"):
        model.solve(y, edges, given, w, init=torch.ones(900, 3))


def test_settings_act_and_are_checked(task):
    y, edges, w, given = task
    sharp, smooth = (
        ContextLabelPropagation(settings=PropagationSettings(read_out=False, vote_steps=steps))
        for steps in (0, 12)
    )
    assert sharp(y, edges, given, w).amax(1).mean() > smooth(y, edges, given, w).amax(1).mean()
    with pytest.raises(ValueError, match="'leak'"):
        PropagationSettings(leak=0)


def test_classes_without_a_label_take_no_memory():
    y = torch.tensor([0, -1, -1, 60_000])
    assert model.predict(y, graphs.path(4), num_classes=10**7).tolist() == [0, 0, 60_000, 60_000]
    assert_close(model(y, graphs.path(4))[:, [0, -1]], model(y.sign(), graphs.path(4)))


class Subclass(nn.Diffusivity):
    def from_similarity(self, q, f, graph):
        return q * (1 + 0 * ops.edge_sum(q, graph).sum())


class Wrapper(torch.nn.Module):
    def __init__(self, sigma):
        super().__init__()
        self.inner = nn.PlainDiffusivity(sigma)

    def forward(self, f, edge_index):
        assert type(edge_index) is torch.Tensor
        return self.inner(f, edge_index)


@pytest.fixture
def sorts(monkeypatch):
    calls, sort = [], adjacency.sort_and_cut
    monkeypatch.setattr(adjacency, "sort_and_cut", lambda *a: calls.append(1) or sort(*a))
    return calls


@pytest.mark.parametrize("make", [nn.PlainDiffusivity, Subclass, Wrapper])
def test_a_prepared_graph_is_not_sorted_again(make, sorts):
    """Not by a user's diffusivity either, nor to leave out a component without a contest."""
    edges = torch.cat([graphs.path(3), graphs.lattice(4) + 3], dim=1)
    y, f = torch.tensor([0, -1, -1, 0, *[-1] * 14, 1]), torch.rand(19, 2)
    graph, expected = prepare(edges, 19), ContextLabelPropagation("plain", sigma=2.0)(y, edges)
    sorts.clear()
    assert_close(ContextLabelPropagation(make(2.0))(y, graph), expected)
    out = nn.ContextDiffusion(make(2.0), num_steps=3)(f, graph)
    assert not sorts
    w = torch.ones(edges.size(1))
    assert_close(out, reference.diffusion(f, edges, w, lambda f, e: reference.plain(f, e, 2.0), 3))
    nn.ContextDiffusion(make(2.0), num_steps=3)(f, edges)
    assert len(sorts) == 1
