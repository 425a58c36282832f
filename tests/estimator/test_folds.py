"""Cross-validation among the labelled rows."""

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, cross_val_score

from pyg_ctxdiff.estimator import ContextDiffusionClassifier, LabeledKFold

X, TRUTH = load_iris(return_X_y=True)
KNOWN, NAMES = np.arange(150) % 5 == 0, np.array(["one", "two", "three"])[TRUTH]
TARGETS = {
    "-1": np.where(KNOWN, TRUTH, -1),
    "NaN": np.where(KNOWN, TRUTH, np.nan),
    "None": np.where(KNOWN, NAMES, None),
    "empty": np.where(KNOWN, NAMES, ""),
    "NaN among strings": np.where(KNOWN, NAMES.astype(object), np.nan),
}


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "random_state": 0}])
def test_each_label_is_tested_once_and_each_class_alike(options):
    folds = list(LabeledKFold(**options).split(X, TARGETS["-1"]))
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(0, 150, 5))
    for train, test in folds:
        assert np.bincount(TRUTH[test]).tolist() == [2, 2, 2]
        assert sorted([*train, *test]) == list(range(150))
    assert (folds[0][1].tolist() == list(range(0, 150, 25))) != bool(options)


@pytest.mark.parametrize("marker", TARGETS)
def test_scores_equal_those_by_hand(marker):
    model, y, expected = ContextDiffusionClassifier(), TARGETS[marker], []
    for train, test in LabeledKFold(3).split(X, y):
        found = model.fit(X[train], TARGETS["-1"][train]).predict(X[test])
        expected.append(f1_score(TRUTH[test], found, average="macro"))
    options = {"cv": LabeledKFold(3), "error_score": "raise"}
    assert cross_val_score(model, X, y, scoring="f1_macro", **options) == pytest.approx(expected)
    scoring = ["accuracy", "neg_log_loss", "roc_auc_ovr"]
    search = GridSearchCV(model, {"n_neighbors": [10]}, scoring=scoring, refit=False, **options)
    assert search.fit(X, y).cv_results_["mean_test_roc_auc_ovr"] > 0.9


@pytest.mark.parametrize(
    ("y", "text"), [(None, "needs 'y'"), ([0, 2, *[-1] * 148], "only 2 rows"), ([0], "samples")]
)
def test_bad_input(y, text):
    with pytest.raises(ValueError, match=text):
        list(LabeledKFold().split(X, y))
