"""Each source of evidence, against scikit-learn, SciPy or dense matrices."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import log_softmax
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.kernel_ridge import KernelRidge
from torch.nn.functional import normalize, one_hot
from torch.testing import assert_close

from pyg_ctxdiff.models.label_propagation.evidence import fit_sources
from pyg_ctxdiff.models.label_propagation.inputs import read_inputs
from pyg_ctxdiff.models.label_propagation.nodes import Nodes
from pyg_ctxdiff.models.label_propagation.prepared import prepare_graphs
from pyg_ctxdiff.models.label_propagation.readout.layers import Neighborhoods
from pyg_ctxdiff.models.label_propagation.sources import regressions
from pyg_ctxdiff.models.label_propagation.sources.base import Sample, score
from pyg_ctxdiff.models.label_propagation.sources.means import Discriminant
from pyg_ctxdiff.models.label_propagation.sources.walks import walks
from pyg_ctxdiff.models.label_propagation.task import Task
from pyg_ctxdiff.nn import KNNAffinity
from tests import graphs, reference


class Fitted:
    """The sources on a kNN graph, whose nodes up to `count` are labelled."""

    def __init__(self, x, y, count):
        edges, weight = KNNAffinity()(x)
        inputs = read_inputs(y, edges, torch.arange(count), weight, x=x)
        self.task = Task.of(prepare_graphs(inputs)[0], inputs.labels, None)
        self.walk = normalize(reference.dense(edges, weight, len(y)), p=1)
        self.labels = one_hot(y).double() * (torch.arange(len(y)) < count)[:, None]
        self.views = self.task.prepared.features.views
        sample = Sample.of(self.task, self.labels)
        self.sources = fit_sources(sample)
        self.scores = score(self.sources, sample.rows(self.views, self.labels))


def clusters(size=30):
    x, y = graphs.blobs((size,) * 3, 2.0, 6)
    order = torch.randperm(3 * size)
    return x[order].double(), y[order]


def host(tensor):
    return tensor.cpu().numpy()


KERNELS = {
    "linear": ("even", lambda a: a @ a.T + 0.3**2, 0.3),
    "smooth": ("smooth", lambda a: np.exp(-1.25 * cdist(a, a) ** 2), 0.15),
    "wide": ("plain", lambda a: np.exp(-0.7 * cdist(a, a) ** 2), 0.1),
    "peaked": ("plain", lambda a: 1 / (1 + 8 * cdist(a, a) ** 2), 0.1),
}


@pytest.mark.smoke
@pytest.mark.parametrize("name", KERNELS)
def test_a_regression_is_refitted_without_a_rows_own_label(name):
    fitted, (view, kernel, penalty) = Fitted(*clusters(), 30), KERNELS[name]
    gram, labels, expected = kernel(host(getattr(fitted.views, view))), host(fitted.labels), []
    for row in range(90):
        others = np.setdiff1d(np.arange(30), row)
        peer = KernelRidge(penalty, kernel="precomputed")
        peer.fit(gram[np.ix_(others, others)], labels[others] - labels[others].mean(0))
        expected.append(peer.predict(gram[[row]][:, others])[0])
    found, expected = host(fitted.scores[name]), np.array(expected)
    np.testing.assert_allclose(found * expected.std() / found.std(), expected, atol=0.01)


def test_the_nearest_label_is_never_a_rows_own():
    fitted = Fitted(*clusters(), 30)
    sqdist = reference.sqdist(fitted.views.plain).fill_diagonal_(torch.inf)
    expected = ((sqdist + 1e-3) ** -6 @ fitted.labels + 1e-6).log() / 12
    assert_close(fitted.scores["nearness"], expected)


def test_a_rare_class_keeps_its_anchors(monkeypatch):
    monkeypatch.setattr(regressions, "_ANCHORS", 20)
    x, y = graphs.blobs((4, 200), 2.0)
    assert Fitted(x.double(), y, 204).sources["kernels"].votes.sum(0).tolist() == [4, 16]


def test_the_forest_is_as_good_as_scikit_learns():
    x = torch.rand(1500, 5).double()
    y = ((x[:, 0] > 0.3) ^ (x[:, 1] > 0.6)).long() + (x[:, 2] > 0.8)
    found = host(Fitted(x, y, 400).scores["forest"] / 2)
    peer = ExtraTreesClassifier(64, random_state=0)
    expected = peer.fit(host(x[:400]), host(y[:400])).predict_proba(host(x[400:]))
    assert abs(found[400:] - expected).mean() < 0.06
    right = found.argmax(1) == host(y)
    assert right[400:].mean() > (expected.argmax(1) == host(y[400:])).mean() - 0.03


def test_no_source_finds_random_labels_right():
    """It would if a row's own label leaked into its scores."""
    y = torch.randint(3, (600,))
    scores = Fitted(torch.randn(600, 8).double(), y, 600).scores
    for name in scores.keys() - {"means", "log means"}:
        assert (scores[name].argmax(1) == y).double().mean() < 0.42, name


