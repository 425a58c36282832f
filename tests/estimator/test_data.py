"""The kinds of data that people bring."""

import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, issparse, vstack
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris, load_wine, make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import spectral_embedding
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import scale

from pyg_ctxdiff.estimator import ContextDiffusionClassifier
from pyg_ctxdiff.exceptions import InputWarning, UnreachedWarning, UnusedOptionWarning


@pytest.fixture
def model(device):
    return ContextDiffusionClassifier(device=device)


def hide(truth, per_class):
    given = np.concatenate([np.flatnonzero(truth == c)[:per_class] for c in np.unique(truth)])
    return np.where(np.isin(np.arange(len(truth)), given), truth, -1)


def embeddings(n, seed=0):
    truth = np.arange(n) % 4
    return np.random.default_rng(seed).normal(size=(n, 128)) + 3.5 * np.eye(128)[truth], truth


def documents(n=400):
    rng, truth = np.random.default_rng(0), np.arange(n) % 4
    words = [[*rng.integers(30, size=6) + 30 * c, *rng.integers(2000, size=12)] for c in truth]
    return [" ".join(f"w{word}" for word in row) for row in words], truth


def test_embeddings_beat_logistic_regression_in_fit_and_in_predict(model):
    (X, truth), (new, new_truth) = embeddings(800), embeddings(400, 1)
    y = hide(truth, 3)
    peer = LogisticRegression().fit(X[y >= 0], y[y >= 0])
    assert (model.fit_predict(X, y) != truth).mean() < (1 - peer.score(X, truth)) / 3
    assert (model.metric_, model.n_neighbors_, model.feature_weight_) == (
        "centered_cosine",
        (10, 30),
        1,
    )
    assert 1 - model.score(new, new_truth) < (1 - peer.score(new, new_truth)) / 3
    assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict_proba(new), model.predict_proba(new)
    )
    assert_array_equal(model.predict_proba(X), model.label_distributions_)


def test_the_metric_is_chosen_unless_it_is_told(model):
    X, truth = load_wine(return_X_y=True)
    y = hide(truth, 5)
    assert (model.fit_predict(X, y) == truth).mean() > 0.9
    assert model.metric_ == "table"
    told = clone(model).set_params(metric="euclidean", n_neighbors=7, wide_neighbors=20)
    assert (told.fit_predict(X, y) == truth).mean() < (model.transduction_ == truth).mean()
    assert (told.metric_, told.n_neighbors_) == ("euclidean", (7, 20))
    assert_allclose(
        told.fit(scale(X), y).graph_.toarray(),
        told.set_params(metric="standardized").fit(X, y).graph_.toarray(),
        atol=1e-9,
    )


def test_intensities_are_compared_by_their_roots(model):
    X, truth = load_digits(return_X_y=True)
    X, y = np.kron(X, [1, 1]), hide(truth, 5)
    labels = model.fit_predict(X, y)
    assert model.metric_ == "root"
    assert (labels == truth).mean() > 0.9
    assert (model.fit_predict(X * 1e-6, y) == labels).mean() > 0.99
    with pytest.raises(ValueError, match="negative"):
        model.set_params(metric="root").fit(X - 1, y)


def test_noisy_counts_of_few_classes_are_not_evened_out(model):
    rng, truth = np.random.default_rng(0), np.arange(300) % 3
    counts = rng.poisson(
        np.exp(0.5 * rng.normal(size=500) + 0.25 * rng.normal(size=(3, 500))[truth])
    )
    assert (model.fit_predict(counts, hide(truth, 3)) == truth).mean() > 0.97


@pytest.mark.parametrize("copies", [8, 11])
@pytest.mark.parametrize("all_labelled", [True, False])
def test_repeated_rows_get_the_labels_of_the_distinct_rows(model, copies, all_labelled):
    X, truth = load_wine(return_X_y=True)
    X, y = scale(X), hide(truth, 3)
    expected, repeated = model.fit_predict(X, y), np.tile(y, copies)
    repeated[len(y) :] = repeated[len(y) :] if all_labelled else -1
    assert_array_equal(
        model.fit_predict(np.tile(X, (copies, 1)), repeated), np.tile(expected, copies)
    )
    assert model.graph_.shape == (len(repeated),) * 2


def test_a_row_with_many_copies_does_not_outvote_its_class(model):
    """It is labelled as class 0, but lies within class 1."""
    X, truth = make_blobs(300, centers=[[0, 0], [4, 0]], random_state=0)
    y = hide(truth, 10)
    labels = model.fit_predict(np.vstack([X, [[4.0, 0]] * 1000]), np.append(y, [0] * 1000))
    assert (labels[:300] == truth).mean() > 0.8


def test_copies_with_other_labels_each_keep_theirs(model):
    X = [[0.0]] * 4 + [[1.0], [2.0]]
    model.fit(X, [0, 0, 1, -1, -1, 1])
    assert model.transduction_[:4].tolist() == [0, 0, 1, 0]
    assert 0.5 < model.label_distributions_[3, 0] < 2 / 3  # Its neighbours are of class 1.


