"""The labelling loop, on rows."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import kneighbors_graph

from pyg_ctxdiff.estimator import ContextDiffusionClassifier, choose_rows
from pyg_ctxdiff.exceptions import CalibrationWarning, UnreachedWarning
from tests.estimator.test_data import documents, embeddings, hide

DIGITS, DIGIT = load_digits(return_X_y=True)
LINE = [[0.0], [0.1], [0.2], [0.3], [0.7], [0.8], [0.9], [1.0]]


@pytest.fixture
def model(device):
    return ContextDiffusionClassifier(device=device)


def only(truth, rows):
    return np.where(np.isin(np.arange(len(truth)), rows), truth, -1)


def drawn(truth, per_class, seed=0):
    order = np.random.default_rng(seed).permutation(len(truth))
    return hide(truth[order], per_class)[order.argsort()]


def flipped(y, count):
    rng, y = np.random.default_rng(0), y.copy()
    rows, classes = rng.permutation(np.flatnonzero(y >= 0))[:count], y.max() + 1
    y[rows] = (y[rows] + rng.integers(1, classes, count)) % classes
    return y


def on_line(model, a, b, unknown=None, **options):
    y = [a, *[unknown] * 6, b]
    return model.set_params(n_neighbors=4, **options).fit(LINE, y)


def test_chosen_labels_make_fewer_errors_than_random_ones(model, device):
    model.fit(DIGITS, only(DIGIT, choose_rows(DIGITS, 10, device=device)))
    rows = model.suggest(10)
    chosen = (model.update(rows, DIGIT[rows]).transduction_ != DIGIT).mean()
    draws = (np.random.default_rng(seed).permutation(len(DIGIT))[:20] for seed in range(3))
    random = [(model.fit_predict(DIGITS, only(DIGIT, rows)) != DIGIT).mean() for rows in draws]
    assert chosen < 0.6 * np.mean(random)


@pytest.mark.parametrize("kind", ["dense", "sparse", "precomputed"])
def test_the_chosen_rows_find_every_class(kind, device):
    X, truth = documents() if kind == "sparse" else embeddings(400)
    X = TfidfVectorizer().fit_transform(X) if kind == "sparse" else X
    X, affinity = (kneighbors_graph(X, 10), kind) if kind == "precomputed" else (X, "knn")
    rows = choose_rows(X, 6, affinity=affinity, device=device)
    assert len(set(rows)) == 6
    assert set(truth[rows]) == {0, 1, 2, 3}


def test_suggestions_find_the_classes_without_a_label(model):
    model.fit(DIGITS, np.where(DIGIT < 7, drawn(DIGIT, 3), -1))
    assert set(DIGIT[model.suggest(10)]) >= {7, 8, 9}


def test_unreached_clusters_come_first_and_the_largest_before_all(model):
    X, truth = make_blobs([200, 30, 60, 200], centers=[[0, 0], [99, 0], [0, 99], [99, 99]])
    with pytest.warns(UnreachedWarning):
        model.fit(X, np.where(np.isin(truth, [0, 3]), hide(truth, 1), -1))
    assert truth[model.suggest(5)[:2]].tolist() == [2, 1]


def test_asking_for_too_many_gives_those_that_are_left_and_copies_last(model):
    X = np.vstack([LINE, LINE[:3]])
    model.set_params(n_neighbors=4).fit(X, [0, *[-1] * 6, 1, -1, -1, -1])
    rows = model.suggest(99).tolist()
    assert (sorted(rows[:6]), rows[6:]) == ([1, 2, 3, 4, 5, 6], [8, 9, 10])
    assert sorted(choose_rows(X, 99)) == list(range(11))
    assert model.suggest(0).tolist() == choose_rows(X, 0).tolist() == []
    assert model.update(rows, 0).suggest(1).tolist() == []


@pytest.mark.parametrize("data", [(DIGITS, DIGIT), embeddings(800)], ids=["flow", "features"])
@pytest.mark.parametrize("change", ["add", "change", "withdraw", "new class", "lost class"])
def test_an_update_gives_the_labels_of_a_new_fit(model, data, change):
    X, truth = data
    y = drawn(truth, 5)
    before, after = {
        "add": (y, drawn(truth, 6)),
        "change": (flipped(y, 2), y),
        "withdraw": (y, drawn(truth, 4)),
        "new class": (np.where(y == 0, -1, y), y),
        "lost class": (y, np.where(y == 0, -1, y)),
    }[change]
    updated = copy.deepcopy(model).fit(X, before).update(before != after, after[before != after])
    model.fit(X, after)
    assert_array_equal(updated.classes_, model.classes_)
    assert (updated.transduction_ == model.transduction_).mean() >= 0.99
    assert (updated.predict(X + 0.01) == model.predict(X + 0.01)).mean() >= 0.99


def test_an_update_builds_no_graph_and_starts_warm(model, monkeypatch):
    y = drawn(DIGIT, 5, seed=1)
    cold = model.fit(DIGITS, y).n_iter_
    monkeypatch.delattr("pyg_ctxdiff.estimator.layout.Layout.place")
    row = np.flatnonzero((model.transduction_ == DIGIT) & (y < 0))[0]
    assert model.update(row, DIGIT[row]).n_iter_ < cold / 2


@pytest.mark.parametrize(
    ("a", "b", "unknown", "new"),
    [("a", "b", "", "a longer name"), (0, 2, -1, 1), (0.0, 2.0, np.nan, 300), (-1, 5, None, 0)],
)
def test_classes_come_and_go(model, a, b, unknown, new):
    on_line(model, a, b, unknown).update([3], [new])
    assert model.classes_.tolist() == sorted([a, b, new])
    assert model.transduction_[[0, 3, 7]].tolist() == [a, new, b]
    assert model.update(3, unknown).transduction_.tolist() == [a] * 4 + [b] * 4
    assert model.classes_.tolist() == [a, b]


def test_a_new_class_may_exceed_the_type_of_the_old_ones(model):
    model.set_params(n_neighbors=4).fit(LINE, np.array([0, *[-1] * 6, 2], np.int8))
    assert model.update(3, 300).transduction_[3] == 300


@pytest.mark.parametrize(
    ("rows", "labels", "error", "text"),
    [
        ([1, 8], ["a", "a"], ValueError, "8, out of range"),
        ([-1], ["a"], ValueError, "-1, out of range"),
        ([1, 1], ["a", "b"], ValueError, "row 1 is given twice"),
        ([1, 2], ["a", 3], TypeError, "another type"),
        ([1], [True], TypeError, "another type"),
        ([0.5], ["a"], TypeError, "must hold row indices"),
        ([True, False], ["a"], TypeError, "8 booleans"),
        ([1, 2], ["a"], ValueError, "2 'rows', but 1 'labels'"),
        ([0, 7], None, ValueError, "withdraw every label"),
        ([1], ["c"], ValueError, "'class_prior' must map"),
    ],
)
def test_a_bad_update_changes_nothing(model, rows, labels, error, text):
    before = pickle.dumps(on_line(model, "a", "b", class_prior=[1, 1]))
    with pytest.raises(error, match=text):
        model.update(rows, labels)
    assert pickle.dumps(model) == before
    assert model.update([3, 3], "b").transduction_[[0, 3]].tolist() == ["a", "b"]


def test_a_pickled_loop_goes_on(model):
    y = drawn(DIGIT, 4)
    rows = model.fit(DIGITS, y).suggest(10)
    stored = pickle.loads(pickle.dumps(model))
    assert_array_equal(stored.suggest(10), rows)
    assert_allclose(stored.confidence_, model.confidence_, atol=1e-4)
    stored = pickle.loads(pickle.dumps(model.update(rows, DIGIT[rows])))
    y[rows] = DIGIT[rows]
    assert_array_equal(np.isnan(stored.label_quality_), y < 0)
    rows = stored.suggest(10)
    assert (y[rows] < 0).all()
    after = (m.update(rows, DIGIT[rows]).transduction_ for m in (model, stored))
    assert np.equal(*after).mean() >= 0.99


def test_wrong_labels_rank_last_and_stay_unless_distrusted(model):
    clean = drawn(DIGIT, 10)
    y, given = flipped(clean, 20), clean >= 0
    quality, trusting = model.fit(DIGITS, y).label_quality_, model.transduction_
    assert roc_auc_score((y == clean)[given], quality[given]) > 0.98
    assert_array_equal(np.isnan(quality), ~given)
    assert_array_equal(trusting[given], y[given])

    best = (model.fit_predict(DIGITS, clean) != DIGIT).mean()
    mended = model.set_params(distrust=True).fit_predict(DIGITS, y)
    assert (mended == DIGIT)[y != clean].mean() >= 0.8
    assert (mended != DIGIT).mean() < (trusting != DIGIT).mean()
    assert (model.fit_predict(DIGITS, clean) != DIGIT).mean() < best + 0.01


def test_the_confidence_means_what_it_says(model):
    X, truth = embeddings(1200)
    X = X + np.random.default_rng(1).normal(scale=0.8, size=X.shape)
    for rows, classes in ((DIGITS, DIGIT), (X, truth)):
        y = drawn(classes, 15)
        confidence = model.fit(rows, y).confidence_[y < 0]
        right = (model.transduction_ == classes)[y < 0]
        assert confidence.mean() == pytest.approx(right.mean(), abs=0.05)
        assert right[confidence > 0.95].mean() > 0.95
        assert roc_auc_score(right, confidence) > 0.8


def test_the_confidence_is_the_largest_probability_and_takes_no_solve(model, monkeypatch):
    model.fit(DIGITS, drawn(DIGIT, 1))
    monkeypatch.delattr("pyg_ctxdiff.models.ContextLabelPropagation.solve")
    assert_array_equal(model.confidence_, model.label_distributions_.max(1))
    assert np.nanmin(model.label_quality_) > 0.5


def test_one_class_gives_no_confidence_to_speak_of(model):
    with pytest.warns(CalibrationWarning, match="one class"):
        assert model.fit(DIGITS, np.where(DIGIT == 0, hide(DIGIT, 9), -1)).confidence_.min() == 1


@pytest.mark.parametrize("precomputed", [False, True])
def test_an_unseen_class_is_novel(model, precomputed):
    old, known = np.arange(len(DIGIT)) % 4 > 0, DIGIT < 8
    X, new = DIGITS[old & known], DIGITS[~old]
    if precomputed:
        X, new = (np.exp(-np.square(a[:, None] - X).sum(2) / 150) for a in (X, new))
        model.set_params(affinity="precomputed")
    novelty = model.fit(X, drawn(DIGIT[old & known], 5)).novelty(new)
    assert roc_auc_score(~known[~old], novelty) > 0.9
    assert abs(np.median(novelty[known[~old]])) < 1


def test_a_fitted_class_without_a_label_is_novel(model):
    model.fit(DIGITS, np.where(np.isin(DIGIT, [0, 4]), -1, drawn(DIGIT, 5)))
    assert roc_auc_score(np.isin(DIGIT, [0, 4]), model.novelty(DIGITS)) > 0.95


def test_an_explanation_names_the_nearer_label_first(model):
    X = np.arange(40.0)[:, None]
    model.set_params(n_neighbors=2).fit(X, only(np.arange(40) // 25, [2, 16, 38]))
    for row, first in ((4, 2), (14, 16), (35, 38), (16, 16)):
        rows, shares = model.explain(row)
        assert rows[0] == first
        assert set(model.transduction_[rows]) == {model.transduction_[row]}
        assert shares.sum() == pytest.approx(1)
    with pytest.raises(ValueError, match="40, out of range"):
        model.explain(40)


def test_copies_divide_their_share_by_weight(model):
    y, weight = [0, *[-1] * 6, 1, 0], [1] * 8 + [3]
    rows, shares = model.set_params(n_neighbors=4).fit([*LINE, LINE[0]], y, weight).explain(2)
    assert rows.tolist() == [8, 0]
    assert_allclose(shares, [0.75, 0.25])


def test_an_empty_row_has_no_answers(model):
    texts, truth = documents()
    X = TfidfVectorizer().fit_transform([*texts, ""])
    with pytest.warns(UnreachedWarning):
        model.fit(X, np.append(hide(truth, 10), -1))
    assert model.confidence_[-1] == 0
    assert model.novelty(X[-2:]).tolist()[1] == 100
    assert [len(part) for part in model.explain(400)] == [0, 0]
    assert 400 not in model.suggest(50)


def test_the_loop_needs_a_fit(model):
    for call in (lambda: model.suggest(1), lambda: model.update(0, 0), lambda: model.confidence_):
        with pytest.raises(NotFittedError):
            call()


def test_showing_the_estimator_draws_no_warning(model):
    assert "Classifier" in model.fit(LINE, [0, *[-1] * 7])._repr_html_()


def test_a_number_too_large_for_a_class_is_refused(model):
    with pytest.raises(ValueError, match="too large for a class"):
        model.fit(LINE, [0, *[-1] * 6, 2]).update([1], [10**30])
