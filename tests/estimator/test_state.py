"""A fitted estimator owns its data, and no failed call changes it."""

import pickle
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from sklearn.datasets import make_blobs

from pyg_ctxdiff.estimator import ContextDiffusionClassifier
from pyg_ctxdiff.exceptions import UnreachedWarning

X, TRUTH = make_blobs(90, centers=9 * np.eye(3), random_state=0)
Y = np.where(np.arange(90) < 30, TRUTH, -1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "view", [np.asarray, torch.from_numpy, lambda x: pd.DataFrame(x, copy=False)]
)
def test_the_caller_may_change_what_they_passed(view, dtype):
    rows, y, weight, prior = X.astype(dtype), Y.copy(), np.ones(90), [1, 1, 1]
    model = ContextDiffusionClassifier(class_prior=prior).fit(view(rows), y, weight)
    twin = pickle.loads(pickle.dumps(model))
    rows[:], y[:], weight[:], prior[0] = rows[::-1].copy(), 0, 0, 1000
    assert_array_equal(model.predict(X + 0.01), TRUTH)
    assert_array_equal(model.X_, X.astype(model.X_.dtype))
    assert_array_equal(pickle.loads(pickle.dumps(model)).confidence_, twin.confidence_)


def test_the_caller_may_change_a_sparse_matrix():
    rows = csr_array(X)
    model = ContextDiffusionClassifier().fit(rows, Y)
    rows.data[:] = 0
    assert_array_equal(model.predict(X + 0.01), TRUTH)


def interrupted(call, count):
    """Whether Ctrl-C came, at the start of the estimator's `count`-th inner call."""

    def trace(frame, event, _):
        nonlocal count
        if "pyg_ctxdiff.estimator" in frame.f_globals.get("__name__", ""):
            count -= frame.f_code.co_name != "_all_or_nothing"
            if count == 0:
                raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("method", ["update", "fit"])
def test_ctrl_c_at_any_point_leaves_it_as_it_was(method):
    weight = np.arange(90) < 70
    model = ContextDiffusionClassifier().fit(X, Y, weight)
    before, result, count = pickle.dumps(model), model._result, 1
    arguments = ([40], [7]) if method == "update" else (X[:, :2], Y + 5 * (Y >= 0), weight)
    while interrupted(lambda: getattr(model, method)(*arguments), count):
        assert pickle.dumps(model) == before
        assert model._result is result
        count += 1 if method == "update" else 3
    assert count > 20
    assert 7 in model.classes_


def test_a_warning_raised_as_an_error_leaves_it_as_it_was():
    model = ContextDiffusionClassifier(feature_weight=0).fit(X, Y)
    before, expected = pickle.dumps(model), model.confidence_
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(UnreachedWarning):
            model.update(np.flatnonzero(Y == 2), None)
        with pytest.raises(UnreachedWarning):
            model.fit(np.hstack([X, X]), np.where(Y == 2, -1, Y))
    assert pickle.dumps(model) == before
    assert_array_equal(model.confidence_, expected)
