"""Input that seems to say one thing, and means another."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits, load_iris, make_blobs, make_circles
from sklearn.ensemble import VotingClassifier
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import kneighbors_graph

from pyg_ctxdiff.estimator import ContextDiffusionClassifier

DIGITS, DIGIT = (part[:500] for part in load_digits(return_X_y=True))
FIRST_50 = np.where(np.arange(500) < 50, DIGIT, -1)


@pytest.mark.parametrize(("features", "seed"), [(16, 0), (16, 1), (6, 0), (128, 0)])
@pytest.mark.parametrize("left", [[4], [3, 4]])
def test_classes_that_are_left_to_label_are_no_shift(features, seed, left):
    X, truth = make_blobs(1000, features, centers=5, random_state=seed)
    y = truth.copy()
    for label in left:
        y[np.flatnonzero(truth == label)[3:]] = -1
    model = ContextDiffusionClassifier().fit(X, y)
    assert model.shift_ is None
    assert_array_equal(
        model.transduction_, ContextDiffusionClassifier(align=False).fit_predict(X, y)
    )
    assert np.mean(model.transduction_ == truth) > 0.99


@pytest.mark.filterwarnings("ignore:No label reaches")
@pytest.mark.parametrize("new", [1, 2])
@pytest.mark.parametrize("gap", [2, 4, 12])
def test_new_classes_are_no_shift_and_are_flagged(new, gap):
    centers = np.diag([gap] * 3 + [12] * new) @ np.eye(3 + new, 30)
    X, truth = make_blobs([100] * 3 + [150] * new, centers=centers, random_state=0)
    model = ContextDiffusionClassifier().fit(X, np.where(truth < 3, truth, -1))
    assert model.shift_ is None
    novelty = model.novelty(X)
    assert np.mean(novelty[truth >= 3] > np.quantile(novelty[truth < 3], 0.99)) > 0.95


@pytest.mark.parametrize("kind", ["rings", "overlapping"])
def test_a_shift_is_removed_where_the_class_means_lie_close(kind):
    X, truth = make_circles(900, noise=0.04, factor=0.5, random_state=0)
    if kind == "overlapping":
        X, truth = make_blobs(900, centers=2 * np.eye(3, 10), random_state=0)
    model, y = ContextDiffusionClassifier(), np.where(np.arange(900) < 450, truth, -1)
    expected = np.mean(model.fit_predict(X, y) == truth)
    X[450:] += 8
    assert np.mean(model.fit_predict(X, y) == truth) > expected - 0.02
    np.testing.assert_allclose(model.shift_, 8, atol=0.4)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "manhattan"])
def test_a_table_of_distances_is_named(metric):
    model = ContextDiffusionClassifier(affinity="precomputed")
    distances = pairwise_distances(DIGITS, metric=metric)
    for table in (distances, kneighbors_graph(DIGITS, 15, mode="distance", metric=metric)):
        with pytest.raises(ValueError, match="looks like distances"):
            model.fit(table, FIRST_50)
    affinities = np.exp(-20 * distances / distances.mean()) * (1 - np.eye(500))
    assert np.mean(model.fit_predict(affinities, FIRST_50) == DIGIT) > 0.9


@pytest.mark.parametrize("step", [10, 5, 3])
def test_a_marker_that_was_encoded_as_a_class_is_named(step):
    X, truth = load_iris(return_X_y=True)
    y, model = np.where(np.arange(150) % step == 0, truth, -1), ContextDiffusionClassifier()
    with pytest.raises(ValueError, match=r"class 0 is strewn.*VotingClassifier"):
        VotingClassifier([("ours", model)]).fit(X, y)
    with pytest.raises(ValueError, match=r"class 0 is strewn.*cross_val_predict"):
        cross_val_predict(
            model, X, y, method="predict_proba", cv=KFold(shuffle=True, random_state=0)
        )


@pytest.mark.parametrize("marked", [np.arange(150) % 50 > 0, np.arange(150) % 3 == 0])
def test_too_few_labels_or_markers_to_tell_give_a_warning(marked):
    X, truth = load_iris(return_X_y=True)
    with pytest.warns(UserWarning, match="class 0 is strewn"):
        ContextDiffusionClassifier().fit(X, np.where(marked, 0, truth + 1))


def test_a_marker_of_ones_own_is_named_and_a_large_class_is_not():
    model = ContextDiffusionClassifier()
    with pytest.raises(ValueError, match="class 'todo' is strewn"):
        model.fit(DIGITS, ["todo" if label < 0 else f"d{label}" for label in FIRST_50])
    y = np.where(DIGIT < 2, DIGIT, 2)
    assert_array_equal(model.fit_predict(DIGITS, y), y)
    y = np.where(FIRST_50 < 0, 10, FIRST_50)
    assert_array_equal(model.set_params(class_prior=np.bincount(y)).fit_predict(DIGITS, y), y)