def test_the_stack_is_near_the_best_mix_without_negative_weights():
    x, y = clusters(100)
    fitted = Fitted(x, y, 200)
    stack, scores = fitted.sources["stack"], list(fitted.scores.values())[:-4]
    inputs = host(torch.stack([*scores, stack.log_sizes.expand(300, 3)], 2)[:200])

    def loss(weights):
        fit = (log_softmax(inputs @ weights, 1) * host(fitted.labels[:200])).sum()
        return 3 * np.square(weights - 0.25).sum() - fit

    start = np.full(inputs.shape[2], 0.25)
    best = minimize(loss, start, bounds=[(0, None)] * len(start)).fun
    assert best - 1e-6 <= loss(host(stack.weights)) < best + 0.02 * (loss(start) - best) + 0.01


def test_the_discriminant_measures_mahalanobis_distances():
    x, y = clusters()
    space, p = Fitted(x, y, 30).task.prepared.features.spaces[1], one_hot(y).double()
    means = normalize(p, p=1, dim=0).T @ space.rows
    within = host((space.rows - means[y]).T.cov(correction=0))
    inverse = np.linalg.inv(within + (within.diagonal().mean() + 1e-3) * np.eye(6))
    expected = -(cdist(host(space.rows), host(means), "mahalanobis", VI=inverse) ** 2)
    model = Discriminant.fit(space, p, Nodes(p, None))
    found = host(model.nearness(model.angles(space.rows), torch.arange(3).expand(90, 3)))
    found, expected = (v - v.mean(1, keepdims=True) for v in (found, expected))
    np.testing.assert_allclose(found / found.std(), expected / expected.std(), atol=1e-3)


def test_the_walks_follow_the_powers_of_the_dense_matrix(backend):
    fitted = Fitted(*clusters(), 30)
    walk, labels, classes = fitted.walk, fitted.labels, torch.arange(3).expand(90, 3)
    found = walks(fitted.task, classes, classes >= 0)
    near = (walk + (walk @ walk).fill_diagonal_(0)) @ labels
    far = sum(walk.matrix_power(steps) for steps in range(3, 11)) @ labels
    assert_close(found["one step"], 2 * walk @ labels)
    assert_close(found["two steps"], (3 * near + 0.05).log() / 3)
    assert_close(found["long share"], 2 * normalize(far, p=1))
    assert_close(found["even share"], 2 * normalize(far / labels.sum(0), p=1))


@pytest.mark.parametrize("fuse", [False, True])
def test_the_read_outs_diffusion_follows_its_equation(fuse, backend):
    fitted, p = Fitted(*clusters(), 30), (3 * torch.randn(90, 3).double()).softmax(1)
    prepared, near = fitted.task.prepared, fitted.walk @ p
    guided = normalize(fitted.walk / (1 + reference.sqdist(near) / 0.1), p=1)
    found = Neighborhoods(fuse)(p, prepared.graph, prepared.share, torch.arange(3).expand(90, 3))
    assert_close(found["near"], 2 * near)
    assert_close(found["far"], 2 * guided.matrix_power(4) @ near)


def test_equal_rows_of_unlike_classes_share_a_leaf_and_are_left_out_together():
    x = torch.randint(2, (600, 2)).double()
    y = (torch.rand(600) < 0.2 + 0.6 * x[:, 0]).long()
    scores = Fitted(x, y, 400).scores
    same = (x[400:, None] == x[:400]).all(2).double()
    assert_close(
        scores["forest"][400:, 1] / 2, normalize(same, p=1) @ y[:400].double(), atol=0.15, rtol=0
    )
    assert scores["nearness"][:400].max() < 1 < scores["nearness"][400:].min()
