"""Rare classes, overlapping classes, repeated rows and many labels, beside scikit-learn."""

import networkx as nx
import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits, make_classification
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, pairwise_distances

from pyg_ctxdiff.estimator import ContextDiffusionClassifier
from pyg_ctxdiff.models import ContextLabelPropagation
from tests.estimator.test_data import hide

rng = np.random.default_rng


@pytest.fixture
def model(device):
    return ContextDiffusionClassifier(device=device)


def first(truth, count):
    return np.where(np.arange(len(truth)) < count, truth, -1)


def test_one_class_against_the_rest(model):
    X, digit = load_digits(return_X_y=True)
    truth = (digit == 8).astype(int)
    p = model.fit(X, first(truth, 150)).label_distributions_[150:, 1]
    peer = LogisticRegression(max_iter=999).fit(X[:150], truth[:150]).decision_function(X[150:])
    assert average_precision_score(truth[150:], p) > average_precision_score(truth[150:], peer)
    assert p[p > 0.5].mean() == pytest.approx(truth[150:][p > 0.5].mean(), abs=0.15)


def test_even_labels_do_not_flood_a_rare_class(model):
    truth = np.repeat([0, 1], [1980, 20])
    X = rng(0).normal(size=(2000, 128)) + 8 * np.eye(128)[truth]
    assert 18 <= model.fit_predict(X, hide(truth, 8)).sum() <= 30


def test_uneven_classes_in_a_table(model):
    X, truth = make_classification(
        1500, 8, n_informative=4, n_classes=3, weights=[0.85, 0.1], random_state=0
    )
    ours = model.fit_predict(X, first(truth, 150))[150:]
    peer = ExtraTreesClassifier(random_state=0).fit(X[:150], truth[:150]).predict(X[150:])
    assert (ours != truth[150:]).mean() < 1.15 * (peer != truth[150:]).mean()


def test_equal_rows_of_unlike_classes_are_not_sure(model):
    truth = rng(0).integers(6, size=600)
    X = rng(1).integers(2, size=(6, 7))[truth] ^ (rng(2).random((600, 7)) < 0.12)
    confidence = model.fit(X, first(truth, 100)).confidence_[100:]
    right = (model.transduction_ == truth)[100:]
    assert confidence.mean() == pytest.approx(right.mean(), abs=0.07)
    assert (~right[confidence > 0.95]).sum() <= 0.05 * (confidence > 0.95).sum()


@pytest.mark.slow
@pytest.mark.parametrize("count", [1024, 2048, 4096])
def test_one_more_label_than_a_source_takes_changes_little(model, count):
    truth = np.arange(5000) % 2
    X = rng(0).normal(size=(5000, 6)) + 0.5 * truth[:, None]
    before = model.fit_predict(X, first(truth, count))
    after = model.fit_predict(X, first(truth, count + 1))
    assert (before != after)[count + 1 :].mean() < 0.04


def test_neighbours_that_say_nothing_lose_nothing_to_the_largest_class():
    edges = torch.tensor(list(nx.gnm_random_graph(3000, 15_000, seed=0).edges)).T
    y = (torch.rand(3000) < 0.2).long()
    result = ContextLabelPropagation().solve(y, edges, torch.arange(1500), quiet=True)
    assert (result.labels != y)[1500:].float().mean() <= y[1500:].float().mean() + 0.005
    assert result.confidence[1500:].mean() == pytest.approx(0.8, abs=0.07)


def test_neighbours_that_differ_are_read_as_such():
    y = torch.arange(1000) // 500
    edges = torch.tensor(list(nx.bipartite.gnmk_random_graph(500, 500, 4000, seed=0).edges)).T
    result = ContextLabelPropagation().solve(y, edges, torch.arange(0, 1000, 3), quiet=True)
    assert (result.labels == y).float().mean() > 0.95


@pytest.mark.parametrize("light", [0.5, 1e-310])
def test_a_light_row_makes_no_copies_of_the_others(model, light):
    X, truth = make_classification(100, random_state=0)
    model.fit(X, first(truth, 20), np.r_[np.ones(99), light])
    assert (model.predict_proba(X[:20]) == np.eye(2)[truth[:20]]).all()


def test_rows_that_are_all_equal_get_the_labels_shares(model):
    assert model.fit(np.ones((4, 2)), [0, 1, -1, -1]).confidence_.tolist() == [1, 1, 0.5, 0.5]


def test_a_dense_kernel_does_as_well_as_its_strong_edges(model):
    X, truth = (part[:500] for part in load_digits(return_X_y=True))
    distances = pairwise_distances(X)
    kernel = np.exp(-40 * distances / distances.mean()) * (1 - np.eye(500))
    strong = kernel * (kernel >= np.sort(kernel)[:, -15, None])
    model.set_params(affinity="precomputed")
    dense, sparse = (
        np.mean(model.fit_predict(K, first(truth, 50)) == truth) for K in (kernel, strong)
    )
    assert dense > max(sparse - 0.03, 0.8)
