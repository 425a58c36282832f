import importlib
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from pyg_ctxdiff.estimator import ContextDiffusionClassifier, ContextDiffusionRegressor, space
from pyg_ctxdiff.estimator.points import as_tensor

X, TRUTH = make_blobs(90, centers=[[0, 0], [6, 0]], random_state=0, shuffle=False)
KNOWN = np.isin(np.arange(90), [0, 1, 45, 46])


@pytest.fixture
def model(device):
    return ContextDiffusionClassifier(device=device)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:'y' holds only -1 and 1", "ignore:.*get no class")
@parametrize_with_checks(
    [
        kind(affinity=affinity)
        for kind in (ContextDiffusionClassifier, ContextDiffusionRegressor)
        for affinity in ("knn", "precomputed")
    ]
)
def test_scikit_learn_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # One check skips itself otherwise.
    if check.func.__name__.endswith("multilabel_output_format_decision_function"):
        assert not hasattr(estimator, "decision_function")  # The check would only skip itself.
    else:
        check(estimator)


@pytest.mark.parametrize("container", [list, lambda y: np.array(y, dtype=object), pd.Series])
@pytest.mark.parametrize("classes", [(3, 7), ("cat", "dog"), (False, True)])
@pytest.mark.parametrize("missing", [-1, None, np.nan, pd.NA])
def test_returns_the_users_labels(model, classes, missing, container):
    truth = [classes[label] for label in TRUTH]
    y = container([label if known else missing for label, known in zip(truth, KNOWN, strict=True)])
    assert model.fit(X, y).transduction_.tolist() == truth
    assert model.predict([[6, 1], [0, 1]]).tolist() == [classes[1], classes[0]]


@pytest.mark.parametrize("container", [csr_array, lambda x: pd.DataFrame(x, columns=["a", "b"])])
def test_sparse_rows_and_data_frames(model, container):
    model.fit(container(X), np.where(KNOWN, TRUTH, -1))
    assert np.array_equal(model.transduction_, TRUTH)
    assert np.array_equal(model.predict(container(X)), TRUTH)


def test_in_a_pipeline(model):
    pipeline = make_pipeline(StandardScaler(), model).fit(X, np.where(KNOWN, TRUTH, -1))
    assert pipeline.score(*make_blobs(50, centers=[[0, 0], [6, 0]], random_state=1)) >= 0.96


@pytest.mark.parametrize(("classes", "marker"), [((0, 1), -1), (("a", "b"), None)])
def test_unreached_rows_pass_for_no_class(model, classes, marker):
    y = [classes[label] if known else None for label, known in zip(TRUTH, KNOWN, strict=True)]
    with pytest.warns(UserWarning, match="20 of the 110"):
        model.fit(np.vstack([X, X[:20] + np.array([1000, 0])]), y + [None] * 20)
    assert model.transduction_[90:].tolist() == [marker] * 20
    assert not model.label_distributions_[90:].any()
    with pytest.warns(UserWarning, match="1 of the 1"):
        assert model.predict([[1000, 0]]).tolist() == [marker]


def test_new_points_follow_their_neighbours(model):
    model.set_params(n_neighbors=2, metric="euclidean").fit([[0.0], [3.0], [50.0]], [0, 1, 1])
    assert model.predict([[0.5], [2.5], [40.0]]).tolist() == [0, 1, 1]
    np.testing.assert_allclose(model.predict_proba([[1e30], [-1e30]]).sum(1), 1)


def test_priors_by_class(model):
    line, y = np.arange(100.0)[:, None], ["left", *[None] * 98, "right"]
    model.set_params(n_neighbors=2, class_prior={"right": 30, "left": 70})
    assert model.fit(line, y).label_distributions_[:, 0].sum() == pytest.approx(70, abs=0.5)
    assert abs((model.transduction_ == "left").sum() - 70) <= 5
    with pytest.raises(ValueError, match=r"no size for the classes \['right'\]"):
        model.set_params(class_prior={"left": 1}).fit(line, y)


def test_cosine(model):
    rays = np.array([[1, 0.1], [0.1, 1]])[TRUTH] * np.geomspace(0.01, 100, 90)[::-1, None]
    model.set_params(metric="cosine").fit(rays * (1 + 0.01 * X), np.where(KNOWN, TRUTH, -1))
    assert np.array_equal(model.transduction_, TRUTH)
    assert model.predict([[1e-3, 0], [0, 1e3]]).tolist() == [0, 1]


def test_signs_are_two_classes_with_a_warning(model):
    with pytest.warns(UserWarning, match="two classes"):
        assert model.fit(X, 2 * TRUTH - 1).classes_.tolist() == [-1, 1]


def test_no_labels(model):
    with pytest.raises(ValueError, match="'y' marks no row"):
        model.fit(X, np.full(90, -1))


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    monkeypatch.delitem(sys.modules, "pyg_ctxdiff.estimator")
    monkeypatch.delitem(sys.modules, "pyg_ctxdiff.estimator.classifier")
    with pytest.raises(ImportError, match="pip install scikit-learn"):
        importlib.import_module("pyg_ctxdiff.estimator")


@pytest.mark.parametrize(
    "y",
    [
        np.array(["a", np.nan, np.nan, np.nan, np.nan, "b"]),
        np.ma.masked_array(list("abbaab"), [0, 1, 1, 1, 1, 0]),
    ],
)
def test_numpys_ways_to_leave_out_a_string(y):
    X = [[0.0], [0.1], [0.2], [5.0], [5.1], [5.2]]
    model = ContextDiffusionClassifier(2).fit(X, y)
    assert model.transduction_.tolist() == list("aaabbb")
    assert model.score(X, y) == 1
    assert model.score(X, ["b", "a", None, None, None, None]) == 0.5


@pytest.mark.parametrize("y", [[1, "a", None], ["a", 1, None]])
def test_strings_among_numbers_are_refused(y):
    with pytest.raises(ValueError, match="mixes strings"):
        ContextDiffusionClassifier().fit(np.eye(3), y)


def test_the_fitted_points_move_to_the_device_once(model, monkeypatch):
    X = np.random.default_rng(0).normal(size=(300, 120))
    model.fit(X, np.where(np.arange(300) < 20, X[:, 0] > 0, -1))
    moved = []
    monkeypatch.setattr(space, "as_tensor", lambda a, to: moved.append(len(a)) or as_tensor(a, to))
    for shift in (0.1, 0.2):
        model.predict(X[:100] + shift)
    assert set(moved) == {100}