def test_sample_weight(model):
    line, y = np.arange(41.0)[:, None], np.array([0, *[-1] * 29, 0, *[-1] * 9, 1])
    model.set_params(n_neighbors=2)
    borders = [
        model.fit_predict(line, y, np.where(line[:, 0] == 30, w, 1)).argmax() for w in (0.001, 1)
    ]
    assert borders[0] < 30 < borders[1]
    without = model.fit_predict(np.delete(line, 30, 0), np.delete(y, 30))
    assert_array_equal(model.fit_predict(line, y, line[:, 0] != 30), np.insert(without, 30, 1))


def test_empty_documents_get_no_class_and_change_nothing(model):
    texts, truth = documents()
    X, y = TfidfVectorizer().fit_transform(texts), hide(truth, 5)
    expected = model.fit(X, y).label_distributions_
    assert (model.transduction_ == truth).mean() > 0.9
    with pytest.warns(UnreachedWarning, match="300 of the 700 rows are empty"):
        model.fit(vstack([X, csr_array((300, X.shape[1]))]), np.append(y, [-1] * 300))
    assert_array_equal(model.label_distributions_[:400], expected)
    assert (model.transduction_[400:] == -1).all()
    with pytest.warns(UnreachedWarning, match="empty"):
        assert model.predict(csr_array((1, X.shape[1]))).tolist() == [-1]


def test_hashed_columns_stay_sparse(model):
    texts, truth = documents(1000)
    X, y = HashingVectorizer(n_features=2**24).transform(texts), hide(truth[:800], 5)
    model.fit(X[:50], truth[:50])  # It loads the kernels.
    tracemalloc.start()
    model.fit(X[:800], y)
    accuracy, peak = model.score(X[800:], truth[800:]), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert min(accuracy, (model.transduction_ == truth[:800]).mean()) > 0.9
    assert issparse(model.X_)
    assert max(peak, len(pickle.dumps(model))) < 2**25  # Less than a number a column.
    with pytest.raises(ValueError, match="would make 'X' dense"):
        model.set_params(metric="standardized").fit(X[:800], y)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("features", "shift"), [(2, 3), (10, 8), (30, 15), (30, 60)])
@pytest.mark.parametrize("classes", [[0, 1, 2, 3], [1, 3]])
@pytest.mark.filterwarnings("ignore:The unlabelled rows lie apart")
def test_a_shifted_query_set(model, features, shift, classes, seed):
    rng = np.random.default_rng(seed)
    centres = 12 * np.array([[0, 0], [1, 0], [0, 1.4], [1.7, 1.1]]) @ np.eye(2, features)
    known, truth = rng.integers(4, size=1000), rng.choice(classes, 550)
    direction = rng.normal(size=features)
    offset = shift * direction / np.linalg.norm(direction)
    reference = centres[known] + rng.normal(size=(1000, features))
    query = centres[truth] + rng.normal(size=(550, features)) + offset
    apart = model.fit(reference, known).score(query, truth)
    labels = model.fit_predict(np.vstack([reference, query]), np.append(known, [-1] * 550))
    assert (labels[1000:] == truth).mean() >= max(apart - 0.005, 0.95)
    if features > 2:
        assert np.linalg.norm(model.shift_ - offset) < 1
        assert model.score(np.vstack([reference, query]) + 0.01, np.append(known, truth)) > 0.95


def test_sets_that_no_shift_joins_are_tied_with_a_warning(model):
    X, truth = make_blobs(400, centers=20 * np.eye(4, 8), random_state=0)
    X[200:, 4:] += (
        12 * np.eye(4)[truth[200:]] + 5 * np.random.default_rng(0).normal(size=(200, 4)) * 0.1
    )
    with pytest.warns(InputWarning, match="lie apart"):
        assert_array_equal(model.fit_predict(X, np.append(truth[:200], [-1] * 200)), truth)


def test_labels_in_clumps_are_no_shift(model):
    X, truth = make_blobs(1500, centers=[[0, 0], [7, 0]], random_state=0)
    clumped = (
        np.minimum(*(np.linalg.norm(X - centre, axis=1) for centre in ([0, 1], [7, -1]))) < 0.6
    )
    assert (model.fit_predict(X, np.where(clumped, truth, -1)) == truth).mean() > 0.99


def test_fit_and_predict_agree_on_rows_that_no_label_reaches(model):
    X, y = load_iris().data, np.full(150, -1)
    y[60], y[120] = 1, 2
    with pytest.warns(UnreachedWarning, match="50 of the 150"):
        model.set_params(metric="euclidean", feature_weight=0).fit(X, y)
    for rows in (X[:50], X[:50] + 0.01):
        with pytest.warns(UnreachedWarning):
            assert not model.predict_proba(rows).any()
        with pytest.warns(UnreachedWarning):
            assert_array_equal(model.predict(rows), model.transduction_[:50])


