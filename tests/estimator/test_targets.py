"""Guesses, class names, tags and added rows in the classifier; and the regressor."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.datasets import load_digits, make_friedman1, make_swiss_roll
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process.kernels import DotProduct, Matern
from sklearn.metrics import f1_score

from pyg_ctxdiff.estimator import (
    ContextDiffusionClassifier,
    ContextDiffusionRegressor,
    LabeledKFold,
    neighbors,
)
from pyg_ctxdiff.estimator.numbers.process import _USUAL, Process, _fit_kernel
from pyg_ctxdiff.estimator.numbers.trees import Trees

RNG = np.random.default_rng(0)
NAMES = np.array(["art", "law", "sea"])
TRUTH = NAMES[np.arange(450) % 3]
X = RNG.normal(size=(450, 128)) + 4.5 * np.eye(128)[np.arange(450) % 3]
VECTORS = dict(zip(NAMES, np.eye(3, 128) + 0.2 * RNG.normal(size=(3, 128)), strict=True))
COSINES = X @ np.array([v / np.linalg.norm(v) for v in VECTORS.values()]).T
NEAREST, CHANCES = NAMES[COSINES.argmax(1)], pd.DataFrame(softmax(COSINES, 1), columns=NAMES)
FEW = np.where(np.arange(450) < 6, TRUTH, None)


@pytest.fixture
def model(device):
    return ContextDiffusionClassifier(device=device)


@pytest.mark.parametrize("source", ["names", "labels", "probabilities"])
def test_guesses_without_a_label_and_then_the_loop(model, source):
    model.set_params(class_embeddings=VECTORS if source == "names" else None)
    y_soft = {"labels": NEAREST[:400], "probabilities": CHANCES[:400]}.get(source)
    model.fit(X[:400], y_soft=y_soft)
    assert np.mean(model.transduction_ == TRUTH[:400]) > np.mean(NEAREST == TRUTH) + 0.1
    assert model.score(X[400:], TRUTH[400:]) > 0.9
    assert model.confidence_.max() < 1
    assert np.isnan(model.label_quality_).all()
    assert len(model.explain(0)[0]) == 0
    model = pickle.loads(pickle.dumps(model))
    rows = model.suggest(10)
    assert np.mean(NEAREST[rows] != TRUTH[rows]) >= 0.5
    assert model.update(rows, TRUTH[rows]).transduction_[rows].tolist() == TRUTH[rows].tolist()
    assert model.update(rows, None).classes_.tolist() == NAMES.tolist()


def test_columns_are_matched_by_their_names(model):
    expected = model.fit(X, FEW, y_soft=CHANCES.to_numpy()).label_distributions_
    shuffled = CHANCES[["sea", "art", "law"]].rename(columns={"art": " art"})
    np.testing.assert_allclose(
        model.fit(X, FEW, y_soft=shuffled).label_distributions_, expected, atol=1e-4
    )
    numbered = np.where(np.arange(450) < 2, 10 * np.arange(450), -1)
    model.fit(X, numbered, y_soft=CHANCES.set_axis(["0", "10", "20"], axis=1))  # As from a file.
    assert model.classes_.tolist() == [0, 10, 20]


def test_a_named_class_that_is_absent_takes_few_rows(model):
    absent = VECTORS | {"zoo": RNG.normal(size=128)}
    assert np.mean(model.set_params(class_embeddings=absent).fit_predict(X) == "zoo") < 0.03


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"y_soft": CHANCES[:9]}, "450 rows"),
        ({}, {"y_soft": np.array(1)}, "450 rows, as 'X' has \\(got one ndarray"),
        ({}, {"y_soft": np.full((450, 3), 1j)}, "complex"),
        ({}, {"y_soft": np.ones((450, 4))}, "has 4 columns"),
        ({}, {"y_soft": COSINES}, "softmax"),
        ({}, {"y_soft": CHANCES.rename(columns={"art": "ant"})}, "the class 'art'"),
        ({}, {"y_soft": np.arange(450) % 3}, "none of"),
        ({}, {"y": CHANCES}, "y_soft"),
        ({}, {"y": None, "y_soft": CHANCES.reset_index()}, "no probability"),
        ({"class_embeddings": {"art": [1, 0], "law": [0, 1]}}, {}, "128 columns"),
        ({"class_embeddings": {"art": X[0], "law": X[1]}}, {}, "the class 'sea'"),
    ],
)
def test_bad_guesses_leave_the_estimator_as_it_was(model, options, arguments, message):
    before = dict(vars(model.fit(X[:60], FEW[:60]).set_params(**options)))
    with pytest.raises(ValueError, match=message):
        model.fit(X, **{"y": FEW} | arguments)
    assert all(value is before[name] for name, value in vars(model).items())


def test_only_guessed_labels_leave_room_for_a_new_class(model):
    assert "bee" in model.fit(X, y_soft=NEAREST).update([0], "bee").classes_
    assert np.mean(model.transduction_ == TRUTH) > 0.9
    with pytest.raises(ValueError, match="the class 'bee'"):
        model.fit(X, y_soft=CHANCES).update([0], "bee")


def test_tags(model):
    images, digit = load_digits(return_X_y=True)
    truth = pd.DataFrame(
        {"even": digit % 2 == 0, "high": digit > 4, "round": np.isin(digit, [0, 6, 8, 9])}
    )
    tags = truth.astype("boolean")[:1500]
    tags.iloc[50:], tags.iloc[0, 1] = pd.NA, pd.NA
    model.fit(images[:1500], tags)
    assert model.classes_.tolist() == ["even", "high", "round"]
    assert f1_score(truth[:1500], model.transduction_, average="micro") > 0.9
    assert np.array_equal(np.isnan(model.label_quality_), tags.isna())
    assert model.explain(60, tag="high")[0].max() < 50
    chances = model.predict_proba(images[1500:])
    assert f1_score(truth[1500:], chances > 0.5, average="micro") > 0.85
    model = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(model.predict_proba(images[1500:]), chances)
    rows = model.suggest(10)
    model.update(rows, truth.iloc[rows, ::-1]).partial_fit(images[1500:])
    assert np.array_equal(model.label_distributions_[rows], truth.iloc[rows])
    assert model.score(images, truth) == np.mean((model.transduction_ == truth).all(axis=1)) > 0.8


@pytest.mark.parametrize("kind", ["dense", "sparse", "few"])
def test_added_rows_get_the_graph_of_a_new_fit(model, kind, monkeypatch):
    rows, first = (X[:12], 7) if kind == "few" else (X, 400)
    rows = csr_array(np.where(rows > 1.9, rows, 0)) if kind == "sparse" else rows
    model.set_params(metric="euclidean", align=False)
    y = FEW[: rows.shape[0]]
    graph, expected = model.fit(rows, y).graph_, model.label_distributions_
    model = pickle.loads(pickle.dumps(model.fit(rows[:first], y[:first])))
    sizes, knn = [], neighbors.knn
    monkeypatch.setattr(
        neighbors,
        "knn",
        lambda a, b, *k, **o: (sizes.append(min(len(a), len(b))), knn(a, b, *k, **o))[1],
    )
    model.partial_fit(rows[first : first + 2]).partial_fit(rows[first + 2 :], y[first + 2 :])
    assert max(sizes) <= len(y) - first
    np.testing.assert_allclose(model.graph_.toarray(), graph.toarray(), atol=1e-6)
    np.testing.assert_allclose(model.label_distributions_, expected, atol=1e-3)


def test_added_rows_may_be_copies_or_bring_classes_and_guesses(model):
    model.fit(X[:300], np.where(FEW == "art", None, FEW)[:300])
    model.partial_fit(X[[7, 300, 300, 303]], [None, "art", None, "art"])
    assert np.mean(model.transduction_[:300] == TRUTH[:300]) > 0.8
    assert model.transduction_[300:].tolist() == [model.transduction_[7], "art", "art", "art"]
    model.partial_fit(X[400:], y_soft=CHANCES[400:])
    assert np.mean(model.transduction_[-50:] == TRUTH[400:]) > 0.9
    with pytest.raises(ValueError, match="must have 2 rows"):
        model.partial_fit(X[:2], ["art"])
    assert len(model.transduction_) == len(model.X_) == 354


def test_added_rows_of_a_table_keep_their_new_categories(model):
    table = pd.DataFrame(
        {"size": RNG.normal(size=130), "colour": ["red", "tan"] * 50 + ["ash", "sky"] * 15}
    )
    y = table["colour"].where(np.arange(130) % 10 < 2)
    expected = model.fit(table, y).predict_proba(table.assign(size=0.1))
    model.fit(table[:90], y[:90]).partial_fit(table[90:100], y[90:100])
    assert model.score(table[90:100], table["colour"][90:100]) == 1
    model.partial_fit(table[100:], y[100:])
    np.testing.assert_allclose(model.predict_proba(table.assign(size=0.1)), expected)


def test_a_column_that_was_empty_can_get_categories(model):
    table = pd.DataFrame({"size": RNG.normal(size=90), "colour": [None] * 30 + ["red", "tan"] * 30})
    y = table["colour"].fillna("none at all")
    expected = model.fit(table, y).X_
    model.fit(table[:30], y[:30]).partial_fit(table[30:], y[30:])
    np.testing.assert_array_equal(model.X_, expected)


def test_an_added_batch_is_aligned(model):
    model.fit(X[:300], TRUTH[:300]).partial_fit(X[300:] + 6 * np.eye(128)[0] + 1)
    assert np.mean(model.transduction_[300:] == TRUTH[300:]) > 0.95


def test_guesses_say_whether_minus_one_is_a_class(model):
    numbers = np.searchsorted(NAMES, NEAREST)
    assert model.fit(X, np.where(FEW == "law", 1, -1), y_soft=numbers).classes_.tolist() == [
        0,
        1,
        2,
    ]
    signs = np.where(TRUTH == "law", 1, -1)
    with pytest.warns(UserWarning, match="two classes"):
        assert np.isfinite(model.fit(X, signs, y_soft=signs).label_quality_).all()


def test_guesses_of_one_class(model):
    assert set(model.fit_predict(X, y_soft=["art"] * 450)) == {"art"}


def test_names_speak_for_new_rows_while_few_are_fitted(model):
    model.set_params(class_embeddings=VECTORS).fit(X[:6])
    assert np.mean(model.predict(X[6:]) == NEAREST[6:]) > 0.95


def test_tags_can_be_given_one_at_a_time(model):
    tags = pd.get_dummies(TRUTH).astype(float)
    tags.loc[20:, "sea"] = np.nan
    row = model.fit(X, tags).suggest(1)[0]
    model.update([row], pd.Series({"sea": 1, "art": None}))
    assert model.label_distributions_[row].tolist() == [*tags.iloc[row, :2], 1]
    assert np.isnan(model.update([row], None).label_quality_[row]).all()
    with pytest.warns(UserWarning, match="Most rows of 'y' are all 0"):
        model.fit(X, pd.get_dummies(FEW))


@pytest.mark.parametrize(
    "y", [[0.5, None, 2, 1, np.nan, 3], [[0, 1], [-1, -1], [1, 1], [0, 1], [None] * 2, [1, -1]]]
)
def test_folds_of_numbers_and_tags(y):
    assert sorted(row for _, test in LabeledKFold(2).split(y, y) for row in test) == [0, 2, 3, 5]


def hide(y, count):
    return np.where(np.arange(len(y)) < count, y.T, np.nan).T


def rms(a, b):
    return np.sqrt(np.mean(np.square(a - b)))


def test_numbers_on_a_table_beat_a_forest(device):
    rows, y = make_friedman1(600, noise=0.5, random_state=0)
    model = ContextDiffusionRegressor(device=device).fit(rows[:400], hide(y[:400], 100))
    forest = RandomForestRegressor(50, random_state=0).fit(rows[:100], y[:100]).predict(rows)
    assert np.array_equal(model.transduction_[:100], y[:100])
    assert rms(model.transduction_[100:], y[100:400]) < 0.75 * rms(forest, y)
    assert rms(model.predict(rows[400:]), y[400:]) < 0.75 * rms(forest, y)
    np.testing.assert_allclose(model.predict(rows[100:400]), model.transduction_[100:])


def test_numbers_follow_a_rolled_up_sheet(device):
    rows, y = make_swiss_roll(1500, noise=0.2, random_state=0)
    model = ContextDiffusionRegressor(metric="euclidean", device=device).fit(rows, hide(y, 30))
    assert rms(model.transduction_, y) < 0.15 * y.std()
    assert model.shares_.argmax() == 0


def test_numbers_in_any_unit_container_and_number_of_columns(device):
    rows, y = make_friedman1(200, 5, random_state=0)
    model = ContextDiffusionRegressor(device=device)
    expected = model.fit_predict(rows, hide(y, 40))
    for form in (
        lambda v: pd.Series(v, dtype="Float64"),
        lambda v: [None if np.isnan(c) else c for c in v],
    ):
        np.testing.assert_allclose(model.fit_predict(rows, form(hide(y, 40))), expected)
    both = model.fit_predict(rows, hide(np.c_[1e200 * y, y - 1e6], 40))
    np.testing.assert_allclose(both / [1e200, 1] + [0, 1e6], np.c_[expected, expected], atol=0.05)
    assert (model.fit_predict(rows, hide(y, 1)) == y[0]).all()
    with pytest.raises(ValueError, match="must hold numbers"):
        model.fit(rows, ["3 kg"] * 200)


def test_the_process_is_scikit_learns_and_leaves_a_label_out():
    x = RNG.normal(size=(30, 3))
    y, ones = np.sin(x[:, 0]) + 0.1 * RNG.normal(size=30), np.ones(30)
    process, left_out = Process.fit(x, y, ones, True)
    (slopes, rates, height, noise), _ = _fit_kernel(x, y, ones, True, _USUAL)
    assert rates.argmax() == 0
    gram = DotProduct(1)(x * slopes) + height * Matern(1 / rates, nu=1.5)(x)
    noisy = gram + noise * np.eye(30)
    np.testing.assert_allclose(process(x), gram @ np.linalg.solve(noisy, y), atol=1e-4)
    assert left_out[0] == pytest.approx(
        gram[0, 1:] @ np.linalg.solve(noisy[1:, 1:], y[1:]), abs=1e-3
    )


def test_a_number_in_the_small_differences_of_spectra():
    rng, waves = np.random.default_rng(0), np.linspace(0, 1, 60)
    level, y = rng.normal(size=(2, 200))
    rows = level[:, None] + 0.03 * y[:, None] * np.sin(6 * waves) + rng.normal(0, 0.005, (200, 60))
    found = ContextDiffusionRegressor().fit_predict(rows, hide(y, 20))
    assert np.std(found - y) < 0.25


def test_the_stored_trees_are_scikit_learns():
    x, y = RNG.normal(size=(16, 3)), RNG.normal(size=16)
    trees, left_out = Trees.fit(x, y, np.ones(16))
    np.testing.assert_allclose(trees(x), (7 * y + left_out) / 8)  # The other folds know each label.