@pytest.mark.parametrize(
    ("classes", "marker"),
    [
        ((-1, 0, 1), np.nan),
        ((-1, 0, 1), None),
        (("-1", "0", "1"), ""),
        (("a", "b", "c"), ""),
        (("a", "b", "c"), " "),
    ],
)
def test_markers_and_classes_that_look_alike(model, classes, marker):
    X, truth = make_blobs(90, centers=9 * np.eye(3), random_state=0)
    y = [marker if code < 0 else classes[code] for code in hide(truth, 2)]
    assert model.fit_predict(X, y).tolist() == [classes[code] for code in truth]
    assert model.score(X, [classes[0]] * 90) == pytest.approx(1 / 3)


def test_masked_entries_are_gaps_and_a_failed_fit_loses_nothing(model):
    X, truth = make_blobs(60, random_state=0)
    expected = model.fit(np.where(X > 3, np.nan, X), truth).predict(X + 0.1)
    model.fit(np.ma.masked_greater(X, 3), truth)
    with pytest.raises(ValueError, match="no row as labelled"):
        model.fit(X[:, :1], np.full(60, -1))
    assert_array_equal(model.predict(X + 0.1), expected)


@pytest.mark.parametrize(
    "form", [csr_array.tocoo, csr_array.tolil, csr_array.toarray, lambda w: w > 0]
)
def test_a_one_way_graph_of_your_own(model, form):
    X, truth = make_blobs(300, centers=5 * np.eye(3), random_state=0)
    one_way = csr_array(kneighbors_graph(X, 8, include_self=True))
    model.set_params(affinity="precomputed").fit(form(one_way), hide(truth, 3))
    assert (model.transduction_ == truth).mean() > 0.97
    assert_array_equal(model.graph_.toarray(), (one_way + one_way.T).toarray() / 2 - np.eye(300))
    assert model.score(form(one_way[:70]), truth[:70]) > 0.97


def test_the_fitted_graph_gives_the_same_when_it_is_passed_back(model):
    X, truth = make_blobs(300, centers=3 * np.eye(3), random_state=0)
    y = hide(truth, 3)
    expected, graph = (
        model.set_params(feature_weight=0).fit(X, y).label_distributions_,
        model.graph_,
    )
    with pytest.warns(UnusedOptionWarning, match="'feature_weight'"):
        assert_allclose(
            model.set_params(affinity="precomputed").fit(graph, y).label_distributions_, expected
        )
    for bad, message in ((graph[:, 1:], "square"), (-graph, "Negative")):
        with pytest.raises(ValueError, match=message):
            model.fit(bad, y)


def test_large_integers_are_not_rounded(model):
    seconds = 1_700_000_000 + np.array([[0], [1], [2], [30], [31], [32]])
    model.set_params(n_neighbors=2).fit(seconds, [0, -1, -1, -1, -1, 1])
    assert model.transduction_.tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_whose_squares_are_lost_are_refused(form, unit):
    X, truth = embeddings(40)
    with pytest.raises(ValueError, match="rescale it"):
        ContextDiffusionClassifier().fit(form(X * unit), truth)


def test_the_affinities_of_new_rows_may_have_any_unit(model):
    model.set_params(affinity="precomputed").fit(np.eye(3), [0, 1, 1])
    huge, plain = (model.predict_proba(np.full((1, 3), unit, "float32")) for unit in (3e38, 1))
    assert_allclose(huge, plain)
    assert_allclose(plain.sum(), 1)


def test_autocast_changes_nothing(model, device):
    X, truth = embeddings(200)
    X, y = X.astype("float32"), hide(truth, 3)
    expected = model.fit(X, y).predict_proba(X + 0.1)
    assert model.feature_weight_ > 0
    with torch.autocast(device.type):
        assert_allclose(model.fit(X, y).predict_proba(X + 0.1), expected, atol=1e-4)


def test_scikit_learn_takes_the_fitted_graph(model):
    X, truth = embeddings(40)
    assert spectral_embedding(model.fit(X, truth).graph_, n_components=2).shape == (40, 2)


@pytest.mark.parametrize("name", ["graph_", "metric_", "n_neighbors_", "shift_"])
def test_what_it_chose_needs_a_fit(model, name):
    with pytest.raises(NotFittedError):
        getattr(model, name)


def test_empty_rows_of_a_first_format_pickle_are_no_neighbours():
    state = ContextDiffusionClassifier(1).get_params() | {"cosine": True}
    state |= {"X_": np.diag([1.0, 0, 0])[:2], "label_distributions_": np.eye(2)}
    old = ContextDiffusionClassifier()
    old.__setstate__(state | {"classes_": np.arange(2), "n_features_in_": 3})
    assert old.predict([[1.0, 2, 2]]).tolist() == [0]


def test_a_document_that_shares_no_word_gets_no_class(model):
    texts, truth = documents()
    X = TfidfVectorizer().fit_transform([*texts, "quite unlike"])
    with pytest.warns(UnreachedWarning, match="reaches 1 of the 401"):
        assert model.fit_predict(X, np.append(hide(truth, 5), -1))[-1] == -1
    assert model.feature_weight_ > 0
    with pytest.warns(UnreachedWarning):
        assert model.predict(2 * X[-1]).tolist() == [-1]
